/* A tile has one row of neighbouring values for each update. A sorting network orders all of its
 * columns at once, without a branch, while it stays in the processor's first cache. */
#include "policy/ranking.h"

#include <assert.h>
#include <string.h>

#include "policy/cohort.h"
#include "tensor/kernels.h"

enum {
    ROW_BYTES = 256,
    ROW_FLOATS = ROW_BYTES / sizeof(float),
    ROW_DOUBLES = ROW_BYTES / sizeof(double),
};

union row {
    float floats[ROW_FLOATS];
    double doubles[ROW_DOUBLES];
};

static_assert(COHORT_ROOM_EACH_BYTES >= 3 * ROW_BYTES, "two tiles and their values must fit");

#define INLINE static inline __attribute__((always_inline))

/* No value is NaN. Of two zeros both may end with one sign, which the sums drop anyway. */
INLINE void order_rows(union row *restrict low, union row *restrict high, bool wide)
{
    if (wide) {
#pragma GCC unroll 8
        for (size_t i = 0; i < ROW_DOUBLES; i++) {
            double a = low->doubles[i];
            double b = high->doubles[i];
            low->doubles[i] = a < b ? a : b;
            high->doubles[i] = a > b ? a : b;
        }
        return;
    }
#pragma GCC unroll 8
    for (size_t i = 0; i < ROW_FLOATS; i++) {
        float a = low->floats[i];
        float b = high->floats[i];
        low->floats[i] = a < b ? a : b;
        high->floats[i] = a > b ? a : b;
    }
}

/* Batcher's merge exchange, which takes any number of rows. */
INLINE void run_network(union row *tile, size_t count, bool wide)
{
    size_t top = 1;
    while (2 * top < count) {
        top *= 2;
    }
    for (size_t p = top; p > 0; p /= 2) {
        for (size_t q = top, first = 0, gap = p; gap > 0; gap = q - p, q /= 2, first = p) {
            for (size_t run = first; run + gap < count; run += 2 * p) {
                for (size_t i = run; i < run + p && i + gap < count; i++) {
                    order_rows(&tile[i], &tile[i + gap], wide);
                }
            }
        }
    }
}

#if defined(__x86_64__)
__attribute__((target("avx2"))) static void sort_avx2(union row *tile, size_t count, bool wide)
{
    run_network(tile, count, wide);
}
#endif

static void sort_tile(union row *tile, size_t count, bool wide)
{
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx2")) {
        sort_avx2(tile, count, wide);
        return;
    }
#endif
    run_network(tile, count, wide);
}

struct ranking {
    const struct reduction *reduction;
    const struct float_kernels *kernels;
    enum dtype dtype;
    bool weighted;
    bool wide; /* The tiles hold doubles. */
    size_t dropped;
    union row *tile;
    union row *unsorted;
    char *values; /* As the updates have them, each `stride` bytes after the one before. */
    size_t stride;
};

static void fill_tile(const struct ranking *ranking, size_t offset, size_t columns)
{
    for (size_t site = 0; site < ranking->reduction->count; site++) {
        union row *row = &ranking->tile[site];
        const char *values = ranking->values + site * ranking->stride + offset;
        if (!ranking->wide && columns == ROW_FLOATS) {
            memcpy(row, values, sizeof *row);
            continue;
        }
        memset(row, 0, sizeof *row);
        if (ranking->wide) {
            ranking->kernels->accumulate(ranking->dtype, row->doubles, values, 1, columns);
        } else {
            memcpy(row, values, columns * sizeof(float));
        }
    }
}

static void average_middle(const struct ranking *ranking, size_t columns, double scale, char *out)
{
    size_t end = ranking->reduction->count - ranking->dropped;
    double sums[ROW_FLOATS] = {0};
    for (size_t rank = ranking->dropped; rank < end; rank++) {
        ranking->kernels->accumulate(ranking->wide ? DTYPE_F64 : DTYPE_F32, sums,
                                     &ranking->tile[rank], scale, columns);
    }
    ranking->kernels->finish(ranking->dtype, out, sums, (double)(end - ranking->dropped) * scale,
                             columns);
}

static uint64_t weight_up_to(const struct ranking *ranking, size_t column, double value)
{
    uint64_t weight = 0;
    for (size_t site = 0; site < ranking->reduction->count; site++) {
        bool counts = ranking->unsorted[site].doubles[column] <= value;
        weight += counts * ranking->reduction->terms[site].weight;
    }
    return weight;
}

static double weighted_median(const struct ranking *ranking, size_t column)
{
    uint64_t total = ranking->reduction->total;
    size_t low = 0;
    for (size_t high = ranking->reduction->count - 1; low < high;) {
        size_t middle = (low + high) / 2;
        uint64_t weight = weight_up_to(ranking, column, ranking->tile[middle].doubles[column]);
        if (weight >= total - weight) {
            high = middle;
        } else {
            low = middle + 1;
        }
    }
    double value = ranking->tile[low].doubles[column];
    uint64_t weight = weight_up_to(ranking, column, value);
    if (weight != total - weight) {
        return value;
    }
    while (ranking->tile[low].doubles[column] == value) {
        low++; /* The other half of the weight lies above. */
    }
    return value / 2 + ranking->tile[low].doubles[column] / 2;
}

static void reduce_tile(const struct ranking *ranking, size_t offset, size_t columns, char *out)
{
    size_t count = ranking->reduction->count;
    fill_tile(ranking, offset, columns);
    if (ranking->weighted) {
        double medians[ROW_DOUBLES];
        memcpy(ranking->unsorted, ranking->tile, count * ROW_BYTES);
        sort_tile(ranking->tile, count, true);
        for (size_t column = 0; column < columns; column++) {
            medians[column] = weighted_median(ranking, column);
        }
        ranking->kernels->finish(ranking->dtype, out, medians, 1, columns);
        return;
    }
    sort_tile(ranking->tile, count, ranking->wide);
    average_middle(ranking, columns, 1, out);
    /* A sum of finite F64 values can overflow, although their mean cannot. Only that column may
     * take the scaled sum, or its neighbours' bytes would depend on where the tile begins. */
    if (ranking->dtype == DTYPE_F64 && !ranking->kernels->all_finite(DTYPE_F64, out, columns)) {
        double scaled[ROW_DOUBLES];
        average_middle(ranking, columns, 0x1p-32, (char *)scaled);
        for (size_t i = 0; i < columns; i++, out += sizeof(double)) {
            if (!ranking->kernels->all_finite(DTYPE_F64, out, 1)) {
                memcpy(out, &scaled[i], sizeof(double));
            }
        }
    }
}

static enum status read_values(const struct ranking *ranking, const struct block *part,
                               struct error *err)
{
    for (size_t site = 0; site < ranking->reduction->count; site++) {
        char *place = ranking->values + site * ranking->stride;
        const void *values;
        TRY(update_view(ranking->reduction->terms[site].update, part, place, &values, err));
        if (values != place) {
            memcpy(place, values, part->bytes);
        }
    }
    return STATUS_OK;
}

static enum status reduce_ranked(struct ranking ranking, const struct block *block, char *out,
                                 struct error *err)
{
    const struct cohort *cohort = ranking.reduction->cohort;
    size_t count = ranking.reduction->count;
    size_t width = dtype_width(block->dtype);
    ranking.kernels = float_kernels_fastest();
    ranking.dtype = block->dtype;
    ranking.wide = ranking.weighted || block->dtype != DTYPE_F32;
    ranking.tile = cohort->room;
    ranking.unsorted = ranking.tile + count;
    ranking.values = (char *)(ranking.unsorted + count);
    /* An odd number of rows, so that the updates do not compete for the same lines of the cache. */
    ranking.stride = ((cohort->room_bytes / count / ROW_BYTES - 3) | 1) * ROW_BYTES;
    size_t tile_bytes = (ranking.wide ? ROW_DOUBLES : ROW_FLOATS) * width;
    for (size_t done = 0; done < block->bytes; done += ranking.stride) {
        size_t bytes = block->bytes - done < ranking.stride ? block->bytes - done : ranking.stride;
        TRY(read_values(&ranking,
                        &(struct block){block->dtype, block->offset + done, bytes / width, bytes},
                        err));
        for (size_t at = 0; at < bytes; at += tile_bytes) {
            size_t columns = (bytes - at < tile_bytes ? bytes - at : tile_bytes) / width;
            reduce_tile(&ranking, at, columns, out + done + at);
        }
    }
    return STATUS_OK;
}

enum status reduce_middle(const struct reduction *reduction, size_t dropped,
                          const struct block *block, void *out, struct error *err)
{
    assert(2 * dropped < reduction->count);
    return reduce_ranked((struct ranking){.reduction = reduction, .dropped = dropped}, block, out,
                         err);
}

enum status reduce_weighted_median(const struct reduction *reduction, const struct block *block,
                                   void *out, struct error *err)
{
    return reduce_ranked((struct ranking){.reduction = reduction, .weighted = true}, block, out,
                         err);
}
