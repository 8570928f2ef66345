#include "net/call.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/thread.h"
#include "net/http.h"
#include "net/turnstile.h"

#define JOIN_ATTEMPTS 3
#define CALL_ATTEMPTS 3
#define RANGE_ATTEMPTS 4
#define PAGE_BYTES MIB /* Room for a proxy's error page. */

static_assert(LANE_HARVEST + 1 == SESSION_LANES, "each lane has its own counter");
static_assert(PAGE_BYTES >= LIMIT_MESSAGE_BYTES, "an answer fits");

/* Something that is not the run has answered. At first contact that is a wrong invite or address,
 * and waiting will not help. Later it may as well be a captive portal or a proxy being set up, and
 * must not end a site that has been training for days. Nor does one peer end another by being
 * absent. Only for the thread that is joining. */
static enum status doubt(const struct link *link)
{
    return !link->to.is_peer && link->instance.number == 0 ? STATUS_REFUSED : STATUS_UNREACHABLE;
}

static bool is_from_roundel(const struct answer *answer)
{
    return strcmp(answer->protocol, PROTOCOL_VERSION) == 0;
}

static enum status fail_unexpected(const struct link *link, const struct answer *answer,
                                   struct error *err)
{
    if (is_from_roundel(answer) && answer->code == HTTP_UNAVAILABLE) {
        return FAIL(err, STATUS_UNREACHABLE, "%s is shutting down", link->to.address);
    }
    if (link->to.is_peer) {
        return FAIL(err, STATUS_UNREACHABLE,
                    "%s answered HTTP %ld, which is no answer from a %s; check the address",
                    link->to.address, answer->code, link->to.noun);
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
                "%s answered HTTP %ld, which is no answer from the run; %s", link->to.address,
                answer->code, remedy);
}

static enum status fail_false_run(const struct link *link, struct error *err)
{
    if (link->to.is_peer) {
        return FAIL(err, STATUS_UNREACHABLE,
                    "%s is no %s of this run; check the address, and that both invites come from "
                    "the same run folder",
                    link->to.address, link->to.noun);
    }
    return FAIL(err, doubt(link),
                "%s is not the run that this invite is for; check the address, or ask for a new "
                "invite",
                link->to.address);
}

static void patience_renew(const struct link *link, struct call *call)
{
    if (link->to.is_peer && call->patience.deadline_ms != TIME_NEVER) {
        call->patience.deadline_ms = clock_now_ms() + call->timeout_ms;
    }
}

static enum status join_ask(struct link *link, struct call *call, const uint8_t *key,
                            const char *path, const char *body, struct error *err)
{
    struct answer *answer = &call->answer;
    struct query query = {.path = path,
                          .peer_key = key,
                          .body = body,
                          .size = body != NULL ? strlen(body) : 0,
                          .answer_limit = LIMIT_DECISION_BYTES,
                          .patience = call->patience};
    free(answer->body);
    enum status status = channel_ask(call->channel, &query, answer, err);
    if (status != STATUS_OK) {
        return answer->fault == FAULT_UNTRUSTED ? doubt(link) : status;
    }
    patience_renew(link, call);
    if (answer->protocol[0] != '\0' && !is_from_roundel(answer)) {
        bool pinned = !link->to.is_peer && invite_terms(link->to.invite)->ca == NULL;
        return FAIL(err, pinned ? STATUS_REFUSED : doubt(link),
                    "%s speaks version %s of the protocol, and this Roundel speaks "
                    "version " PROTOCOL_VERSION "; upgrade the older of the two",
                    link->to.address, answer->protocol);
    }
    if (is_from_roundel(answer) && answer->code == HTTP_NOT_INVITED) {
        return fail_false_run(link, err);
    }
    return is_from_roundel(answer) && answer->code == HTTP_OK ? STATUS_OK
                                                              : fail_unexpected(link, answer, err);
}

static void key_of(const struct caller *peer, uint8_t out[KEY_BYTES])
{
    (void)hex_parse(peer->invite_id, out, KEY_BYTES);
}

static enum status peer_admit(const struct link *link, const struct caller *peer, struct error *err)
{
    struct error why;
    if (link->admit == NULL || link->admit(link->context, peer, &why) == STATUS_OK) {
        return STATUS_OK;
    }
    return FAIL(err, STATUS_UNREACHABLE, "%s at %s is not trusted: %s", peer->name,
                link->to.address, why.message);
}

static enum status knock_at(struct link *link, struct call *call, const uint8_t key[KEY_BYTES],
                            struct error *err)
{
    char knock[KNOCK_TEXT_SIZE];
    if (!knock_make(invite_run_key(link->to.invite), key, knock)) {
        return FAIL_MEMORY(err);
    }
    return join_ask(link, call, key, PATH_KNOCK, knock, err);
}

/* Asking for the key costs a connection, so the last one is tried first. */
static enum status knock_at_claim(struct link *link, struct call *call, uint8_t out_key[KEY_BYTES],
                                  struct error *err)
{
    pthread_mutex_lock(&link->mutex);
    bool has_claim = link->has_claim;
    memcpy(out_key, link->claim, KEY_BYTES);
    pthread_mutex_unlock(&link->mutex);
    if (has_claim) {
        enum status status = knock_at(link, call, out_key, err);
        if (status == STATUS_OK || call->answer.fault != FAULT_UNTRUSTED) {
            return status;
        }
    }
    TRY(join_ask(link, call, NULL, PATH_KEY, NULL, err));
    if (!hex_parse(call->answer.body, out_key, KEY_BYTES)) {
        return fail_unexpected(link, &call->answer, err);
    }
    pthread_mutex_lock(&link->mutex);
    link->has_claim = true;
    memcpy(link->claim, out_key, KEY_BYTES);
    pthread_mutex_unlock(&link->mutex);
    return knock_at(link, call, out_key, err);
}

/* Anybody may claim a key. But TLS must then lead to that key, and the run must vouch for it. */
enum status call_meet(struct link *link, struct call *call, struct caller *out, struct error *err)
{
    const struct answer *answer = &call->answer;
    const uint8_t *run_key = invite_run_key(link->to.invite);
    uint8_t key[KEY_BYTES];
    TRY(knock_at_claim(link, call, key, err));
    enum status status = credential_read(answer->body, answer->size, run_key, key, out, err);
    TRY(status == STATUS_REFUSED ? fail_false_run(link, err) : status);
    if (link->name[0] != '\0' && strcmp(link->name, out->name) != 0) {
        return FAIL(err, STATUS_UNREACHABLE, "%s is %s, not %s; check the addresses of both",
                    link->to.address, out->name, link->name);
    }
    return peer_admit(link, out, err);
}

/* Fills in whom the application is for. */
static enum status join_address(struct link *link, struct call *call, struct caller *out_peer,
                                struct application *application, struct error *err)
{
    TRY(call_meet(link, call, out_peer, err));
    if (strcmp(out_peer->name, invite_terms(link->to.invite)->name) == 0) {
        return FAIL(err, STATUS_UNREACHABLE, "%s is %s itself; give the address of another peer",
                    link->to.address, out_peer->name);
    }
    key_of(out_peer, application->to);
    if (strcmp(out_peer->invite_id, link->peer.invite_id) != 0) {
        application->instance = (struct instance){0}; /* Another key gave the voucher. */
    }
    return STATUS_OK;
}

static enum status join_once(struct link *link, struct call *call, struct decision *out,
                             struct caller *out_peer, struct error *err)
{
    const struct answer *answer = &call->answer;
    struct application application = {.instance = link->instance};
    const uint8_t *key = invite_run_key(link->to.invite);
    if (link->to.is_peer) {
        TRY(join_address(link, call, out_peer, &application, err));
        key = application.to;
    }
    TRY(join_ask(link, call, key, PATH_CHALLENGE, NULL, err));
    if (!hex_parse(answer->body, application.challenge, NONCE_BYTES)) {
        return fail_unexpected(link, answer, err);
    }
    if (!crypto_random(application.nonce, NONCE_BYTES)) {
        return FAIL_MEMORY(err);
    }
    char *text;
    TRY(application_write(&application, link->to.invite, &text, err));
    enum status status = join_ask(link, call, key, PATH_JOIN, text, err);
    free(text);
    TRY(status);
    status = decision_read(answer->body, answer->size, application.nonce, key, out, err);
    return status == STATUS_REFUSED ? fail_false_run(link, err) : status;
}

static enum status join(struct link *link, struct call *call, struct decision *out,
                        struct caller *out_peer, struct error *err)
{
    /* A challenge goes stale if the node restarts, or another process uses the invite meanwhile. */
    out->status = STATUS_TIMEOUT;
    for (int attempt = 0; attempt < JOIN_ATTEMPTS && out->status == STATUS_TIMEOUT; attempt++) {
        TRY(join_once(link, call, out, out_peer, err));
    }
    if (out->status == STATUS_OK) {
        return STATUS_OK;
    }
    bool passing = out->status == STATUS_TIMEOUT || out->status == STATUS_NO_MEMORY;
    return FAIL(err, passing ? STATUS_UNREACHABLE : out->status, "%s", out->why.message);
}

static enum status join_in_turn(struct link *link, struct call *call, struct decision *out,
                                struct caller *out_peer, struct error *err)
{
    TRY(turnstile_enter(call->channel, err));
    patience_renew(link, call);
    enum status status = join(link, call, out, out_peer, err);
    turnstile_leave(call->channel);
    return status;
}

/* Needs the lock. Only one lane joins at a time, or a process would supersede itself. */
static enum status join_await(struct link *link, const struct call *call, struct error *err)
{
    while (link->joining) {
        TRY(channel_check(call->channel, err));
        int64_t left_ms = call->patience.deadline_ms - clock_now_ms();
        if (left_ms <= 0) {
            return FAIL(err, STATUS_UNREACHABLE, "no answer from %s; check the network",
                        link->to.address);
        }
        thread_wait_ms(&link->changed, &link->mutex, left_ms < 1000 ? left_ms : 1000);
    }
    return STATUS_OK;
}

static enum status session_get(struct link *link, struct call *call, struct session *out,
                               struct caller *out_peer, struct error *err)
{
    pthread_mutex_lock(&link->mutex);
    enum status status = join_await(link, call, err);
    if (status == STATUS_OK && !link->live) {
        struct decision decision = {0};
        struct caller peer = {0};
        link->joining = true;
        pthread_mutex_unlock(&link->mutex);
        status = (link->to.is_peer ? join_in_turn : join)(link, call, &decision, &peer, err);
        pthread_mutex_lock(&link->mutex);
        link->joining = false;
        pthread_cond_broadcast(&link->changed);
        if (status == STATUS_OK) {
            free(link->welcome);
            link->welcome = decision.welcome;
            link->session = decision.session;
            link->instance = decision.instance;
            link->peer = peer;
            link->live = true;
            link->joins++;
        }
    }
    *out = link->session;
    *out_peer = link->peer;
    pthread_mutex_unlock(&link->mutex);
    return status;
}

/* Another lane may have replaced the session already. */
static void session_drop(struct link *link, const struct session *session)
{
    pthread_mutex_lock(&link->mutex);
    if (memcmp(link->session.id, session->id, SESSION_ID_BYTES) == 0) {
        link->live = false;
    }
    pthread_mutex_unlock(&link->mutex);
}

static enum status call_send(struct call *call, struct proof *proof, const uint8_t *peer_key,
                             struct error *err)
{
    char action[ACTION_SIZE] = "POST " PATH_MESSAGE;
    char text[PROOF_TEXT_SIZE];
    if (call->message == NULL) {
        const struct digest *wanted = call->put != NULL   ? &blob_ref(call->put)->digest
                                      : call->get != NULL ? &intake_ref(call->get)->digest
                                                          : call->copy;
        char digest[DIGEST_TEXT_SIZE];
        (void)snprintf(action, sizeof action, "%s " PATH_BLOB "%s",
                       call->put != NULL ? "PUT" : "GET", digest_format(wanted, digest));
    }
    if ((call->message != NULL && !crypto_hash(call->message, call->size, proof->body)) ||
        !proof_sign(proof, action, text)) {
        return FAIL_MEMORY(err);
    }
    struct range_sender sender = {0};
    struct range_receiver receiver = {0};
    struct query query = {.path = strchr(action, '/'),
                          .peer_key = peer_key,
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
    } else if (call->copy != NULL) {
        query.receiver = &receiver;
        range_receiver_open_memory(&receiver, call->memory, proof);
    }
    int64_t started_ms = clock_now_ms();
    free(call->answer.body);
    enum status status = channel_ask(call->channel, &query, &call->answer, err);
    call->took_ms = clock_now_ms() - started_ms;
    if (status == STATUS_OK && call->answer.streamed) {
        status = range_receiver_finish(&receiver, err);
    }
    call->intact = receiver.intact;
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
                    link->to.address);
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
        TRY(channel_check(call->channel, err));
        struct caller peer;
        uint8_t peer_key[KEY_BYTES] = {0};
        TRY(session_get(link, call, &proof.session, &peer, err));
        enum status status = link->to.is_peer ? peer_admit(link, &peer, err) : STATUS_OK;
        bool barred = status != STATUS_OK;
        if (!barred) {
            key_of(&peer, peer_key);
            status = call_send(call, &proof, peer_key, err);
        }
        bool may_repeat = attempt < CALL_ATTEMPTS;
        if (status != STATUS_OK) {
            /* The peer may have come back with a new invite. */
            if (barred || (link->to.is_peer && answer->fault == FAULT_UNTRUSTED)) {
                session_drop(link, &proof.session);
                if (may_repeat) {
                    continue;
                }
            }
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

/* Learns from a range that did not count, and says whether to try again within this call. */
static bool range_may_repeat(struct pace *pace, const struct call *call, enum status status,
                             unsigned *failures)
{
    const struct answer *answer = &call->answer;
    if (status != STATUS_UNREACHABLE) {
        return false;
    }
    /* From a proxy that limits bodies, or from an older Roundel, which also limits a GET. */
    if (answer->code == HTTP_TOO_LARGE) {
        return pace_refused(pace, call->size);
    }
    switch (answer->fault) {
    case FAULT_DIAL:
    case FAULT_UNTRUSTED:
        return false;
    case FAULT_SILENCE:
        if (call->size > 0) {
            pace_stalled(pace, call->size);
        }
        return answer->reused && ++*failures < RANGE_ATTEMPTS;
    case FAULT_CUT:
        /* Some proxies refuse a large body by hanging up. Halving ends by itself. */
        if (pace_cut(pace, call->size)) {
            return true;
        }
        break;
    case FAULT_NONE:
        if (answer->code == HTTP_OK) { /* Damaged; a shorter range has a better chance. */
            (void)pace_cut(pace, call->size);
        }
        break;
    }
    return ++*failures < RANGE_ATTEMPTS;
}

enum status call_reconsider(const struct link *link, const struct call *call, enum status status,
                            struct pace *pace, unsigned *failures, struct error *err)
{
    if (status == STATUS_OK) {
        status = FAIL(err, STATUS_UNREACHABLE,
                      "bytes keep being damaged between here and %s; check any proxy in between",
                      link->to.address);
    }
    return range_may_repeat(pace, call, status, failures) ? STATUS_OK : status;
}

void link_stir(struct link *link)
{
    turnstile_stir();
    pthread_mutex_lock(&link->mutex);
    pthread_cond_broadcast(&link->changed);
    pthread_mutex_unlock(&link->mutex);
}
