#include "track/scrub.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"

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
        failed |= json_object_set_new(copy, json_string_value(name), scrub_json(value)) != 0;
        json_decref(name);
    }
    if (failed) {
        json_decref(copy);
        return NULL;
    }
    return copy;
}
