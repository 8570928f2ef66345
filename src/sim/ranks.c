#include "sim/ranks.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/json_text.h"
#include "base/thread.h"
#include "node/parcel.h"

enum { TAG_PULSE, TAG_MUSTER, TAG_FIRST_WORKER };
enum { LOOK_EVERY_MS = 50, BEAT_EVERY_MS = 1000, HEAD_START_MS = 3000 };
enum { SIZES_COMPARED = 10000, HOST_SIZE = 64 };

struct beat {
    uint32_t last;
    char host[HOST_SIZE];
};

struct partner {
    int64_t heard_ms;
    struct beat beat; /* Its latest. */
};

struct ranks {
    struct mpi *mpi;
    const struct job *job;
    struct digest job_digest;
    bool scripted;
    bool mustered;
    pthread_t thread;
    atomic_bool closing;
    /* Rank 0 listens to all others, and they to it. */
    uint32_t first;
    uint32_t end;
    struct partner partners[];
};

struct report {
    char version[24];
    struct digest job;
    struct digest data;
    uint32_t scripted;
    uint32_t workers;
    uint32_t status;
    struct error why;
};

static void listen_to(struct ranks *ranks, uint32_t rank, int64_t now_ms)
{
    struct partner *partner = &ranks->partners[rank];
    struct route route = {ranks->mpi, rank, .tag = TAG_PULSE};
    struct error err;
    while (!partner->beat.last && mpi_await(&route, 0, 0) &&
           mpi_receive(&route, &partner->beat, sizeof partner->beat, &err) == STATUS_OK) {
        partner->heard_ms = now_ms;
    }
    /* Rank 0 goes first, so that it has recorded the cause before the launcher kills it. */
    int64_t allowed_ms = LIMIT_RANK_SILENCE_MS + (rank == 0 ? HEAD_START_MS : 0);
    if (!partner->beat.last && now_ms - partner->heard_ms >= allowed_ms) {
        char time[DURATION_TEXT_SIZE];
        error_format(&err, "rank %u%s%.*s is lost: it has been silent for %s", rank,
                     partner->beat.host[0] != '\0' ? " on " : "", HOST_SIZE, partner->beat.host,
                     duration_format(allowed_ms, time));
        mpi_break_off(ranks->mpi, err.message);
    }
}

/* Ends once it has sent its last beat, and heard every partner's. */
static void *pulse_main(void *context)
{
    struct ranks *ranks = context;
    struct awake_clock clock = {0};
    struct beat beat = {0};
    struct error ignored;
    int64_t beat_ms = awake_clock_read(&clock);
    (void)gethostname(beat.host, sizeof beat.host - 1);
    for (uint32_t rank = ranks->first; rank < ranks->end; rank++) {
        ranks->partners[rank].heard_ms = beat_ms;
    }
    while (mpi_check(ranks->mpi, &ignored) == STATUS_OK) {
        int64_t now_ms = awake_clock_read(&clock);
        bool due = !beat.last && (ranks->closing || now_ms >= beat_ms);
        if (due) {
            beat_ms = now_ms + BEAT_EVERY_MS;
            beat.last = ranks->closing;
        }
        bool over = beat.last;
        for (uint32_t rank = ranks->first; rank < ranks->end; rank++) {
            if (due) {
                (void)mpi_send(&(struct route){ranks->mpi, rank, .tag = TAG_PULSE}, &beat,
                               sizeof beat, &ignored);
            }
            listen_to(ranks, rank, now_ms);
            over = over && ranks->partners[rank].beat.last;
        }
        if (over) {
            break;
        }
        clock_sleep_ms(LOOK_EVERY_MS);
    }
    return NULL;
}

static enum status set_up(struct ranks *ranks, struct error *err)
{
    char *text = json_print(ranks->job->canonical, JSON_COMPACT | JSON_SORT_KEYS);
    if (text == NULL) {
        return FAIL_MEMORY(err);
    }
    ranks->job_digest = digest_of(text, strlen(text));
    free(text);
    ranks->first = mpi_rank(ranks->mpi) == 0 ? 1 : 0;
    ranks->end = mpi_rank(ranks->mpi) == 0 ? mpi_size(ranks->mpi) : 1;
    return thread_start(&ranks->thread, pulse_main, ranks, err);
}

enum status ranks_open(const struct job *job, bool scripted, struct ranks **out, struct error *err)
{
    struct mpi *mpi;
    *out = NULL;
    TRY(mpi_open(&mpi, err));
    if (mpi == NULL) {
        return STATUS_OK;
    }
    struct ranks *ranks = calloc(1, sizeof *ranks + mpi_size(mpi) * sizeof *ranks->partners);
    enum status status = ranks != NULL ? STATUS_OK : FAIL_MEMORY(err);
    if (ranks != NULL) {
        ranks->mpi = mpi;
        ranks->job = job;
        ranks->scripted = scripted;
        status = set_up(ranks, err);
    }
    if (status != STATUS_OK) {
        mpi_break_off(mpi, err->message);
        mpi_close(mpi);
        free(ranks);
        return status;
    }
    *out = ranks;
    return STATUS_OK;
}

void ranks_close(struct ranks *ranks)
{
    struct error ignored;
    if (ranks == NULL) {
        return;
    }
    if (mpi_rank(ranks->mpi) == 0 && !ranks->mustered) {
        (void)ranks_muster(ranks, NULL, &ignored);
    }
    ranks->closing = true;
    pthread_join(ranks->thread, NULL);
    mpi_close(ranks->mpi);
    free(ranks);
}

struct mpi *ranks_mpi(const struct ranks *ranks)
{
    return ranks->mpi;
}

struct route ranks_route(const struct ranks *ranks, uint32_t rank, uint32_t worker)
{
    return (struct route){ranks->mpi, rank, .tag = TAG_FIRST_WORKER + worker};
}

static void mix(struct digest *digest, const void *bytes, size_t size)
{
    if (bytes != NULL) {
        struct digest both[] = {*digest, digest_of(bytes, size)};
        *digest = digest_of(both, sizeof both);
    }
}

static void mix_dataset(struct digest *digest, const struct dataset *data)
{
    if (data != NULL) {
        mix(digest, data->values, data->count * data->width * sizeof *data->values);
        mix(digest, data->pixels, data->count * data->width);
        mix(digest, data->labels, data->count * sizeof *data->labels);
        mix(digest, data->targets, data->count * data->target_width * sizeof *data->targets);
    }
}

static struct report describe(const struct ranks *ranks, const struct offer *offer)
{
    struct report report = {ROUNDEL_VERSION, ranks->job_digest, .scripted = ranks->scripted,
                            .workers = offer->workers};
    if (offer->pool != NULL && !ranks->scripted) {
        mix_dataset(&report.data, site_pool_whole(offer->pool)->train);
        mix_dataset(&report.data, site_pool_whole(offer->pool)->test);
        for (uint32_t i = 0; i < ranks->job->rules.sites && i < SIZES_COMPARED; i++) {
            size_t size = site_pool_size(offer->pool, i);
            mix(&report.data, &size, sizeof size);
        }
    }
    return report;
}

static enum status compare(const struct report *own, const struct report *other, uint32_t rank,
                           struct error *err)
{
    const char *difference = NULL;
    if (memcmp(own->version, other->version, sizeof own->version) != 0) {
        difference = "another release of Roundel";
    } else if (other->status != STATUS_OK) {
        return FAIL(err, (enum status)other->status, "rank %u: %.1000s", rank, other->why.message);
    } else if (!digest_equal(&own->job, &other->job)) {
        difference = "another job";
    } else if (own->scripted != other->scripted || own->workers != other->workers) {
        difference = "other arguments";
    } else if (!digest_equal(&own->data, &other->data)) {
        difference = "other data";
    }
    return difference == NULL
               ? STATUS_OK
               : FAIL(err, STATUS_INVALID,
                      "rank %u has %s than rank 0; give every rank the same command and files, or "
                      "start separate simulations one by one",
                      rank, difference);
}

/* `own` is NULL to send them home. */
enum status ranks_muster(struct ranks *ranks, const struct offer *own, struct error *err)
{
    struct report ours = describe(ranks, own != NULL ? own : &(struct offer){0});
    enum status status = STATUS_OK;
    ranks->mustered = true;
    for (uint32_t rank = ranks->first; rank < ranks->end; rank++) {
        struct report theirs;
        TRY(mpi_receive(&(struct route){ranks->mpi, rank, .tag = TAG_MUSTER}, &theirs,
                        sizeof theirs, err));
        status = status == STATUS_OK ? compare(&ours, &theirs, rank, err) : status;
    }
    uint32_t begin = own != NULL && status == STATUS_OK;
    for (uint32_t rank = ranks->first; rank < ranks->end; rank++) {
        TRY(mpi_send(&(struct route){ranks->mpi, rank, .tag = TAG_MUSTER}, &begin, sizeof begin,
                     err));
    }
    return status;
}

enum status ranks_report(struct ranks *ranks, const struct offer *offer, enum status readiness,
                         bool *out_begin, struct error *err)
{
    struct route route = {ranks->mpi, 0, .tag = TAG_MUSTER};
    struct report report = describe(ranks, offer);
    uint32_t begin = false;
    report.status = readiness;
    text_copy(report.why.message, sizeof report.why.message,
              readiness != STATUS_OK ? err->message : "");
    TRY(mpi_send(&route, &report, sizeof report, err));
    TRY(mpi_receive(&route, &begin, sizeof begin, err));
    *out_begin = begin != 0;
    return STATUS_OK;
}
