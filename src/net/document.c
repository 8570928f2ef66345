#include "net/document.h"

#include <assert.h>
#include <errno.h>
#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>

#include "base/digest.h"
#include "base/json_text.h"
#include "net/crypto.h"

#define PURPOSE_BYTES 32

/* Values are hashed as a tag, a number and any contents, since Jansson's text for one and the same
 * real number differs between its versions. */
static bool hash_value(EVP_MD_CTX *hash, json_t *value);

static bool hash_head(EVP_MD_CTX *hash, char tag, uint64_t number)
{
    uint8_t head[9] = {(uint8_t)tag};
    u64_store(head + 1, number);
    return EVP_DigestUpdate(hash, head, sizeof head) == 1;
}

static bool hash_string(EVP_MD_CTX *hash, const char *text, size_t size)
{
    return hash_head(hash, 's', size) && EVP_DigestUpdate(hash, text, size) == 1;
}

static int name_compare(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static bool hash_object(EVP_MD_CTX *hash, json_t *object, const char *left_out)
{
    const char **names = calloc(json_object_size(object) + 1, sizeof *names);
    if (names == NULL) {
        return false;
    }
    size_t count = 0;
    for (void *at = json_object_iter(object); at != NULL; at = json_object_iter_next(object, at)) {
        if (left_out == NULL || strcmp(json_object_iter_key(at), left_out) != 0) {
            names[count++] = json_object_iter_key(at);
        }
    }
    qsort(names, count, sizeof *names, name_compare);
    bool done = hash_head(hash, 'o', count);
    for (size_t i = 0; done && i < count; i++) {
        done = hash_string(hash, names[i], strlen(names[i])) &&
               hash_value(hash, json_object_get(object, names[i]));
    }
    free(names);
    return done;
}

static bool hash_value(EVP_MD_CTX *hash, json_t *value)
{
    switch (json_typeof(value)) {
    case JSON_OBJECT:
        return hash_object(hash, value, NULL);
    case JSON_ARRAY: {
        bool done = hash_head(hash, 'a', json_array_size(value));
        for (size_t i = 0; done && i < json_array_size(value); i++) {
            done = hash_value(hash, json_array_get(value, i));
        }
        return done;
    }
    case JSON_STRING:
        return hash_string(hash, json_string_value(value), json_string_length(value));
    case JSON_INTEGER:
        return hash_head(hash, 'i', (uint64_t)json_integer_value(value));
    case JSON_REAL: {
        double real = json_real_value(value);
        uint64_t bits;
        memcpy(&bits, &real, sizeof bits);
        return hash_head(hash, 'r', bits);
    }
    case JSON_NULL:
        return hash_head(hash, 'n', 0);
    default:
        return hash_head(hash, 'b', json_is_true(value));
    }
}

/* The run's key also signs TLS handshakes and its certificate; both are longer than this. */
static enum status statement_make(json_t *document, const char *purpose,
                                  uint8_t out[PURPOSE_BYTES + HASH_BYTES], struct error *err)
{
    size_t length = strlen(purpose);
    assert(length <= PURPOSE_BYTES);
    for (size_t i = 0; i < PURPOSE_BYTES; i++) {
        out[i] = i < length ? (uint8_t)purpose[i] : 0;
    }
    EVP_MD_CTX *hash = EVP_MD_CTX_new();
    bool done = hash != NULL && EVP_DigestInit_ex(hash, EVP_sha256(), NULL) == 1 &&
                hash_object(hash, document, "signature") &&
                EVP_DigestFinal_ex(hash, out + PURPOSE_BYTES, NULL) == 1;
    EVP_MD_CTX_free(hash);
    return done ? STATUS_OK : FAIL_MEMORY(err);
}

enum status document_sign(json_t *document, const char *purpose, const struct key *key,
                          struct error *err)
{
    uint8_t statement[PURPOSE_BYTES + HASH_BYTES];
    uint8_t signature[SIGNATURE_BYTES];
    TRY(statement_make(document, purpose, statement, err));
    TRY(key_sign(key, statement, sizeof statement, signature, err));
    json_t *text = document_hex(signature, sizeof signature);
    return json_object_set_new(document, "signature", text) == 0 ? STATUS_OK : FAIL_MEMORY(err);
}

enum status document_verify(json_t *document, const char *purpose,
                            const uint8_t public_key[KEY_BYTES], struct error *err)
{
    uint8_t statement[PURPOSE_BYTES + HASH_BYTES];
    uint8_t signature[SIGNATURE_BYTES];
    if (!document_bytes(document, "signature", signature, sizeof signature)) {
        return FAIL(err, STATUS_REFUSED, "the signature is missing");
    }
    TRY(statement_make(document, purpose, statement, err));
    return key_verify(public_key, statement, sizeof statement, signature, err);
}

enum status document_parse(const char *text, size_t size, json_t **out, int *out_line,
                           struct error *err)
{
    json_error_t why;
    errno = 0;
    *out = json_parse(text, size, JSON_REJECT_DUPLICATES, &why);
    if (*out != NULL) {
        return STATUS_OK;
    }
    /* Jansson reports some failed allocations as bad syntax. */
    if (errno == ENOMEM) {
        return FAIL_MEMORY(err);
    }
    if (out_line != NULL) {
        *out_line = why.line;
    }
    return FAIL(err, STATUS_INVALID, "it is not JSON");
}

json_t *document_hex(const void *bytes, size_t size)
{
    char text[2 * SIGNATURE_BYTES + 1];
    assert(size <= SIGNATURE_BYTES);
    hex_format(bytes, size, text);
    return json_string(text);
}

bool document_bytes(const json_t *document, const char *member, void *out, size_t size)
{
    const char *text = json_string_value(json_object_get(document, member));
    return text != NULL && hex_parse(text, out, size);
}
