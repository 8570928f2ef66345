#include "net/link.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "net/call.h"
#include "net/http.h"

#define RANGE_ATTEMPTS 4

enum status link_create(const struct invite *invite, struct link **out, struct error *err)
{
    struct link *link = calloc(1, sizeof *link);
    if (link == NULL) {
        return FAIL_MEMORY(err);
    }
    link->invite = invite;
    link->address = invite_terms(invite)->address;
    link->get_pace = pace_start();
    link->put_pace = pace_start();
    pthread_mutex_init(&link->mutex, NULL);
    pthread_cond_init(&link->changed, NULL);
    for (int lane = 0; lane < LANE_COUNT; lane++) {
        enum status status = channel_create(invite, lane == LANE_BLOBS, &link->channels[lane], err);
        if (status != STATUS_OK) {
            link_destroy(link);
            return status;
        }
    }
    *out = link;
    return STATUS_OK;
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
    free(link->welcome);
    free(link);
}

enum status link_message(struct link *link, const char *body, size_t size, int64_t timeout_ms,
                         char **out_answer, size_t *out_size, struct error *err)
{
    if (size > LIMIT_MESSAGE_BYTES) {
        char limit[BYTES_TEXT_SIZE];
        return FAIL(err, STATUS_INVALID, "a message is larger than the limit of %s; send less",
                    text_from_bytes(LIMIT_MESSAGE_BYTES, limit));
    }
    TRY(channel_begin(link->channels[LANE_MESSAGES], err));
    int64_t now_ms = clock_now_ms();
    int64_t deadline_ms = timeout_ms < TIME_NEVER - now_ms ? now_ms + timeout_ms : TIME_NEVER;
    struct call call = {.lane = LANE_MESSAGES,
                        .patience = {deadline_ms, TIME_NEVER},
                        .message = size > 0 ? body : "",
                        .size = size};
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

static struct call range_call(const struct pace *pace, uint64_t offset, uint64_t total)
{
    uint64_t left = total - offset;
    return (struct call){.lane = LANE_BLOBS,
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

static enum status fail_damaged(const struct link *link, struct error *err)
{
    return FAIL(err, STATUS_UNREACHABLE,
                "bytes keep being damaged between here and %s; check any proxy in between",
                link->address);
}

/* Learns from a range that did not count, and says whether to try again within this call. */
static bool range_may_repeat(struct pace *pace, const struct call *call, enum status status,
                             unsigned *failures)
{
    const struct answer *answer = &call->answer;
    if (status != STATUS_UNREACHABLE) {
        return false;
    }
    if (call->put != NULL && answer->code == HTTP_TOO_LARGE) {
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

enum status link_get(struct link *link, struct intake *intake, struct error *err)
{
    uint64_t total = intake_ref(intake)->size;
    unsigned failures = 0;
    TRY(channel_begin(link->channels[LANE_BLOBS], err));
    for (uint64_t offset; (offset = intake_verified_bytes(intake)) < total;) {
        struct call call = range_call(&link->get_pace, offset, total);
        call.get = intake;
        enum status status = range_make(link, &call, err);
        if (status == STATUS_OK && intake_verified_bytes(intake) > offset) {
            pace_arrived(&link->get_pace, call.size, call.took_ms);
            failures = 0;
            continue;
        }
        status = status == STATUS_OK ? fail_damaged(link, err) : status;
        if (!range_may_repeat(&link->get_pace, &call, status, &failures)) {
            return status;
        }
    }
    return STATUS_OK;
}

enum status link_put(struct link *link, const struct blob *blob, struct error *err)
{
    const struct blob_ref *ref = blob_ref(blob);
    unsigned failures = 0;
    TRY(channel_begin(link->channels[LANE_BLOBS], err));
    for (uint64_t offset = 0; offset < ref->size;) {
        struct call call = range_call(&link->put_pace, offset, ref->size);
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
            status = fail_damaged(link, err);
        }
        if (!range_may_repeat(&link->put_pace, &call, status, &failures)) {
            return status;
        }
    }
    return STATUS_OK;
}

void link_cancel(struct link *link, enum lane lane)
{
    channel_cancel(link->channels[lane], true);
    pthread_mutex_lock(&link->mutex);
    pthread_cond_broadcast(&link->changed);
    pthread_mutex_unlock(&link->mutex);
}

void link_resume(struct link *link, enum lane lane)
{
    channel_cancel(link->channels[lane], false);
}
