#include "net/join.h"

#include <stdlib.h>
#include <string.h>

#include "base/json_text.h"
#include "net/document.h"

#define KNOCK_PURPOSE "roundel knock 1"
#define APPLICATION_PURPOSE "roundel application 1"
#define DECISION_PURPOSE "roundel decision 1"

/* Takes over `document`, which is NULL if it could not be made. */
static enum status sign_and_print(json_t *document, const char *purpose, const struct key *key,
                                  char **out, struct error *err)
{
    enum status status =
        document != NULL ? document_sign(document, purpose, key, err) : FAIL_MEMORY(err);
    if (status == STATUS_OK) {
        *out = json_print(document, JSON_COMPACT);
        status = *out != NULL ? STATUS_OK : FAIL_MEMORY(err);
    }
    json_decref(document);
    return status;
}

static bool instance_read(const json_t *document, struct instance *out)
{
    const json_t *number = json_object_get(document, "instance");
    out->number = (uint64_t)json_integer_value(number);
    return json_is_integer(number) && document_bytes(document, "voucher", out->voucher, HASH_BYTES);
}

static enum status malformed_is_refused(enum status status)
{
    return status == STATUS_INVALID ? STATUS_REFUSED : status;
}

/* In a swarm no server shows the run's public key, so only those who were invited know it. */
bool knock_make(const uint8_t run_key[KEY_BYTES], const uint8_t peer_key[KEY_BYTES],
                char out[KNOCK_TEXT_SIZE])
{
    uint8_t text[sizeof KNOCK_PURPOSE + KEY_BYTES] = KNOCK_PURPOSE;
    uint8_t mac[HASH_BYTES];
    memcpy(text + sizeof KNOCK_PURPOSE, peer_key, KEY_BYTES);
    if (!crypto_mac(run_key, text, sizeof text, mac)) {
        return false;
    }
    hex_format(mac, sizeof mac, out);
    return true;
}

static struct caller caller_of(const struct credential *credential)
{
    struct caller caller = {.serial = credential->serial};
    text_copy(caller.name, sizeof caller.name, credential->name);
    hex_format(credential->key, KEY_BYTES, caller.invite_id);
    for (size_t i = 0; i < json_array_size(credential->tags); i++) {
        tags_add(&caller.tags, json_string_value(json_array_get(credential->tags, i)));
    }
    return caller;
}

enum status credential_read(const char *text, size_t size, const uint8_t run_key[KEY_BYTES],
                            const uint8_t peer_key[KEY_BYTES], struct caller *out,
                            struct error *err)
{
    json_t *document;
    struct credential shown;
    TRY(malformed_is_refused(document_parse(text, size, &document, NULL, err)));
    enum status status = credential_check(document, run_key, &shown, err);
    if (status == STATUS_OK && memcmp(shown.key, peer_key, KEY_BYTES) != 0) {
        status = FAIL(err, STATUS_REFUSED, "the credential is for another key");
    }
    if (status == STATUS_OK) {
        *out = caller_of(&shown);
    }
    json_decref(document);
    return status;
}

enum status application_write(const struct application *application, const struct invite *invite,
                              char **out, struct error *err)
{
    json_t *document = json_pack("{s:o, s:o, s:o, s:I, s:o}", "credential",
                                 json_deep_copy(invite_credential(invite)), "challenge",
                                 document_hex(application->challenge, NONCE_BYTES), "nonce",
                                 document_hex(application->nonce, NONCE_BYTES), "instance",
                                 (json_int_t)application->instance.number, "voucher",
                                 document_hex(application->instance.voucher, HASH_BYTES));
    static const uint8_t nobody[KEY_BYTES];
    if (memcmp(application->to, nobody, KEY_BYTES) != 0 &&
        json_object_set_new(document, "to", document_hex(application->to, KEY_BYTES)) != 0) {
        json_decref(document);
        document = NULL;
    }
    return sign_and_print(document, APPLICATION_PURPOSE, invite_site_key(invite), out, err);
}

static enum status application_unpack(json_t *document, const uint8_t run_key[KEY_BYTES],
                                      struct application *out, struct caller *out_caller,
                                      struct error *err)
{
    memset(out->to, 0, KEY_BYTES);
    if ((json_object_get(document, "to") != NULL &&
         !document_bytes(document, "to", out->to, KEY_BYTES)) ||
        !document_bytes(document, "challenge", out->challenge, NONCE_BYTES) ||
        !document_bytes(document, "nonce", out->nonce, NONCE_BYTES) ||
        !instance_read(document, &out->instance)) {
        return FAIL(err, STATUS_REFUSED, "the application is incomplete");
    }
    struct credential shown;
    TRY(credential_check(json_object_get(document, "credential"), run_key, &shown, err));
    TRY(document_verify(document, APPLICATION_PURPOSE, shown.key, err));
    *out_caller = caller_of(&shown);
    return STATUS_OK;
}

enum status application_read(const char *text, size_t size, const uint8_t run_key[KEY_BYTES],
                             struct application *out, struct caller *out_caller, struct error *err)
{
    json_t *document;
    TRY(malformed_is_refused(document_parse(text, size, &document, NULL, err)));
    enum status status = application_unpack(document, run_key, out, out_caller, err);
    json_decref(document);
    return status;
}

enum status decision_write(const struct decision *decision, const uint8_t nonce[NONCE_BYTES],
                           const struct key *node_key, char **out, struct error *err)
{
    json_t *document;
    if (decision->status != STATUS_OK) {
        document = json_pack("{s:o, s:i, s:s}", "nonce", document_hex(nonce, NONCE_BYTES), "status",
                             status_to_code(decision->status), "reason", decision->why.message);
    } else {
        document = json_pack(
            "{s:o, s:i, s:o, s:o, s:I, s:o, s:s}", "nonce", document_hex(nonce, NONCE_BYTES),
            "status", 0, "session", document_hex(decision->session.id, SESSION_ID_BYTES), "key",
            document_hex(decision->session.key, SECRET_BYTES), "instance",
            (json_int_t)decision->instance.number, "voucher",
            document_hex(decision->instance.voucher, HASH_BYTES), "welcome", decision->welcome);
    }
    return sign_and_print(document, DECISION_PURPOSE, node_key, out, err);
}

static enum status decision_unpack(json_t *document, const uint8_t nonce[NONCE_BYTES],
                                   const uint8_t node_key[KEY_BYTES], struct decision *out,
                                   struct error *err)
{
    uint8_t echo[NONCE_BYTES];
    TRY(document_verify(document, DECISION_PURPOSE, node_key, err));
    if (!document_bytes(document, "nonce", echo, sizeof echo) ||
        !crypto_equal(echo, nonce, sizeof echo)) {
        return FAIL(err, STATUS_REFUSED, "the decision answers another application");
    }
    out->status =
        status_from_code((uint64_t)json_integer_value(json_object_get(document, "status")));
    const char *text = json_string_value(
        json_object_get(document, out->status == STATUS_OK ? "welcome" : "reason"));
    if (text != NULL && out->status != STATUS_OK) {
        error_format(&out->why, "%s", text);
        return STATUS_OK;
    }
    if (text == NULL || !document_bytes(document, "session", out->session.id, SESSION_ID_BYTES) ||
        !document_bytes(document, "key", out->session.key, SECRET_BYTES) ||
        !instance_read(document, &out->instance)) {
        return FAIL(err, STATUS_REFUSED, "the decision is incomplete");
    }
    out->welcome = strdup(text);
    return out->welcome != NULL ? STATUS_OK : FAIL_MEMORY(err);
}

enum status decision_read(const char *text, size_t size, const uint8_t nonce[NONCE_BYTES],
                          const uint8_t node_key[KEY_BYTES], struct decision *out,
                          struct error *err)
{
    json_t *document;
    out->welcome = NULL;
    TRY(malformed_is_refused(document_parse(text, size, &document, NULL, err)));
    enum status status = decision_unpack(document, nonce, node_key, out, err);
    json_decref(document);
    return status;
}
