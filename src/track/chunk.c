#include "track/chunk.h"

#include <math.h>
#include <string.h>

double point_position(const struct point *point, enum axis axis)
{
    if (axis == AXIS_STEP) {
        return (double)point->step;
    }
    return axis == AXIS_WALL ? point->time_s : point->simulated_s;
}

/* Weights, where a sum could overflow; and rounding must not carry the mean past the values. */
static void blend(struct bucket *bucket, double mean, uint64_t added, uint64_t before)
{
    double weight = (double)added / (double)(before + added);
    mean = before > 0 ? bucket->mean * (1 - weight) + mean * weight : mean;
    mean = mean < bucket->lowest.value ? bucket->lowest.value : mean;
    bucket->mean = mean > bucket->highest.value ? bucket->highest.value : mean;
}

void bucket_add(struct bucket *bucket, const struct point *point)
{
    uint64_t finite = bucket->count - bucket->non_finite;
    if (bucket->count++ == 0) {
        bucket->first = *point;
        bucket->mean = NAN;
    }
    bucket->last = *point;
    if (!isfinite(point->value)) {
        if (bucket->non_finite++ == 0) {
            bucket->odd = *point;
        }
        return;
    }
    if (finite == 0 || point->value < bucket->lowest.value) {
        bucket->lowest = *point;
    }
    if (finite == 0 || point->value > bucket->highest.value) {
        bucket->highest = *point;
    }
    blend(bucket, point->value, 1, finite);
}

void bucket_merge(struct bucket *bucket, const struct bucket *later)
{
    if (bucket->count == 0) {
        *bucket = *later;
        return;
    }
    uint64_t finite = bucket->count - bucket->non_finite;
    if (later->count > later->non_finite) {
        if (finite == 0 || later->lowest.value < bucket->lowest.value) {
            bucket->lowest = later->lowest;
        }
        if (finite == 0 || later->highest.value > bucket->highest.value) {
            bucket->highest = later->highest;
        }
        blend(bucket, later->mean, later->count - later->non_finite, finite);
    }
    if (bucket->non_finite == 0) {
        bucket->odd = later->odd;
    }
    bucket->last = later->last;
    bucket->count += later->count;
    bucket->non_finite += later->non_finite;
}

void extent_merge(struct extent *extent, const struct extent *other)
{
    if (other->placed > 0) {
        extent->low = extent->placed == 0 || other->low < extent->low ? other->low : extent->low;
        extent->high =
            extent->placed == 0 || other->high > extent->high ? other->high : extent->high;
        extent->placed += other->placed;
    }
}

void summary_add(struct summary *summary, const struct point *point)
{
    bucket_add(&summary->all, point);
    for (enum axis axis = 0; axis < AXIS_COUNT; axis++) {
        double position = point_position(point, axis);
        extent_merge(&summary->extents[axis],
                     &(struct extent){isfinite(position) ? 1 : 0, position, position});
    }
}

struct db_value blob_sealed(void *bytes, size_t size)
{
    struct digest digest = digest_of(bytes, size);
    memcpy((char *)bytes + size, &digest, SEAL_BYTES);
    return db_blob(bytes, size + SEAL_BYTES);
}

enum status blob_unseal(const struct db_value *blob, void *out, size_t unit_bytes, size_t most,
                        size_t *out_count, struct error *err)
{
    size_t size = blob->size > SEAL_BYTES ? blob->size - SEAL_BYTES : 0;
    if (size > 0 && size % unit_bytes == 0 && size / unit_bytes <= most) {
        struct digest digest = digest_of(blob->bytes, size);
        if (memcmp((const char *)blob->bytes + size, &digest, SEAL_BYTES) == 0) {
            memcpy(out, blob->bytes, size);
            *out_count = size / unit_bytes;
            return STATUS_OK;
        }
    }
    return FAIL(err, STATUS_DAMAGED, "a record has been altered");
}

enum status chunk_find_series(struct db *db, const struct series_key *key, int64_t *out_id,
                              struct error *err)
{
    return db_query_integer(db, "SELECT id FROM series WHERE site = ? AND name = ? AND kind = ?",
                            DB_ARGS(db_text(key->site != NULL ? key->site : ""), db_text(key->name),
                                    db_integer(key->kind)),
                            out_id, err);
}

enum status chunk_explain(const char *path, enum status status, struct error *err)
{
    if (status == STATUS_DAMAGED) {
        error_format(err,
                     "%s is damaged; restore it from a copy, or delete it and lose what was logged",
                     path);
    }
    return status;
}
