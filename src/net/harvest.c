#include "net/harvest.h"

#include <stdlib.h>
#include <string.h>

#include "base/bounds.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/thread.h"
#include "net/call.h"
#include "net/spans.h"

/* A range waits in memory until its seal is checked. Two sources may bring the same one, and the
 * second must not write unchecked bytes over those that count. */
#define LARGEST_RANGE_BYTES (4 * MIB)
#define SMALLEST_SHARE_BYTES (64 * KIB)

/* A range is overdue once it has been out for this long, and for twice the time that the idle
 * source would need for it. */
#define OVERDUE_MS 200
#define LOOK_MS 50

/* While the blob is read again, it is checked after each of so many ranges that differ. */
#define EARLY_CHECKS 4

/* One thread, and the source that it is working with. */
struct hand {
    struct harvest *harvest;
    pthread_t thread;

    /* Under the lock. */
    struct link *link;
    struct channel *channel;
    struct byte_span claim;
    int64_t claimed_ms;

    /* Its own. */
    struct pace pace;
    char *memory;
    uint64_t given_bytes;
    int64_t busy_ms;
    unsigned differences;
};

struct harvest {
    struct blob *blob; /* Owns the place from the start, but is shown only once it is whole. */
    char *memory;
    int fd;
    uint64_t size;

    pthread_mutex_t mutex;
    pthread_cond_t changed;
    struct spans held;
    bool whole;
    bool cancelled;
    /* Good ranges have made a wrong whole, so some source's own copy is damaged. Nothing tells
     * which. So one source at a time, the witness, gives all of it again, until it matches or that
     * source has proved damaged. */
    bool doubted;
    struct hand *witness;
    uint64_t witnessed;

    /* Of the call in progress. */
    struct link *const *sources;
    size_t source_count;
    size_t next_source;
    bool over;
    enum status failure;
    struct error why;
    struct hand hands[LIMIT_SOURCES];
};

enum status harvest_create(const struct blob_parts *place, struct harvest **out, struct error *err)
{
    struct blob *blob;
    TRY(blob_create(place, &blob, err));
    struct harvest *harvest = place->ref.size > 0 ? calloc(1, sizeof *harvest) : NULL;
    if (harvest == NULL) {
        blob_release(blob);
        return place->ref.size > 0 ? FAIL_MEMORY(err)
                                   : FAIL(err, STATUS_INVALID, "a blob cannot be empty");
    }
    harvest->blob = blob;
    harvest->memory = (char *)place->memory;
    harvest->fd = place->fd;
    harvest->size = place->ref.size;
    pthread_mutex_init(&harvest->mutex, NULL);
    pthread_cond_init(&harvest->changed, NULL);
    *out = harvest;
    return STATUS_OK;
}

void harvest_destroy(struct harvest *harvest)
{
    if (harvest != NULL) {
        pthread_cond_destroy(&harvest->changed);
        pthread_mutex_destroy(&harvest->mutex);
        blob_release(harvest->blob);
        free(harvest->held.items);
        free(harvest);
    }
}

static uint64_t span_size(struct byte_span span)
{
    return span.end - span.start;
}

/* From here to hand_main, each needs the lock. */

/* Ends the call, and with it every transfer. The first reason stands. */
static void harvest_end(struct harvest *harvest, enum status status, const struct error *why)
{
    if (harvest->over) {
        return;
    }
    harvest->over = true;
    harvest->failure = status;
    if (status != STATUS_OK) {
        harvest->why = *why;
    }
    for (struct hand *hand = harvest->hands; hand < harvest->hands + LIMIT_SOURCES; hand++) {
        if (hand->channel != NULL) {
            channel_cancel(hand->channel, true);
            link_stir(hand->link);
        }
    }
    pthread_cond_broadcast(&harvest->changed);
}

static void harvest_end_cancelled(struct harvest *harvest)
{
    struct error why;
    error_format(&why, "fetching %s was cancelled", blob_name(harvest->blob));
    harvest_end(harvest, STATUS_CANCELLED, &why);
}

/* The first stretch of `within` that is missing, and that nobody has asked for since `since_ms`. */
static struct byte_span stretch_find(const struct harvest *harvest, struct byte_span within,
                                     int64_t since_ms)
{
    for (;;) {
        struct byte_span gap = spans_gap(&harvest->held, within);
        uint64_t start = gap.start;
        for (size_t i = 0; i < LIMIT_SOURCES; i++) {
            struct byte_span claim = harvest->hands[i].claim;
            if (harvest->hands[i].claimed_ms < since_ms || claim.end <= gap.start) {
                continue;
            }
            if (claim.start > gap.start) {
                gap.end = min_u64(gap.end, claim.start);
            } else if (claim.end > start) {
                start = claim.end;
            }
        }
        if (span_size(gap) == 0 || start == gap.start) {
            return gap;
        }
        within.start = start;
    }
}

/* Shares shrink towards the end, so that the sources finish together. */
static uint64_t fair_share(const struct harvest *harvest)
{
    uint64_t hands = 0;
    uint64_t taken = harvest->held.bytes;
    for (size_t i = 0; i < LIMIT_SOURCES; i++) {
        hands += harvest->hands[i].link != NULL;
        taken += span_size(harvest->hands[i].claim);
    }
    if (hands <= 1 && harvest->next_source == harvest->source_count) {
        return harvest->size;
    }
    uint64_t share = (harvest->size - min_u64(taken, harvest->size)) / (hands + 1);
    return share > SMALLEST_SHARE_BYTES ? share - share % (4 * KIB) : SMALLEST_SHARE_BYTES;
}

static struct byte_span stretch_overdue(const struct hand *hand, int64_t now_ms)
{
    const struct harvest *harvest = hand->harvest;
    double ms_per_byte = (double)hand->busy_ms / (double)(hand->given_bytes + 1);
    for (size_t i = 0; i < LIMIT_SOURCES; i++) {
        struct byte_span claim = harvest->hands[i].claim;
        int64_t due_ms = (int64_t)(2 * ms_per_byte * (double)span_size(claim));
        struct byte_span stretch =
            stretch_find(harvest, claim, now_ms - (due_ms > OVERDUE_MS ? due_ms : OVERDUE_MS));
        if (span_size(stretch) > 0) {
            return stretch;
        }
    }
    return (struct byte_span){0, 0};
}

/* Empty if there is nothing for this hand just now. */
static struct byte_span claim_choose(struct hand *hand, int64_t now_ms)
{
    struct harvest *harvest = hand->harvest;
    uint64_t most = min_u64(hand->pace.range_bytes, LARGEST_RANGE_BYTES);
    struct byte_span span = {0, 0};
    if (harvest->doubted) {
        if (harvest->witness == NULL) {
            harvest->witness = hand;
            harvest->witnessed = 0;
        }
        if (harvest->witness == hand) {
            span = (struct byte_span){harvest->witnessed, harvest->size};
        }
    } else {
        span = stretch_find(harvest, (struct byte_span){0, harvest->size}, INT64_MIN);
        if (span_size(span) > 0) {
            most = min_u64(most, fair_share(harvest));
        } else {
            span = stretch_overdue(hand, now_ms);
        }
    }
    span.end = span.start + min_u64(span_size(span), most);
    return span;
}

static enum status place_write(const struct harvest *harvest, struct byte_span span,
                               const char *bytes, struct error *err)
{
    if (harvest->memory != NULL) {
        memcpy(harvest->memory + span.start, bytes, span_size(span));
        return STATUS_OK;
    }
    return file_write_at(harvest->fd, blob_name(harvest->blob), span.start, bytes, span_size(span),
                         err);
}

/* Whether what the place holds there has this digest. It lets go of the lock meanwhile, which is
 * safe since only a witness writes once every byte is held. */
static enum status place_check(struct harvest *harvest, struct byte_span span,
                               const struct digest *expected, bool *out_equal, struct error *err)
{
    struct hasher *hasher = hasher_create();
    if (hasher == NULL) {
        return FAIL_MEMORY(err);
    }
    struct sink sink = hasher_sink(hasher);
    pthread_mutex_unlock(&harvest->mutex);
    enum status status = blob_copy(harvest->blob, span.start, span_size(span), &sink, err);
    pthread_mutex_lock(&harvest->mutex);
    struct digest digest = hasher_digest(hasher);
    hasher_destroy(hasher);
    *out_equal = status == STATUS_OK && digest_equal(&digest, expected);
    return status;
}

static enum status whole_check(struct harvest *harvest, struct error *err)
{
    bool equal = false;
    enum status status = place_check(harvest, (struct byte_span){0, harvest->size},
                                     &blob_ref(harvest->blob)->digest, &equal, err);
    harvest->whole = equal;
    harvest->doubted = !equal;
    if (equal) {
        harvest_end(harvest, STATUS_OK, NULL);
    }
    return status;
}

static enum status range_keep(struct hand *hand, struct byte_span range, struct error *err)
{
    struct harvest *harvest = hand->harvest;
    bool added = false;
    for (struct byte_span gap; span_size(gap = spans_gap(&harvest->held, range)) > 0;
         added = true) {
        TRY(place_write(harvest, gap, hand->memory + (gap.start - range.start), err));
        if (!spans_add(&harvest->held, gap)) {
            return FAIL_MEMORY(err);
        }
    }
    return added && harvest->held.bytes == harvest->size ? whole_check(harvest, err) : STATUS_OK;
}

static enum status range_compare(struct hand *hand, struct byte_span range, struct error *err)
{
    struct harvest *harvest = hand->harvest;
    struct digest digest = digest_of(hand->memory, span_size(range));
    bool equal = false;
    TRY(place_check(harvest, range, &digest, &equal, err));
    if (!equal) {
        TRY(place_write(harvest, range, hand->memory, err));
    }
    harvest->witnessed = range.end;
    bool promising = !equal && hand->differences++ < EARLY_CHECKS;
    return promising || range.end == harvest->size ? whole_check(harvest, err) : STATUS_OK;
}

/* Waits until there is something to ask for. False once the call is over. */
static bool claim_take(struct hand *hand)
{
    struct harvest *harvest = hand->harvest;
    while (!harvest->over) {
        int64_t now_ms = clock_now_ms();
        hand->claim = claim_choose(hand, now_ms);
        if (span_size(hand->claim) > 0) {
            hand->claimed_ms = now_ms;
            return true;
        }
        thread_wait_ms(&harvest->changed, &harvest->mutex, LOOK_MS);
    }
    return false;
}

/* Takes ranges from the hand's source until the call is over, or that source fails. */
static enum status source_drain(struct hand *hand, struct error *err)
{
    struct harvest *harvest = hand->harvest;
    unsigned failures = 0;
    while (claim_take(hand)) {
        struct byte_span range = hand->claim;
        struct call call = {.lane = LANE_HARVEST,
                            .channel = hand->channel,
                            .patience = {TIME_NEVER, LIMIT_STALL_MS},
                            .copy = &blob_ref(harvest->blob)->digest,
                            .memory = hand->memory,
                            .offset = range.start,
                            .size = span_size(range)};
        pthread_mutex_unlock(&harvest->mutex);
        enum status status = call_make(hand->link, &call, err);
        free(call.answer.body);
        pthread_mutex_lock(&harvest->mutex);
        hand->claim = (struct byte_span){0, 0};
        if (status != STATUS_OK || !call.intact) {
            TRY(call_reconsider(hand->link, &call, status, &hand->pace, &failures, err));
            continue;
        }
        failures = 0;
        hand->given_bytes += call.size;
        hand->busy_ms += call.took_ms;
        pace_arrived(&hand->pace, call.size, call.took_ms);
        bool witness = harvest->witness == hand;
        status = witness ? range_compare(hand, range, err) : range_keep(hand, range, err);
        if (status != STATUS_OK) {
            harvest_end(harvest, status, err);
        } else if (witness && harvest->doubted && range.end == harvest->size) {
            return FAIL(err, STATUS_DAMAGED,
                        "%s does not match its digest; the copy at %s is damaged",
                        blob_name(harvest->blob), hand->link->to.address);
        }
    }
    return STATUS_OK;
}

static void *hand_main(void *argument)
{
    struct hand *hand = argument;
    struct harvest *harvest = hand->harvest;
    char *memory = malloc(min_u64(harvest->size, LARGEST_RANGE_BYTES));
    pthread_mutex_lock(&harvest->mutex);
    while (!harvest->over && harvest->next_source < harvest->source_count) {
        struct error err;
        hand->link = harvest->sources[harvest->next_source++];
        hand->pace = pace_start();
        hand->memory = memory;
        hand->given_bytes = 0;
        hand->busy_ms = 0;
        hand->differences = 0;
        enum status status = memory != NULL
                                 ? channel_create(&hand->link->to, true, &hand->channel, &err)
                                 : FAIL_MEMORY(&err);
        if (status == STATUS_OK) {
            status = source_drain(hand, &err);
        }
        if (status != STATUS_OK && !harvest->over) {
            harvest->failure = status;
            harvest->why = err;
        }
        if (harvest->witness == hand) {
            harvest->witness = NULL;
        }
        channel_destroy(hand->channel);
        hand->channel = NULL;
        hand->link = NULL;
        pthread_cond_broadcast(&harvest->changed);
    }
    pthread_mutex_unlock(&harvest->mutex);
    free(memory);
    return NULL;
}

enum status harvest_run(struct harvest *harvest, struct link *const *sources, size_t count,
                        struct blob **out, struct error *err)
{
    pthread_mutex_lock(&harvest->mutex);
    harvest->sources = sources;
    harvest->source_count = count;
    harvest->next_source = 0;
    harvest->over = harvest->whole;
    harvest->failure = FAIL(&harvest->why, STATUS_NOT_FOUND, "no peer is known to hold %s",
                            blob_name(harvest->blob));
    if (harvest->cancelled) {
        harvest_end_cancelled(harvest);
    }
    size_t started = 0;
    while (!harvest->over && started < count && started < LIMIT_SOURCES) {
        struct hand *hand = &harvest->hands[started];
        hand->harvest = harvest;
        enum status status = thread_start(&hand->thread, hand_main, hand, err);
        if (status != STATUS_OK) {
            harvest_end(harvest, status, err);
        }
        started += status == STATUS_OK;
    }
    pthread_mutex_unlock(&harvest->mutex);
    for (size_t i = 0; i < started; i++) {
        pthread_join(harvest->hands[i].thread, NULL);
    }
    pthread_mutex_lock(&harvest->mutex);
    harvest->over = true;
    enum status status = harvest->whole ? STATUS_OK : harvest->failure;
    if (status == STATUS_OK) {
        *out = blob_retain(harvest->blob);
    } else {
        *err = harvest->why;
    }
    pthread_mutex_unlock(&harvest->mutex);
    return status;
}

void harvest_cancel(struct harvest *harvest)
{
    pthread_mutex_lock(&harvest->mutex);
    harvest->cancelled = true;
    harvest_end_cancelled(harvest);
    pthread_mutex_unlock(&harvest->mutex);
}

void harvest_resume(struct harvest *harvest)
{
    pthread_mutex_lock(&harvest->mutex);
    harvest->cancelled = false;
    pthread_mutex_unlock(&harvest->mutex);
}

uint64_t harvest_verified_bytes(struct harvest *harvest)
{
    pthread_mutex_lock(&harvest->mutex);
    uint64_t bytes = harvest->held.bytes;
    pthread_mutex_unlock(&harvest->mutex);
    return bytes;
}
