#include "net/roster.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"

/* A challenge is a stamp and the start of its MAC. Stamps count fractions of a millisecond, and no
 * two are equal. Each name must bring a higher stamp than at its last join, which makes challenges
 * single-use without a list of the used ones. */
#define STAMPS_PER_MS 1024

struct member {
    struct caller caller;
    uint64_t stamp;
    bool live;
    struct session session; /* The id starts with the member's index. */
    uint64_t counters[SESSION_LANES];
};

struct roster {
    const struct key *key;
    const uint8_t *run_key;
    uint8_t to[KEY_BYTES]; /* What applications must say. */
    struct service service;
    char *welcome;
    uint8_t challenge_secret[SECRET_BYTES]; /* Dies with the process, and old challenges with it. */
    uint8_t voucher_secret[SECRET_BYTES];   /* Lasts as long as the key. */
    uint64_t stamp_mask;                    /* Hides the machine's uptime. */

    pthread_mutex_t mutex;
    uint64_t last_stamp;
    uint64_t next_instance;
    uint64_t reviews;
    json_t *index_by_name;
    struct member *members;
    size_t count;
    size_t capacity;
};

static bool secrets_make(struct roster *roster, struct error *err)
{
    static const char purpose[] = "roundel voucher 1";
    uint8_t seed[KEY_BYTES];
    bool made = key_seed(roster->key, seed, err) == STATUS_OK &&
                crypto_mac(seed, purpose, strlen(purpose), roster->voucher_secret) &&
                crypto_random(roster->challenge_secret, SECRET_BYTES) &&
                crypto_random(&roster->stamp_mask, sizeof roster->stamp_mask);
    explicit_bzero(seed, sizeof seed);
    return made;
}

enum status roster_create(const struct key *key, const uint8_t run_key[KEY_BYTES],
                          uint64_t first_instance, const char *welcome,
                          const struct service *service, struct roster **out, struct error *err)
{
    if (strlen(welcome) > LIMIT_MESSAGE_BYTES) {
        char limit[BYTES_TEXT_SIZE];
        return FAIL(err, STATUS_INVALID, "what sites are told of the job exceeds %s; shorten it",
                    text_from_bytes(LIMIT_MESSAGE_BYTES, limit));
    }
    struct roster *roster = calloc(1, sizeof *roster);
    if (roster == NULL) {
        return FAIL_MEMORY(err);
    }
    pthread_mutex_init(&roster->mutex, NULL);
    roster->key = key;
    roster->run_key = run_key;
    if (memcmp(key_public(key), run_key, KEY_BYTES) != 0) {
        memcpy(roster->to, key_public(key), KEY_BYTES);
    }
    roster->service = *service;
    roster->next_instance = first_instance > 0 ? first_instance : 1;
    roster->welcome = strdup(welcome);
    roster->index_by_name = json_object();
    if (roster->welcome == NULL || roster->index_by_name == NULL || !secrets_make(roster, err)) {
        roster_destroy(roster);
        return FAIL_MEMORY(err);
    }
    *out = roster;
    return STATUS_OK;
}

void roster_destroy(struct roster *roster)
{
    if (roster != NULL) {
        pthread_mutex_destroy(&roster->mutex);
        json_decref(roster->index_by_name);
        free(roster->members);
        free(roster->welcome);
        free(roster);
    }
}

static bool challenge_make(const struct roster *roster, uint64_t stamp, uint8_t out[NONCE_BYTES])
{
    uint8_t mac[HASH_BYTES];
    u64_store(out, stamp + roster->stamp_mask);
    if (!crypto_mac(roster->challenge_secret, out, 8, mac)) {
        return false;
    }
    memcpy(out + 8, mac, NONCE_BYTES - 8);
    return true;
}

enum status roster_challenge(struct roster *roster, int64_t now_ms, uint8_t out[NONCE_BYTES],
                             struct error *err)
{
    uint64_t stamp = (uint64_t)now_ms * STAMPS_PER_MS;
    pthread_mutex_lock(&roster->mutex);
    stamp = roster->last_stamp = stamp > roster->last_stamp ? stamp : roster->last_stamp + 1;
    pthread_mutex_unlock(&roster->mutex);
    return challenge_make(roster, stamp, out) ? STATUS_OK : FAIL_MEMORY(err);
}

static enum status fail_stale(struct error *err)
{
    return FAIL(err, STATUS_TIMEOUT, "the challenge for joining is used or too old; join again");
}

static enum status challenge_check(const struct roster *roster, int64_t now_ms,
                                   const uint8_t challenge[NONCE_BYTES], uint64_t *out_stamp,
                                   struct error *err)
{
    uint8_t expected[NONCE_BYTES];
    *out_stamp = u64_load(challenge) - roster->stamp_mask;
    if (!challenge_make(roster, *out_stamp, expected)) {
        return FAIL_MEMORY(err);
    }
    bool fresh = now_ms - (int64_t)(*out_stamp / STAMPS_PER_MS) <= LIMIT_CHALLENGE_MS;
    return fresh && crypto_equal(expected, challenge, NONCE_BYTES) ? STATUS_OK : fail_stale(err);
}

static bool voucher_make(const struct roster *roster, const char *invite_id, uint64_t instance,
                         uint8_t out[HASH_BYTES])
{
    uint8_t text[8 + INVITE_ID_SIZE];
    u64_store(text, instance);
    memcpy(text + 8, invite_id, INVITE_ID_SIZE);
    return crypto_mac(roster->voucher_secret, text, sizeof text, out);
}

/* Without the voucher, a site could claim a number so high that no process ever replaces it. */
static enum status instance_settle(struct roster *roster, const struct instance *claimed,
                                   struct caller *caller, struct instance *out, struct error *err)
{
    if (claimed->number != 0) {
        if (!voucher_make(roster, caller->invite_id, claimed->number, out->voucher)) {
            return FAIL_MEMORY(err);
        }
        if (!crypto_equal(out->voucher, claimed->voucher, HASH_BYTES)) {
            return FAIL(err, STATUS_REFUSED,
                        "this run never gave %s the instance that it claims; start it again",
                        caller->name);
        }
    }
    pthread_mutex_lock(&roster->mutex);
    out->number = claimed->number != 0 ? claimed->number : roster->next_instance;
    if (out->number >= roster->next_instance) {
        roster->next_instance = out->number + 1;
    }
    pthread_mutex_unlock(&roster->mutex);
    caller->instance = out->number;
    return voucher_make(roster, caller->invite_id, out->number, out->voucher) ? STATUS_OK
                                                                              : FAIL_MEMORY(err);
}

/* The next three need the lock. */

static struct member *member_find(const struct roster *roster, const char *name)
{
    const json_t *index = json_object_get(roster->index_by_name, name);
    return index != NULL ? &roster->members[json_integer_value(index)] : NULL;
}

static enum status member_yields(const struct member *member, const struct caller *caller,
                                 uint64_t stamp, struct error *err)
{
    if (caller->instance < member->caller.instance) {
        return FAIL(err, STATUS_SUPERSEDED,
                    "a newer process has joined as %s and replaced this one; give each site an "
                    "invite of its own",
                    caller->name);
    }
    return stamp > member->stamp ? STATUS_OK : fail_stale(err);
}

static enum status member_seat(struct roster *roster, const struct caller *caller, uint64_t stamp,
                               struct session *session, struct error *err)
{
    struct member *member = member_find(roster, caller->name);
    if (member != NULL) {
        TRY(member_yields(member, caller, stamp, err));
    } else {
        if (!array_reserve(&roster->members, &roster->capacity, roster->count + 1,
                           sizeof *member) ||
            json_object_set_new(roster->index_by_name, caller->name,
                                json_integer((json_int_t)roster->count)) != 0) {
            return FAIL_MEMORY(err);
        }
        member = &roster->members[roster->count++];
    }
    u64_store(session->id, (uint64_t)(member - roster->members));
    *member = (struct member){.caller = *caller, .stamp = stamp, .live = true, .session = *session};
    return STATUS_OK;
}

static enum status admit_and_seat(struct roster *roster, const struct caller *caller,
                                  uint64_t stamp, struct session *session, struct error *err)
{
    enum status status = STATUS_OK;
    pthread_mutex_lock(&roster->mutex);
    const struct member *member = member_find(roster, caller->name);
    /* The service never hears of a replay; but an invite that was replaced should be told so. */
    if (member != NULL && strcmp(member->caller.invite_id, caller->invite_id) == 0) {
        status = member_yields(member, caller, stamp, err);
    }
    /* `admit` runs unlocked. A review meanwhile has missed this caller, and may be about it. */
    for (bool settled = false; status == STATUS_OK && !settled;) {
        uint64_t reviews = roster->reviews;
        pthread_mutex_unlock(&roster->mutex);
        status = roster->service.admit(roster->service.context, caller, err);
        pthread_mutex_lock(&roster->mutex);
        settled = reviews == roster->reviews;
    }
    if (status == STATUS_OK) {
        status = member_seat(roster, caller, stamp, session, err);
    }
    pthread_mutex_unlock(&roster->mutex);
    return status;
}

static enum status decide(struct roster *roster, int64_t now_ms,
                          const struct application *application, struct caller *caller,
                          struct decision *decision)
{
    struct error *err = &decision->why;
    uint64_t stamp;
    TRY(challenge_check(roster, now_ms, application->challenge, &stamp, err));
    TRY(instance_settle(roster, &application->instance, caller, &decision->instance, err));
    if (!crypto_random(&decision->session, sizeof decision->session)) {
        return FAIL_MEMORY(err);
    }
    return admit_and_seat(roster, caller, stamp, &decision->session, err);
}

size_t roster_member(const struct session *session)
{
    return (size_t)u64_load(session->id);
}

enum status roster_join(struct roster *roster, int64_t now_ms, const char *text, size_t size,
                        char **out_decision, size_t *out_member, struct error *err)
{
    struct application application;
    struct caller caller;
    TRY(application_read(text, size, roster->run_key, &application, &caller, err));
    /* Or the peer that it was for could pass it on, and read the session's key in the answer. */
    if (memcmp(application.to, roster->to, KEY_BYTES) != 0) {
        return FAIL(err, STATUS_REFUSED, "the application is for somebody else");
    }
    struct decision decision = {0};
    decision.status = decide(roster, now_ms, &application, &caller, &decision);
    *out_member = decision.status == STATUS_OK ? roster_member(&decision.session) : NO_MEMBER;
    /* Read once the session is live, so that none outlasts its welcome. */
    pthread_mutex_lock(&roster->mutex);
    decision.welcome = strdup(roster->welcome);
    pthread_mutex_unlock(&roster->mutex);
    enum status status = decision.welcome != NULL ? decision_write(&decision, application.nonce,
                                                                   roster->key, out_decision, err)
                                                  : FAIL_MEMORY(err);
    free(decision.welcome);
    return status;
}

enum status roster_rewelcome(struct roster *roster, const char *welcome, struct error *err)
{
    char *copy = strdup(welcome);
    if (copy == NULL) {
        return FAIL_MEMORY(err);
    }
    pthread_mutex_lock(&roster->mutex);
    free(roster->welcome);
    roster->welcome = copy;
    for (size_t i = 0; i < roster->count; i++) {
        roster->members[i].live = false;
    }
    pthread_mutex_unlock(&roster->mutex);
    return STATUS_OK;
}

/* Needs the lock. */
static struct member *session_find(const struct roster *roster, const uint8_t *id)
{
    uint64_t index = u64_load(id);
    struct member *member = index < roster->count ? &roster->members[index] : NULL;
    bool found =
        member != NULL && member->live && crypto_equal(member->session.id, id, SESSION_ID_BYTES);
    return found ? member : NULL;
}

enum proof_standing roster_check(struct roster *roster, struct proof *proof, const char *action,
                                 struct caller *out)
{
    enum proof_standing standing = PROOF_UNKNOWN;
    pthread_mutex_lock(&roster->mutex);
    struct member *member = session_find(roster, proof->session.id);
    if (member != NULL) {
        proof->session = member->session;
        if (!proof_verify(proof, action)) {
            standing = PROOF_UNKNOWN;
        } else if (proof->counter <= member->counters[proof->lane]) {
            standing = PROOF_REPLAYED;
        } else {
            standing = PROOF_GOOD;
            member->counters[proof->lane] = proof->counter;
            *out = member->caller;
        }
    }
    pthread_mutex_unlock(&roster->mutex);
    return standing;
}

void roster_review(struct roster *roster)
{
    pthread_mutex_lock(&roster->mutex);
    roster->reviews++;
    for (size_t i = 0; i < roster->count; i++) {
        struct error ignored;
        struct caller caller = roster->members[i].caller;
        if (!roster->members[i].live) {
            continue;
        }
        pthread_mutex_unlock(&roster->mutex);
        enum status status = roster->service.admit(roster->service.context, &caller, &ignored);
        pthread_mutex_lock(&roster->mutex);
        struct member *member = &roster->members[i];
        if (status == STATUS_REFUSED && strcmp(member->caller.invite_id, caller.invite_id) == 0) {
            member->live = false;
        }
    }
    pthread_mutex_unlock(&roster->mutex);
}
