#include "node/global_reduce.h"

#include "base/blob_cache.h"
#include "base/ordered.h"
#include "base/thread.h"

/* A piece stays in a processor's cache from the sum to the write. Less work than the least is done
 * before a second thread would be of use. */
#define PIECE_BYTES (512 * KIB)
#define LEAST_SHARED_BYTES (16 * MIB)

/* In pieces. It is more than are ever under way at once. */
enum { EVICTION_STRIDE = 16 };

struct sharing {
    const struct aggregation *round;
    uint32_t pieces;
    bool evicts;
};

/* NULL for a relay's sum. An update's values lie about where the weights' do. */
static const struct blob *blob_of(const struct weighted_update *update)
{
    const struct blob *blob = NULL;
    if (update->update != NULL) {
        (void)update_contents(update->update, &blob);
    }
    return blob;
}

/* The kernel evicts the oldest pages first. So if the updates do not fit its cache, reading their
 * beginnings back would evict their ends just before those are needed, and all would come from the
 * disk. Evicting what has been read prevents that. If they fit, the next round wants the pages. */
static bool outgrows_cache(const struct aggregation *round)
{
    for (size_t i = 0; i < round->count; i++) {
        const struct blob *blob = blob_of(&round->updates[i]);
        if (blob != NULL && blob_is_evicted(blob, blob_ref(blob)->size / 64)) {
            return true;
        }
    }
    return false;
}

/* The ranges overlap, because the kernel keeps a large page that either end cuts. */
static void evict_behind(const struct sharing *sharing, uint32_t piece)
{
    const struct aggregation *round = sharing->round;
    uint32_t end = piece - EVICTION_STRIDE;
    uint32_t begin = end > 2 * EVICTION_STRIDE ? end - 2 * EVICTION_STRIDE : 0;
    struct span span = span_of_share(round->layout, begin, end, sharing->pieces);
    for (size_t i = 0; i < round->count; i++) {
        const struct blob *blob = blob_of(&round->updates[i]);
        if (blob != NULL) {
            blob_evict(blob, span.begin, span.end - span.begin);
        }
    }
}

static enum status reduce_piece(void *context, size_t index, const struct sink *sink,
                                struct error *err)
{
    const struct sharing *sharing = context;
    uint32_t piece = (uint32_t)index;
    if (sharing->evicts && piece > EVICTION_STRIDE && piece % EVICTION_STRIDE == 0) {
        evict_behind(sharing, piece);
    }
    struct span span = span_of_share(sharing->round->layout, piece, piece + 1, sharing->pieces);
    return method_reduce(sharing->round, span, sink, err);
}

enum status global_reduce(const struct aggregation *round, const struct sink *sink,
                          struct error *err)
{
    struct span all = span_whole(round->layout);
    uint64_t bytes = all.end - all.begin;
    /* Each piece may read the header again, so it is much larger than that. */
    uint64_t piece_bytes = 4 * all.begin > PIECE_BYTES ? 4 * all.begin : PIECE_BYTES;
    uint32_t pieces = (uint32_t)((bytes + piece_bytes - 1) / piece_bytes);
    if (pieces < 2 || bytes < LEAST_SHARED_BYTES / round->count ||
        round->method->strategy->weigh != NULL) {
        return method_reduce(round, all, sink, err);
    }
    struct sharing sharing = {round, pieces, pieces > 2 * EVICTION_STRIDE && outgrows_cache(round)};
    return ordered_write(&(struct ordered_source){pieces, reduce_piece, &sharing},
                         thread_processors(), sink, err);
}
