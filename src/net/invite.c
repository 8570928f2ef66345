#include "net/invite.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/address.h"
#include "base/blob.h"
#include "base/file.h"
#include "base/text.h"
#include "base/utf16.h"
#include "net/document.h"
#include "net/frame.h"

#define INVITE_FORMAT 1
#define INVITE_PURPOSE "roundel invite 1"
#define CREDENTIAL_PURPOSE "roundel credential 1"
#define ASK_AGAIN "ask for the file that `roundel invite` printed"

struct invite {
    json_t *document;
    struct key *site_key;
    uint8_t run_key[KEY_BYTES];
    uint8_t frame_secret[SECRET_BYTES];
    char run_id[INVITE_ID_SIZE];
    char address[ADDRESS_SIZE];
    struct buffer ca;
    const char *tags[LIMIT_TAGS];
    struct invite_terms terms;
};

static enum status terms_check(const struct invite_terms *terms, struct error *err)
{
    if (!name_is_valid(terms->name)) {
        return FAIL(err, STATUS_INVALID, "\"%s\" cannot name a site; a name " NAME_RULE,
                    terms->name);
    }
    if (terms->serial > INT64_MAX) {
        return FAIL(err, STATUS_INVALID, "an invite's serial must be below 2^63; check the clock");
    }
    if (terms->tag_count > LIMIT_TAGS) {
        return FAIL(err, STATUS_INVALID, "%zu tags are too many; give a site at most %d",
                    terms->tag_count, LIMIT_TAGS);
    }
    for (size_t i = 0; i < terms->tag_count; i++) {
        char clean[NAME_SIZE];
        text_clean(clean, sizeof clean, terms->tags[i]);
        if (clean[0] == '\0' || strcmp(clean, terms->tags[i]) != 0) {
            return FAIL(err, STATUS_INVALID,
                        "\"%s\" cannot be a tag; use 1 to %d bytes of printable text",
                        terms->tags[i], LIMIT_NAME_BYTES);
        }
    }
    return STATUS_OK;
}

/* Certificates become a list of lines, because mail breaks long ones. */
static enum status ca_to_json(const char *ca, json_t **out, struct error *err)
{
    if (ca == NULL || strcmp(ca, "system") == 0) {
        *out = ca == NULL ? json_null() : json_string(ca);
        return *out != NULL ? STATUS_OK : FAIL_MEMORY(err);
    }
    char *pem;
    TRY(certificates_extract(ca, &pem, err));
    json_t *lines = json_array();
    char *rest = NULL;
    for (char *line = strtok_r(pem, "\n", &rest); line != NULL && lines != NULL;
         line = strtok_r(NULL, "\n", &rest)) {
        if (json_array_append_new(lines, json_string(line)) != 0) {
            json_decref(lines);
            lines = NULL;
        }
    }
    free(pem);
    *out = lines;
    return lines != NULL ? STATUS_OK : FAIL_MEMORY(err);
}

static enum status credential_make(const struct key *run_key, const struct key *site_key,
                                   const struct invite_terms *terms, json_t **out,
                                   struct error *err)
{
    *out = json_pack("{s:s, s:[], s:o}", "name", terms->name, "tags", "key",
                     document_hex(key_public(site_key), KEY_BYTES));
    json_t *tags = json_object_get(*out, "tags");
    bool made = tags != NULL;
    if (made && terms->serial != 0) {
        made = json_object_set_new(*out, "serial", json_integer((json_int_t)terms->serial)) == 0;
    }
    for (size_t i = 0; made && i < terms->tag_count; i++) {
        made = json_array_append_new(tags, json_string(terms->tags[i])) == 0;
    }
    return made ? document_sign(*out, CREDENTIAL_PURPOSE, run_key, err) : FAIL_MEMORY(err);
}

static bool frame_secret_add(json_t *document, const struct key *run_key,
                             const struct key *site_key)
{
    uint8_t secret[SECRET_BYTES];
    bool added =
        frame_secret(run_key, key_public(site_key), secret) &&
        json_object_set_new(document, "frame_secret", document_hex(secret, sizeof secret)) == 0;
    explicit_bzero(secret, sizeof secret);
    return added;
}

static int text_write(const char *bytes, size_t size, void *buffer)
{
    struct error err;
    return buffer_sink(buffer).write(buffer, bytes, size, &err) == STATUS_OK ? 0 : -1;
}

/* Pure ASCII, which no code page can change. */
static enum status invite_print(const json_t *document, char **out, struct error *err)
{
    struct buffer text = {0};
    enum status status = STATUS_OK;
    if (json_dump_callback(document, text_write, &text, JSON_INDENT(2) | JSON_ENSURE_ASCII) != 0 ||
        text_write("\n", sizeof "\n", &text) != 0) {
        status = FAIL_MEMORY(err);
    } else if (text.size > LIMIT_INVITE_BYTES / 4) { /* Leaves room for CRLF and UTF-16. */
        char limit[BYTES_TEXT_SIZE];
        status = FAIL(err, STATUS_INVALID,
                      "the invite would be larger than %s; shorten the job or the CA file",
                      text_from_bytes(LIMIT_INVITE_BYTES / 4, limit));
    }
    if (status != STATUS_OK) {
        free(text.bytes);
        return status;
    }
    *out = text.bytes;
    return STATUS_OK;
}

enum status invite_issue(const struct key *run_key, const struct invite_terms *terms,
                         char **out_text, char out_id[INVITE_ID_SIZE], struct error *err)
{
    char address[ADDRESS_SIZE];
    struct endpoint endpoint;
    struct key *site_key;
    TRY(terms_check(terms, err));
    TRY(address_parse(terms->address, address, &endpoint, err));
    TRY(key_generate(&site_key, err));

    uint8_t seed[KEY_BYTES];
    json_t *ca = NULL;
    json_t *credential = NULL;
    json_t *document = NULL;
    enum status status = key_seed(site_key, seed, err);
    if (status == STATUS_OK) {
        status = ca_to_json(terms->ca, &ca, err);
    }
    if (status == STATUS_OK) {
        status = credential_make(run_key, site_key, terms, &credential, err);
    }
    if (status == STATUS_OK) {
        json_t *details = terms->details != NULL ? json_incref(terms->details) : json_object();
        document =
            json_pack("{s:s, s:i, s:s, s:o, s:O, s:o, s:O, s:o}", "roundel", "invite", "format",
                      INVITE_FORMAT, "address", address, "run",
                      document_hex(key_public(run_key), KEY_BYTES), "credential", credential,
                      "secret", document_hex(seed, sizeof seed), "ca", ca, "details", details);
        bool made = document != NULL &&
                    (!address_is_broker(address) || frame_secret_add(document, run_key, site_key));
        status = made ? document_sign(document, INVITE_PURPOSE, run_key, err) : FAIL_MEMORY(err);
    }
    if (status == STATUS_OK) {
        hex_format(key_public(site_key), KEY_BYTES, out_id);
        status = invite_print(document, out_text, err);
    }
    explicit_bzero(seed, sizeof seed);
    json_decref(document);
    json_decref(credential);
    json_decref(ca);
    key_destroy(site_key);
    return status;
}

enum status credential_check(json_t *credential, const uint8_t run_key[KEY_BYTES],
                             struct credential *out, struct error *err)
{
    const json_t *serial = json_object_get(credential, "serial");
    out->name = json_string_value(json_object_get(credential, "name"));
    out->tags = json_object_get(credential, "tags");
    out->serial = (uint64_t)json_integer_value(serial);
    if (out->name == NULL || !name_is_valid(out->name) ||
        (serial != NULL && json_integer_value(serial) <= 0) ||
        !document_bytes(credential, "key", out->key, KEY_BYTES)) {
        return FAIL(err, STATUS_REFUSED, "the credential is incomplete");
    }
    return document_verify(credential, CREDENTIAL_PURPOSE, run_key, err);
}

/* What is not ASCII can only be inside a string, where an escape means the same. */
static enum status utf16_decode(const uint8_t *bytes, size_t size, enum utf16_order order,
                                struct buffer *out, struct error *err)
{
    bool little_endian = order == UTF16_LITTLE_ENDIAN;
    for (size_t i = 0; i + 1 < size; i += 2) {
        unsigned unit = bytes[i + !little_endian] | (unsigned)bytes[i + little_endian] << 8;
        char text[8] = {(char)unit};
        int length = unit < 0x80 ? 1 : snprintf(text, sizeof text, "\\u%04x", unit);
        if (!(i == 0 && unit == 0xfeff) && text_write(text, (size_t)length, out) != 0) {
            return FAIL_MEMORY(err);
        }
    }
    return STATUS_OK;
}

static enum status utf8_load(const char *text, size_t size, const char *name, json_t **out,
                             struct error *err)
{
    size_t start = 0;
    while (start < size && text[start] != '\0' && strchr(" \t\r\n", text[start]) != NULL) {
        start++;
    }
    if (start == size) {
        return FAIL(err, STATUS_INVALID,
                    "%s is empty, so `roundel invite` probably failed; run it again and read its "
                    "message",
                    name);
    }
    if (text[start] != '{' && memmem(text, size, "\"roundel\"", strlen("\"roundel\"")) != NULL) {
        return FAIL(err, STATUS_INVALID,
                    "%s has other text before the invite; keep only the part from { to the last }",
                    name);
    }
    if (text[start] != '{') {
        return FAIL(err, STATUS_INVALID, "%s is not an invite; " ASK_AGAIN, name);
    }
    int line = 0;
    enum status status = document_parse(text, size, out, &line, err);
    if (status == STATUS_INVALID) {
        return FAIL(err, status, "%s:%d: the invite is cut short or damaged; " ASK_AGAIN, name,
                    line);
    }
    return status;
}

static enum status text_load(const char *bytes, size_t size, const char *name, json_t **out,
                             struct error *err)
{
    enum utf16_order order = utf16_order_of(bytes, size);
    if (order == UTF16_NONE) {
        size_t mark = size >= 3 && memcmp(bytes, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
        return utf8_load(bytes + mark, size - mark, name, out, err);
    }
    struct buffer text = {0};
    enum status status = utf16_decode((const uint8_t *)bytes, size, order, &text, err);
    if (status == STATUS_OK) {
        status = utf8_load(text.bytes, text.size, name, out, err);
    }
    free(text.bytes);
    return status;
}

static enum status ca_from_json(struct invite *invite, const json_t *ca, struct error *err)
{
    if (!json_is_array(ca)) {
        invite->terms.ca = json_string_value(ca);
        return STATUS_OK;
    }
    for (size_t i = 0; i < json_array_size(ca); i++) {
        const json_t *line = json_array_get(ca, i);
        if (text_write(json_string_value(line), json_string_length(line), &invite->ca) != 0 ||
            text_write("\n", 1, &invite->ca) != 0) {
            return FAIL_MEMORY(err);
        }
    }
    if (text_write("", 1, &invite->ca) != 0) {
        return FAIL_MEMORY(err);
    }
    invite->terms.ca = invite->ca.bytes;
    return STATUS_OK;
}

/* Anybody can sign a file with a key of their own, so a good signature excuses no check. */
static enum status invite_unpack(struct invite *invite, struct error *err)
{
    json_t *document = invite->document;
    json_t *credential = json_object_get(document, "credential");
    const json_t *tags = json_object_get(credential, "tags");
    const char *address = json_string_value(json_object_get(document, "address"));
    struct invite_terms *terms = &invite->terms;
    struct endpoint endpoint;
    uint8_t seed[KEY_BYTES];
    struct credential shown;
    terms->details = json_object_get(document, "details");
    if (!document_bytes(document, "run", invite->run_key, KEY_BYTES) || address == NULL ||
        !json_is_object(terms->details) || json_array_size(tags) > LIMIT_TAGS ||
        !document_bytes(document, "secret", seed, sizeof seed)) {
        return STATUS_INVALID;
    }
    enum status status = key_from_seed(seed, &invite->site_key, err);
    explicit_bzero(seed, sizeof seed);
    TRY(status);
    TRY(document_verify(document, INVITE_PURPOSE, invite->run_key, err));
    TRY(credential_check(credential, invite->run_key, &shown, err));
    if (memcmp(shown.key, key_public(invite->site_key), KEY_BYTES) != 0) {
        return STATUS_INVALID;
    }
    terms->name = shown.name;
    terms->serial = shown.serial;
    terms->tags = invite->tags;
    terms->tag_count = json_array_size(tags);
    for (size_t i = 0; i < terms->tag_count; i++) {
        invite->tags[i] = json_string_value(json_array_get(tags, i));
        if (invite->tags[i] == NULL) {
            return STATUS_INVALID;
        }
    }
    TRY(terms_check(terms, err));
    TRY(address_parse(address, invite->address, &endpoint, err));
    if (address_is_broker(address) &&
        !document_bytes(document, "frame_secret", invite->frame_secret, SECRET_BYTES)) {
        return STATUS_INVALID;
    }
    terms->address = invite->address;
    hex_format(invite->run_key, KEY_BYTES, invite->run_id);
    return ca_from_json(invite, json_object_get(document, "ca"), err);
}

static enum status invite_load(struct invite *invite, const char *bytes, size_t size,
                               const char *name, struct error *err)
{
    TRY(text_load(bytes, size, name, &invite->document, err));
    const char *kind = json_string_value(json_object_get(invite->document, "roundel"));
    json_int_t format = json_integer_value(json_object_get(invite->document, "format"));
    if (kind == NULL || strcmp(kind, "invite") != 0 || format < 1) {
        return FAIL(err, STATUS_INVALID, "%s is not an invite; " ASK_AGAIN, name);
    }
    if (format > INVITE_FORMAT) {
        return FAIL(err, STATUS_INVALID,
                    "%s is an invite of format %lld, and this Roundel reads format %d; upgrade "
                    "Roundel here",
                    name, (long long)format, INVITE_FORMAT);
    }
    enum status status = invite_unpack(invite, err);
    if (status == STATUS_OK || status == STATUS_NO_MEMORY) {
        return status;
    }
    return FAIL(err, STATUS_INVALID,
                "%s has been edited or damaged, so its signature is wrong; ask for a new invite "
                "(`roundel invite --address` sets another address)",
                name);
}

enum status invite_parse(const char *bytes, size_t size, const char *name, struct invite **out,
                         struct error *err)
{
    struct invite *invite = calloc(1, sizeof *invite);
    if (invite == NULL) {
        return FAIL_MEMORY(err);
    }
    enum status status = invite_load(invite, bytes, size, name, err);
    if (status != STATUS_OK) {
        invite_destroy(invite);
        return status;
    }
    *out = invite;
    return STATUS_OK;
}

enum status invite_read(const char *path, struct invite **out, struct error *err)
{
    /* Any message would quote the "path", and so the key in it. */
    if (strstr(path, "\"secret\"") != NULL) {
        return FAIL(err, STATUS_INVALID,
                    "an invite's text was given in place of its path; save it as a file and give "
                    "that file's path");
    }
    char *bytes;
    size_t size;
    TRY(file_read(path, LIMIT_INVITE_BYTES, &bytes, &size, err));
    enum status status = invite_parse(bytes, size, path, out, err);
    explicit_bzero(bytes, size);
    free(bytes);
    return status;
}

void invite_destroy(struct invite *invite)
{
    if (invite != NULL) {
        json_decref(invite->document);
        key_destroy(invite->site_key);
        free(invite->ca.bytes);
        free(invite);
    }
}

const struct invite_terms *invite_terms(const struct invite *invite)
{
    return &invite->terms;
}

const char *invite_run_id(const struct invite *invite)
{
    return invite->run_id;
}

const uint8_t *invite_run_key(const struct invite *invite)
{
    return invite->run_key;
}

const struct key *invite_site_key(const struct invite *invite)
{
    return invite->site_key;
}

const uint8_t *invite_frame_secret(const struct invite *invite)
{
    return invite->frame_secret;
}

const json_t *invite_credential(const struct invite *invite)
{
    return json_object_get(invite->document, "credential");
}
