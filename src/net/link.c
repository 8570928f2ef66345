#include "net/link.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/address.h"
#include "base/clock.h"
#include "net/call.h"

struct known_address {
    struct known_address *next;
    char text[];
};

enum status link_move(struct link *link, const char *address, struct error *err)
{
    char url[ADDRESS_SIZE];
    struct endpoint endpoint;
    TRY(address_parse(address, url, &endpoint, err));
    if (link->to.is_peer && address_is_broker(url)) {
        return FAIL(err, STATUS_INVALID,
                    "%s is a broker, and a %s is dialled directly; give its HOST:PORT", url,
                    link->to.noun);
    }
    pthread_mutex_lock(&link->mutex);
    struct known_address *known = link->addresses;
    while (known != NULL && strcmp(known->text, url) != 0) {
        known = known->next;
    }
    bool is_new = known == NULL;
    known = is_new ? malloc(sizeof *known + strlen(url) + 1) : known;
    if (is_new && known != NULL) {
        memcpy(known->text, url, strlen(url) + 1);
        known->next = link->addresses;
        link->addresses = known;
    }
    if (known != NULL) {
        link->to.address = known->text;
    }
    pthread_mutex_unlock(&link->mutex);
    return known != NULL ? STATUS_OK : FAIL_MEMORY(err);
}

/* `target` is NULL for the node that the invite names. */
enum status link_create_to(const struct invite *invite, const struct link_target *target,
                           struct link **out, struct error *err)
{
    struct link *link = calloc(1, sizeof *link);
    if (link == NULL) {
        return FAIL_MEMORY(err);
    }
    link->to.invite = invite;
    link->to.is_peer = target != NULL;
    if (target != NULL) {
        text_copy(link->name, sizeof link->name, target->name != NULL ? target->name : "");
        link->to.noun = target->is_relay ? "relay" : "peer";
        link->admit = target->admit;
        link->context = target->context;
    }
    link->get_pace = pace_start();
    link->put_pace = pace_start();
    pthread_mutex_init(&link->mutex, NULL);
    pthread_cond_init(&link->changed, NULL);
    enum status status =
        link_move(link, target != NULL ? target->address : invite_terms(invite)->address, err);
    for (int lane = 0; lane < LANE_COUNT && status == STATUS_OK; lane++) {
        status = channel_create(&link->to, lane == LANE_BLOBS, &link->channels[lane], err);
    }
    if (status != STATUS_OK) {
        link_destroy(link);
        return status;
    }
    *out = link;
    return STATUS_OK;
}

enum status link_create(const struct invite *invite, struct link **out, struct error *err)
{
    return link_create_to(invite, NULL, out, err);
}

void link_destroy(struct link *link)
{
    if (link == NULL) {
        return;
    }
    for (int lane = 0; lane < LANE_COUNT; lane++) {
        channel_destroy(link->channels[lane]);
    }
    pthread_cond_destroy(&link->changed);
    pthread_mutex_destroy(&link->mutex);
    while (link->addresses != NULL) {
        struct known_address *next = link->addresses->next;
        free(link->addresses);
        link->addresses = next;
    }
    free(link->welcome);
    free(link);
}

static struct call message_call(const struct link *link, int64_t timeout_ms)
{
    int64_t now_ms = clock_now_ms();
    int64_t deadline_ms = timeout_ms < TIME_NEVER - now_ms ? now_ms + timeout_ms : TIME_NEVER;
    return (struct call){.lane = LANE_MESSAGES,
                         .channel = link->channels[LANE_MESSAGES],
                         .patience = {deadline_ms, TIME_NEVER},
                         .timeout_ms = timeout_ms};
}

enum status link_identify(struct link *link, int64_t timeout_ms, struct caller *out,
                          struct error *err)
{
    assert(link->to.is_peer);
    struct call call = message_call(link, timeout_ms);
    TRY(channel_begin(call.channel, err));
    enum status status = call_meet(link, &call, out, err);
    free(call.answer.body);
    return status;
}

bool link_reached(struct link *link, struct caller *out)
{
    pthread_mutex_lock(&link->mutex);
    *out = link->peer;
    pthread_mutex_unlock(&link->mutex);
    return out->name[0] != '\0';
}

enum status link_message(struct link *link, const char *body, size_t size, int64_t timeout_ms,
                         char **out_answer, size_t *out_size, struct error *err)
{
    if (size > LIMIT_MESSAGE_BYTES) {
        char limit[BYTES_TEXT_SIZE];
        return FAIL(err, STATUS_INVALID, "a message is larger than the limit of %s; send less",
                    text_from_bytes(LIMIT_MESSAGE_BYTES, limit));
    }
    struct call call = message_call(link, timeout_ms);
    call.message = size > 0 ? body : "";
    call.size = size;
    TRY(channel_begin(call.channel, err));
    enum status status = call_make(link, &call, err);
    if (status != STATUS_OK) {
        free(call.answer.body);
        return status;
    }
    *out_answer = call.answer.body;
    *out_size = call.answer.size;
    return STATUS_OK;
}

enum status link_welcome(struct link *link, uint64_t *version, char **out, struct error *err)
{
    enum status status = STATUS_OK;
    *out = NULL;
    pthread_mutex_lock(&link->mutex);
    if (link->joins > *version) {
        *out = strdup(link->welcome);
        if (*out != NULL) {
            *version = link->joins;
        } else {
            status = FAIL_MEMORY(err);
        }
    }
    pthread_mutex_unlock(&link->mutex);
    return status;
}

static struct call range_call(const struct link *link, const struct pace *pace, uint64_t offset,
                              uint64_t total)
{
    uint64_t left = total - offset;
    return (struct call){.lane = LANE_BLOBS,
                         .channel = link->channels[LANE_BLOBS],
                         .patience = {TIME_NEVER, LIMIT_STALL_MS},
                         .offset = offset,
                         .size = left < pace->range_bytes ? left : pace->range_bytes};
}

static enum status range_make(struct link *link, struct call *call, struct error *err)
{
    enum status status = call_make(link, call, err);
    free(call->answer.body);
    call->answer.body = NULL;
    return status;
}

enum status link_get(struct link *link, struct intake *intake, struct error *err)
{
    uint64_t total = intake_ref(intake)->size;
    unsigned failures = 0;
    TRY(channel_begin(link->channels[LANE_BLOBS], err));
    for (uint64_t offset; (offset = intake_verified_bytes(intake)) < total;) {
        struct call call = range_call(link, &link->get_pace, offset, total);
        call.get = intake;
        enum status status = range_make(link, &call, err);
        if (status == STATUS_OK && intake_verified_bytes(intake) > offset) {
            pace_arrived(&link->get_pace, call.size, call.took_ms);
            failures = 0;
            continue;
        }
        TRY(call_reconsider(link, &call, status, &link->get_pace, &failures, err));
    }
    return STATUS_OK;
}

enum status link_put(struct link *link, const struct blob *blob, struct error *err)
{
    const struct blob_ref *ref = blob_ref(blob);
    unsigned failures = 0;
    TRY(channel_begin(link->channels[LANE_BLOBS], err));
    for (uint64_t offset = 0; offset < ref->size;) {
        struct call call = range_call(link, &link->put_pace, offset, ref->size);
        call.put = (struct blob *)blob; /* Only its count of references changes. */
        /* After a failure an empty range asks where to go on, and mends the session if need be. */
        if (digest_equal(&link->put_unsure, &ref->digest)) {
            call.size = 0;
        }
        enum status status = range_make(link, &call, err);
        link->put_unsure = status == STATUS_OK ? (struct digest){0} : ref->digest;
        if (status == STATUS_OK) {
            bool counted = call.size > 0 && call.verdict.offset == offset + call.size;
            offset = call.verdict.offset;
            if (counted) {
                pace_arrived(&link->put_pace, call.size, call.took_ms);
                failures = 0;
            }
            if (call.size == 0 || offset > call.offset) {
                continue;
            }
        }
        TRY(call_reconsider(link, &call, status, &link->put_pace, &failures, err));
    }
    return STATUS_OK;
}

void link_cancel(struct link *link, enum lane lane)
{
    channel_cancel(link->channels[lane], true);
    link_stir(link);
}

void link_resume(struct link *link, enum lane lane)
{
    channel_cancel(link->channels[lane], false);
}
