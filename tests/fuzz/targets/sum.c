/* A relay's sum, for a small model of every kind of number, which has a mask. Its mean must pass as
 * an update, and two such sums must have the same mean. */
#include <math.h>

#include "base/space.h"
#include "fuzz.h"
#include "policy/method.h"

static struct layout *layout;
static struct blob *weights;

static void make_model(void)
{
    static const enum dtype dtypes[] = {DTYPE_F64, DTYPE_F32, DTYPE_F16, DTYPE_BF16,
                                        DTYPE_I64, DTYPE_U8,  DTYPE_BOOL};
    struct error err;
    MUST(layout_create(&layout, &err));
    for (size_t i = 0; i < COUNT_OF(dtypes); i++) {
        MUST(layout_add(layout, dtype_name(dtypes[i]), dtypes[i], &(uint64_t){2}, 1, ROLE_BUFFER,
                        NULL, &err));
    }
    MUST(layout_seal(layout, &err));
    const struct manifest *manifest = layout_weights(layout);
    size_t size;
    const void *header = manifest_header(manifest, &size);
    char *bytes = calloc(1, manifest_blob_bytes(manifest));
    CHECK(bytes != NULL);
    memcpy(bytes, header, size);
    memcpy(bytes + manifest_find(manifest, "F32")->offset, &(float){-INFINITY}, sizeof(float));
    MUST(blob_adopt(bytes, manifest_blob_bytes(manifest), "the model", &weights, &err));
}

static enum status write_mean(void *round, const struct sink *sink, struct error *err)
{
    size_t size;
    const void *header = manifest_header(layout_weights(layout), &size);
    TRY(sink->write(sink->context, header, size, err));
    return method_reduce(round, span_whole(layout), sink, err);
}

/* The model that so many relays with this sum would give must pass as an update. */
static struct blob_ref check_mean(const struct sum *sum, size_t relays)
{
    struct error err;
    struct method method = {.strategy = &strategy_fedavg};
    struct weighted_update updates[] = {{"a", 1, .sum = sum}, {"b", 1, .sum = sum}};
    struct aggregation round = {&method, layout, updates, relays, weights};
    struct blob *mean;
    struct update *opened;
    MUST(space_fill(NULL, blob_ref(weights)->size, "the mean",
                    &(struct blob_source){write_mean, &round}, &mean, &err));
    MUST(update_open(mean, layout, weights, &opened, &err));
    struct blob_ref ref = *blob_ref(mean);
    update_close(opened);
    blob_release(mean);
    return ref;
}

bool fuzz_one(const uint8_t *bytes, size_t size)
{
    struct error err;
    struct blob *blob;
    struct sum *sum = NULL;
    if (size == 0) {
        return false;
    }
    if (layout == NULL) {
        make_model();
    }
    MUST(blob_adopt(fuzz_text(bytes, size), size, "the sum", &blob, &err));
    bool good = ACCEPTS(sum_open(blob, layout, weights, &sum, &err), STATUS_MISMATCH);
    if (good) {
        struct blob_ref once = check_mean(sum, 1);
        struct blob_ref twice = check_mean(sum, 2);
        CHECK(blob_ref_equal(&once, &twice));
    }
    sum_close(sum);
    blob_release(blob);
    return good;
}
