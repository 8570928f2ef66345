#include "track/scrub.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"

#define LEFT_OUT "(not recorded)"
enum { SHORTEST_TOKEN = 16 };

/* The first position from `at` on that holds white space, a control character or one of `stops`. */
static size_t find_stop(const char *text, size_t size, size_t at, const char *stops)
{
    while (at < size && (unsigned char)text[at] > ' ' && strchr(stops, text[at]) == NULL) {
        at++;
    }
    return at;
}

static bool suggests_secret(const char *name, size_t size)
{
    static const char *const words[] = {"token", "key",  "secret", "pass", "pwd",
                                        "sig",   "auth", "cred",   "code", "jwt"};
    for (size_t at = 0; at < size; at++) {
        for (size_t i = 0; i < COUNT_OF(words); i++) {
            size_t length = strlen(words[i]);
            if (length <= size - at && strncasecmp(name + at, words[i], length) == 0) {
                return true;
            }
        }
    }
    return false;
}

/* Where the host begins, in the URL that goes on at `at` after its "://". A password may hold
 * characters that should have been escaped, so whatever follows a colon and is no port counts as
 * one, up to the last "@". */
static size_t find_host(const char *text, size_t size, size_t at)
{
    size_t end = find_stop(text, size, at, "/?#\"");
    const char *colon = text[at] != '[' ? memchr(text + at, ':', end - at) : NULL;
    if (colon != NULL && memchr(text + at, '@', end - at) == NULL) {
        size_t digit = (size_t)(colon - text) + 1;
        while (digit < end && text[digit] >= '0' && text[digit] <= '9') {
            digit++;
        }
        if (digit < end) {
            end = find_stop(text, size - at > 1024 ? at + 1024 : size, at, "\"");
        }
    }
    const char *sign = memrchr(text + at, '@', end - at);
    return sign != NULL ? (size_t)(sign - text) + 1 : at;
}

size_t scrub_text(char *text, size_t size)
{
    size_t kept = 0;
    bool in_url = false;
    for (size_t at = 0; at < size;) {
        size_t copied = 1;
        size_t next = at + 1;
        if (size - at > 3 && memcmp(text + at, "://", 3) == 0) {
            in_url = true;
            copied = 3;
            next = find_host(text, size, at + 3);
        } else if ((unsigned char)text[at] <= ' ') {
            in_url = false;
        } else if (in_url && strchr("?&;#", text[at]) != NULL) {
            size_t sign = find_stop(text, size, at + 1, "=?&;#:");
            if (sign < size && text[sign] == '=' && suggests_secret(text + at, sign - at)) {
                copied = sign + 1 - at;
                next = find_stop(text, size, sign, "&#\"'");
            }
        }
        memmove(text + kept, text + at, copied);
        kept += copied;
        at = next;
    }
    return kept;
}

static bool is_letter(char c)
{
    return (c | 0x20) >= 'a' && (c | 0x20) <= 'z';
}

/* Whatever the case, and whatever "_" or "-" stands between the letters. */
static bool ends_with(const char *name, size_t size, const char *word)
{
    for (size_t left = strlen(word); left > 0; left--, size--) {
        size -= size > 1 && (name[size - 1] == '_' || name[size - 1] == '-');
        if (size == 0 || !is_letter(name[size - 1]) || (name[size - 1] | 0x20) != word[left - 1]) {
            return false;
        }
    }
    return true;
}

/* Far stricter than in a URL, since a model has keys and tokens too; but its tokens are short. */
static bool names_secret(const char *name, size_t size, size_t value_size)
{
    static const char *const endings[] = {"password",   "passwd",       "passphrase", "secret",
                                          "apikey",     "accesskey",    "secretkey",  "privatekey",
                                          "accountkey", "authorization"};
    for (size_t i = 0; value_size > 0 && i < COUNT_OF(endings); i++) {
        if (ends_with(name, size, endings[i])) {
            return true;
        }
    }
    return value_size >= SHORTEST_TOKEN && ends_with(name, size, "token");
}

static bool is_quote(char c)
{
    return c == '"' || c == '\'';
}

/* The size of the value after the "=" or ":" at `sign`, which begins at `*out_start`. */
static size_t find_value(const char *line, size_t size, size_t sign, bool bare_too,
                         size_t *out_start)
{
    size_t start = sign + 1;
    while (start < size && line[start] == ' ') {
        start++;
    }
    size_t end = start;
    if (start < size && is_quote(line[start])) {
        for (end = ++start; end < size && line[end] != line[start - 1];) {
            end += line[end] == '\\' && end + 1 < size ? 2 : 1;
        }
    } else if (bare_too && line[sign] == '=' && line[sign - 1] != ' ' && start == sign + 1) {
        end = find_stop(line, size, start, "");
    } else if (bare_too && line[sign] == ':' && start == sign + 2) {
        size_t indent = 0;
        while (line[indent] == ' ') {
            indent++;
        }
        end = find_stop(line, size, indent, "") == sign + 1 ? size : start; /* As in YAML. */
    }
    *out_start = start;
    return end - start;
}

static size_t scrub_named(char *line, size_t size, bool bare_too)
{
    for (size_t sign = 1; sign < size; sign++) {
        if (line[sign] != '=' && line[sign] != ':') {
            continue;
        }
        size_t name_size = sign;
        while (name_size > 0 && (line[name_size - 1] == ' ' || is_quote(line[name_size - 1]))) {
            name_size--;
        }
        size_t start;
        size_t length = names_secret(line, name_size, SIZE_MAX)
                            ? find_value(line, size, sign, bare_too, &start)
                            : 0;
        if (length > 0 && names_secret(line, name_size, length)) {
            memmove(line + start, line + start + length, size - start - length);
            size -= length;
        }
    }
    return size;
}

size_t scrub_line(char *line, size_t size)
{
    return scrub_named(line, scrub_text(line, size), true);
}

size_t scrub_diff(char *diff, size_t size)
{
    size_t kept = 0;
    size = scrub_text(diff, size);
    for (size_t at = 0; at < size;) {
        const char *end = memchr(diff + at, '\n', size - at);
        size_t length = (end != NULL ? (size_t)(end - diff) : size) - at;
        memmove(diff + kept, diff + at, length);
        bool added = length > 0 && diff[kept] == '+';
        kept += added ? scrub_named(diff + kept, length, false) : length;
        at += length + 1;
        if (end != NULL) {
            diff[kept++] = '\n';
        }
    }
    return kept;
}

json_t *scrub_command(const char *words, size_t size)
{
    json_t *command = json_array();
    const char *before = "";
    for (const char *word = words; word < words + size; before = word, word += strlen(word) + 1) {
        size_t length = strlen(word);
        size_t sign = strcspn(word, "=");
        json_t *clean;
        if (before[0] == '-' && word[0] != '-' && strchr(before, '=') == NULL &&
            names_secret(before, strlen(before), length)) {
            clean = json_string(LEFT_OUT);
        } else {
            bool secret = sign < length && names_secret(word, sign, length - sign - 1);
            clean = scrub_string(word, secret ? sign + 1 : length);
        }
        if (json_array_append_new(command, clean) != 0) {
            json_decref(command);
            return NULL;
        }
    }
    return command;
}

json_t *scrub_string(const char *text, size_t size)
{
    char *copy = malloc(size + 1);
    if (copy == NULL) {
        return NULL;
    }
    size = scrub_text(memcpy(copy, text, size), size);
    bool utf8 = text_is_utf8(copy, size);
    for (size_t i = 0; !utf8 && i < size; i++) {
        copy[i] = (char)((unsigned char)copy[i] > 127 ? '?' : copy[i]);
    }
    json_t *json = json_stringn(copy, size);
    free(copy);
    return json;
}

/* NOLINTNEXTLINE(misc-no-recursion): the parser limits the depth. */
json_t *scrub_json(json_t *json)
{
    if (json_is_string(json)) {
        return scrub_string(json_string_value(json), json_string_length(json));
    }
    if (!json_is_array(json) && !json_is_object(json)) {
        return json_incref(json);
    }
    json_t *copy = json_is_array(json) ? json_array() : json_object();
    bool failed = false;
    for (size_t i = 0; i < json_array_size(json); i++) {
        failed |= json_array_append_new(copy, scrub_json(json_array_get(json, i))) != 0;
    }
    const char *key;
    json_t *value;
    json_object_foreach (json, key, value) {
        json_t *name = scrub_string(key, strlen(key));
        bool secret = names_secret(key, strlen(key), json_string_length(value));
        failed |= json_object_set_new(copy, json_string_value(name),
                                      secret ? json_string(LEFT_OUT) : scrub_json(value)) != 0;
        json_decref(name);
    }
    if (failed) {
        json_decref(copy);
        return NULL;
    }
    return copy;
}
