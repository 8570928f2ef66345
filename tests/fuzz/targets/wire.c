/* Whatever another machine can say: reports, orders, the documents of joining, proofs and verdicts.
 * What is accepted must read the same once it has been written again. */
#include "core/wire.h"
#include "base/lines.h"
#include "fuzz.h"
#include "net/document.h"
#include "net/join.h"

static void check_line(void *context, const char *line)
{
    (void)context;
    CHECK_THAT(fuzz_is_inert(line), line);
}

/* A site's trace goes to the log line by line. */
static void check_lines(const char *text)
{
    struct line_splitter splitter = {.emit = check_line};
    line_splitter_feed(&splitter, text, strlen(text));
    line_splitter_flush(&splitter);
}

static bool try_report(const char *text, size_t size)
{
    struct error err;
    struct decoded_report first;
    bool accepted = ACCEPTS(report_decode(text, size, &first, &err), STATUS_INVALID);
    if (accepted) {
        const struct report *report = &first.report;
        CHECK(report->result.examples <= LIMIT_EXAMPLES);
        CHECK(report->result.metrics.count <= LIMIT_METRICS);
        check_lines(report->trace != NULL ? report->trace : "");
        struct decoded_report second;
        char *written;
        char *again;
        MUST(report_encode(report, &written, &err));
        MUST(report_decode(written, strlen(written), &second, &err));
        MUST(report_encode(&second.report, &again, &err));
        CHECK_THAT(strcmp(written, again) == 0, written);
        free(again);
        free(written);
        decoded_report_clear(&second);
    }
    decoded_report_clear(&first);
    return accepted;
}

/* Every field of an order is optional, so only one that says what it answers counts as accepted. */
static bool try_order(const char *text, size_t size)
{
    struct error err;
    struct decoded_order first;
    bool accepted = ACCEPTS(order_decode(text, size, &first, &err), STATUS_INVALID);
    if (accepted) {
        CHECK(first.order.kind != ORDER_TRAIN || first.order.model.weights.size > 0);
        struct decoded_order second;
        char *written;
        char *again;
        MUST(order_encode(&first.order, &written, &err));
        MUST(order_decode(written, strlen(written), &second, &err));
        MUST(order_encode(&second.order, &again, &err));
        CHECK_THAT(strcmp(written, again) == 0, written);
        free(again);
        free(written);
        decoded_order_clear(&second);
    }
    accepted = accepted && first.order.answers > 0;
    decoded_order_clear(&first);
    return accepted;
}

static bool try_application(const char *text, size_t size)
{
    struct error err;
    struct application application;
    struct caller caller;
    const uint8_t *run_key = key_public(fuzz_key(FUZZ_RUN_KEY));
    if (!ACCEPTS(application_read(text, size, run_key, &application, &caller, &err),
                 STATUS_REFUSED)) {
        return false;
    }
    char id[INVITE_ID_SIZE];
    hex_format(key_public(fuzz_key(FUZZ_SITE_KEY)), KEY_BYTES, id);
    CHECK(name_is_valid(caller.name) && strcmp(caller.invite_id, id) == 0);
    return true;
}

static bool try_credential(const char *text, size_t size)
{
    struct error err;
    struct caller peer;
    const uint8_t *run_key = key_public(fuzz_key(FUZZ_RUN_KEY));
    const uint8_t *peer_key = key_public(fuzz_key(FUZZ_SITE_KEY));
    if (!ACCEPTS(credential_read(text, size, run_key, peer_key, &peer, &err), STATUS_REFUSED)) {
        return false;
    }
    CHECK(name_is_valid(peer.name) && peer.serial <= INT64_MAX);
    CHECK(credential_read(text, size, run_key, run_key, &peer, &err) == STATUS_REFUSED);
    return true;
}

static bool try_decision(const char *text, size_t size)
{
    static const uint8_t nonce[NONCE_BYTES];
    const struct key *key = fuzz_key(FUZZ_RUN_KEY);
    struct error err;
    struct decision first = {0};
    struct decision second = {0};
    if (!ACCEPTS(decision_read(text, size, nonce, key_public(key), &first, &err), STATUS_REFUSED)) {
        return false;
    }
    char *written;
    MUST(decision_write(&first, nonce, key, &written, &err));
    MUST(decision_read(written, strlen(written), nonce, key_public(key), &second, &err));
    CHECK(first.status == second.status && first.instance.number == second.instance.number);
    CHECK(memcmp(&first.session, &second.session, sizeof first.session) == 0);
    CHECK(fuzz_is_inert(first.why.message) && strcmp(first.why.message, second.why.message) == 0);
    CHECK(first.status != STATUS_OK || strcmp(first.welcome, second.welcome) == 0);
    free(second.welcome);
    free(first.welcome);
    free(written);
    return true;
}

static bool try_signed(json_t *document)
{
    struct error err;
    const struct key *run_key = fuzz_key(FUZZ_RUN_KEY);
    json_t *credential = json_object_get(document, "credential");
    bool (*reader)(const char *, size_t) = try_decision;
    if (json_object_get(document, "nonce") == NULL) {
        reader = try_credential;
        MUST(document_sign(document, "roundel credential 1", run_key, &err));
    } else if (json_is_object(credential)) {
        reader = try_application;
        MUST(document_sign(credential, "roundel credential 1", run_key, &err));
        MUST(document_sign(document, "roundel application 1", fuzz_key(FUZZ_SITE_KEY), &err));
    } else {
        MUST(document_sign(document, "roundel decision 1", run_key, &err));
    }
    char *text = json_dumps(document, 0);
    CHECK(text != NULL);
    bool accepted = reader(text, strlen(text));
    free(text);
    return accepted;
}

static bool try_proof(const char *text)
{
    struct proof proof = {0};
    struct verdict verdict;
    CHECK(!verdict_verify(&proof, text, "", 0, &verdict));
    if (!proof_parse(text, &proof)) {
        return false;
    }
    CHECK(proof.lane < SESSION_LANES && !proof_verify(&proof, "GET /"));
    char written[PROOF_TEXT_SIZE];
    CHECK(proof_sign(&proof, "GET /", written) && proof_parse(written, &proof));
    CHECK(proof_verify(&proof, "GET /") && !proof_verify(&proof, "PUT /"));
    CHECK(strncasecmp(text, written, strlen(written) - 2 * sizeof proof.mac) == 0);
    return true;
}

bool fuzz_one(const uint8_t *bytes, size_t size)
{
    const char *raw = (const char *)bytes;
    /* The corpus holds no good signature, and none can be guessed. */
    CHECK(!try_application(raw, size) && !try_decision(raw, size) && !try_credential(raw, size));
    bool accepted = try_report(raw, size);
    accepted = try_order(raw, size) || accepted;

    json_t *document = json_loadb(raw, size, 0, NULL);
    if (json_object_get(document, "nonce") != NULL || json_object_get(document, "key") != NULL) {
        accepted = try_signed(document) || accepted;
    }
    json_decref(document);

    char *text = fuzz_text(bytes, size);
    check_lines(text);
    accepted = try_proof(text) || accepted;
    free(text);
    return accepted;
}
