#include "net/call.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/thread.h"
#include "net/http.h"

#define JOIN_ATTEMPTS 3
#define CALL_ATTEMPTS 3
#define PAGE_BYTES MIB /* Room for a proxy's error page. */

static_assert(LANE_COUNT == SESSION_LANES, "each lane has its own counter");
static_assert(PAGE_BYTES >= LIMIT_MESSAGE_BYTES, "an answer fits");

/* Something that is not the run has answered. At first contact that is a wrong invite or address,
 * and waiting will not help. Later it may as well be a captive portal or a proxy being set up, and
 * must not end a site that has been training for days. Only for the thread that is joining. */
static enum status doubt(const struct link *link)
{
    return link->instance.number == 0 ? STATUS_REFUSED : STATUS_UNREACHABLE;
}

static bool is_from_roundel(const struct answer *answer)
{
    return strcmp(answer->protocol, PROTOCOL_VERSION) == 0;
}

static enum status fail_unexpected(const struct link *link, const struct answer *answer,
                                   struct error *err)
{
    if (is_from_roundel(answer) && answer->code == HTTP_UNAVAILABLE) {
        return FAIL(err, STATUS_UNREACHABLE, "%s is shutting down", link->address);
    }
    const char *remedy = "check that the run is being served, and any proxy in front of it";
    if (answer->code == HTTP_TOO_LARGE) {
        remedy = "let the proxy in front of the run accept bodies of 1 MiB";
    } else if (answer->code == HTTP_NOT_FOUND) {
        remedy = "check the address, and that any proxy strips its path prefix";
    } else if (answer->code / 100 == 3) {
        remedy = "redirects are not followed, so the invite needs the final address";
    }
    return FAIL(err, STATUS_UNREACHABLE,
                "%s answered HTTP %ld, which is no answer from the run; %s", link->address,
                answer->code, remedy);
}

static enum status fail_false_run(const struct link *link, struct error *err)
{
    return FAIL(err, doubt(link),
                "%s is not the run that this invite is for; check the address, or ask for a new "
                "invite",
                link->address);
}

static enum status join_ask(struct link *link, struct call *call, const char *path,
                            const char *body, struct error *err)
{
    struct answer *answer = &call->answer;
    struct query query = {.path = path,
                          .body = body,
                          .size = body != NULL ? strlen(body) : 0,
                          .answer_limit = LIMIT_DECISION_BYTES,
                          .patience = call->patience};
    free(answer->body);
    enum status status = channel_ask(link->channels[call->lane], &query, answer, err);
    if (status != STATUS_OK) {
        return answer->fault == FAULT_UNTRUSTED ? doubt(link) : status;
    }
    if (answer->protocol[0] != '\0' && !is_from_roundel(answer)) {
        bool pinned = invite_terms(link->invite)->ca == NULL;
        return FAIL(err, pinned ? STATUS_REFUSED : doubt(link),
                    "%s speaks version %s of the protocol, and this Roundel speaks "
                    "version " PROTOCOL_VERSION "; upgrade the older of the two",
                    link->address, answer->protocol);
    }
    if (is_from_roundel(answer) && answer->code == HTTP_NOT_INVITED) {
        return fail_false_run(link, err);
    }
    return is_from_roundel(answer) && answer->code == HTTP_OK ? STATUS_OK
                                                              : fail_unexpected(link, answer, err);
}

static enum status join_once(struct link *link, struct call *call, struct decision *out,
                             struct error *err)
{
    const struct answer *answer = &call->answer;
    struct application application = {.instance = link->instance};
    TRY(join_ask(link, call, PATH_CHALLENGE, NULL, err));
    if (!hex_parse(answer->body, application.challenge, NONCE_BYTES)) {
        return fail_unexpected(link, answer, err);
    }
    if (!crypto_random(application.nonce, NONCE_BYTES)) {
        return FAIL_MEMORY(err);
    }
    char *text;
    TRY(application_write(&application, link->invite, &text, err));
    enum status status = join_ask(link, call, PATH_JOIN, text, err);
    free(text);
    TRY(status);
    status = decision_read(answer->body, answer->size, application.nonce,
                           invite_run_key(link->invite), out, err);
    return status == STATUS_REFUSED ? fail_false_run(link, err) : status;
}

static enum status join(struct link *link, struct call *call, struct decision *out,
                        struct error *err)
{
    /* A challenge goes stale if the node restarts, or another process uses the invite meanwhile. */
    out->status = STATUS_TIMEOUT;
    for (int attempt = 0; attempt < JOIN_ATTEMPTS && out->status == STATUS_TIMEOUT; attempt++) {
        TRY(join_once(link, call, out, err));
    }
    if (out->status == STATUS_OK) {
        return STATUS_OK;
    }
    bool passing = out->status == STATUS_TIMEOUT || out->status == STATUS_NO_MEMORY;
    return FAIL(err, passing ? STATUS_UNREACHABLE : out->status, "%s", out->why.message);
}

/* Needs the lock. Only one lane joins at a time, or a process would supersede itself. */
static enum status join_await(struct link *link, const struct call *call, struct error *err)
{
    while (link->joining) {
        TRY(channel_check(link->channels[call->lane], err));
        int64_t left_ms = call->patience.deadline_ms - clock_now_ms();
        if (left_ms <= 0) {
            return FAIL(err, STATUS_UNREACHABLE, "no answer from %s; check the network",
                        link->address);
        }
        thread_wait_ms(&link->changed, &link->mutex, left_ms < 1000 ? left_ms : 1000);
    }
    return STATUS_OK;
}

static enum status session_get(struct link *link, struct call *call, struct session *out,
                               struct error *err)
{
    pthread_mutex_lock(&link->mutex);
    enum status status = join_await(link, call, err);
    if (status == STATUS_OK && !link->live) {
        struct decision decision = {0};
        link->joining = true;
        pthread_mutex_unlock(&link->mutex);
        status = join(link, call, &decision, err);
        pthread_mutex_lock(&link->mutex);
        link->joining = false;
        pthread_cond_broadcast(&link->changed);
        if (status == STATUS_OK) {
            free(link->welcome);
            link->welcome = decision.welcome;
            link->session = decision.session;
            link->instance = decision.instance;
            link->live = true;
            link->joins++;
        }
    }
    *out = link->session;
    pthread_mutex_unlock(&link->mutex);
    return status;
}

/* The other lane may have replaced the session already. */
static void session_drop(struct link *link, const struct session *session)
{
    pthread_mutex_lock(&link->mutex);
    if (memcmp(link->session.id, session->id, SESSION_ID_BYTES) == 0) {
        link->live = false;
    }
    pthread_mutex_unlock(&link->mutex);
}

static enum status call_send(struct link *link, struct call *call, struct proof *proof,
                             struct error *err)
{
    char action[ACTION_SIZE] = "POST " PATH_MESSAGE;
    char text[PROOF_TEXT_SIZE];
    if (call->message == NULL) {
        const struct blob_ref *ref =
            call->put != NULL ? blob_ref(call->put) : intake_ref(call->get);
        char digest[DIGEST_TEXT_SIZE];
        (void)snprintf(action, sizeof action, "%s " PATH_BLOB "%s",
                       call->put != NULL ? "PUT" : "GET", digest_format(&ref->digest, digest));
    }
    if ((call->message != NULL && !crypto_hash(call->message, call->size, proof->body)) ||
        !proof_sign(proof, action, text)) {
        return FAIL_MEMORY(err);
    }
    struct range_sender sender = {0};
    struct range_receiver receiver = {0};
    struct query query = {.path = strchr(action, '/'),
                          .proof = text,
                          .body = call->message,
                          .size = call->size,
                          .answer_limit = PAGE_BYTES,
                          .patience = call->patience};
    if (call->put != NULL) {
        query.sender = &sender;
        TRY(range_sender_open(&sender, call->put, proof, err));
    } else if (call->get != NULL) {
        query.receiver = &receiver;
        TRY(range_receiver_open(&receiver, call->get, proof, err));
    }
    int64_t started_ms = clock_now_ms();
    free(call->answer.body);
    enum status status = channel_ask(link->channels[call->lane], &query, &call->answer, err);
    call->took_ms = clock_now_ms() - started_ms;
    if (status == STATUS_OK && call->answer.streamed) {
        status = range_receiver_finish(&receiver, err);
    }
    range_sender_close(&sender);
    range_receiver_close(&receiver);
    return status;
}

static enum status verdict_take(const struct link *link, struct call *call,
                                const struct proof *proof, struct error *err)
{
    const struct answer *answer = &call->answer;
    if (answer->verdict[0] == '\0') {
        return fail_unexpected(link, answer, err);
    }
    if (!verdict_verify(proof, answer->verdict, answer->body, answer->size, &call->verdict)) {
        return FAIL(err, STATUS_UNREACHABLE,
                    "an answer from %s was damaged on its way; check any proxy in between",
                    link->address);
    }
    if (call->verdict.status != STATUS_OK) {
        return FAIL(err, call->verdict.status, "%s", answer->body);
    }
    return STATUS_OK;
}

enum status call_make(struct link *link, struct call *call, struct error *err)
{
    const struct answer *answer = &call->answer;
    for (int attempt = 1;; attempt++) {
        struct proof proof = {.lane = (uint8_t)call->lane,
                              .counter = ++link->counters[call->lane],
                              .offset = call->offset,
                              .size = call->size};
        TRY(channel_check(link->channels[call->lane], err));
        TRY(session_get(link, call, &proof.session, err));
        enum status status = call_send(link, call, &proof, err);
        bool may_repeat = attempt < CALL_ATTEMPTS;
        if (status != STATUS_OK) {
            if (may_repeat && answer->fault == FAULT_CUT && answer->reused &&
                call->message != NULL) {
                continue;
            }
            return status;
        }
        bool no_session = is_from_roundel(answer) && answer->code == HTTP_NO_SESSION;
        /* When libcurl starts over on a new connection, the node may have seen the first try. */
        bool replayed = is_from_roundel(answer) && answer->code == HTTP_REPLAYED;
        if (no_session) {
            session_drop(link, &proof.session);
        }
        if (!may_repeat || !(no_session || replayed)) {
            return verdict_take(link, call, &proof, err);
        }
    }
}
