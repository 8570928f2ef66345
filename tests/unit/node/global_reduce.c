#include "tensor/models.h"

#include "base/blob_cache.h"
#include "node/global_reduce.h"

enum { VALUES = 6 << 20, SITES = 2 }; /* Enough pieces for some to be evicted. */

static float value_of(size_t site, size_t at)
{
    return (float)(at % 4093 + 4 * site);
}

static struct blob *blob_on_disk(const char *dir, const struct layout *layout, size_t site)
{
    struct error err;
    char path[PATH_MAX];
    size_t header_size;
    const void *header = manifest_header(layout_weights(layout), &header_size);
    size_t size = header_size + VALUES * sizeof(float);
    char *bytes = allocate(size);
    memcpy(bytes, header, header_size);
    for (size_t at = 0; at < VALUES; at++) {
        memcpy(bytes + header_size + at * sizeof(float), &(float){value_of(site, at)},
               sizeof(float));
    }
    struct blob *blob;
    ASSERT_OK(path_join(path, dir, site == 0 ? "a" : "b", &err));
    ASSERT_OK(file_replace(path, bytes, size, 0600, FILE_DURABLE, &err));
    ASSERT_OK(blob_open(path, &blob, &err));
    free(bytes);
    return blob;
}

static void updates_that_have_left_the_cache_give_the_same_mean(void **state)
{
    struct error err;
    struct layout *layout = layout_of(SPECS({VECTOR("w", DTYPE_F32, VALUES)}));
    struct blob *blobs[SITES];
    struct weighted_update updates[SITES] = {{.site = "a", .examples = 1},
                                             {.site = "b", .examples = 3}};
    for (size_t site = 0; site < SITES; site++) {
        struct update *update;
        blobs[site] = blob_on_disk(*state, layout, site);
        ASSERT_OK(update_open(blobs[site], layout, blobs[0], &update, &err));
        updates[site].update = update;
    }
    blob_evict(blobs[0], 0, blob_ref(blobs[0])->size);

    struct buffer mean = {0};
    struct sink sink = buffer_sink(&mean);
    struct method method = {.strategy = &strategy_fedavg};
    ASSERT_OK(global_reduce(&(struct aggregation){&method, layout, updates, SITES, blobs[0]}, &sink,
                            &err));
    assert_int_equal(mean.size, VALUES * sizeof(float));
    for (size_t at = 0; at < VALUES; at++) {
        REQUIRE(((const float *)mean.bytes)[at] == value_of(0, at) + 3, "value %zu", at);
    }

    for (size_t site = 0; site < SITES; site++) {
        update_close((struct update *)updates[site].update);
        blob_release(blobs[site]);
    }
    free(mean.bytes);
    layout_destroy(layout);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(updates_that_have_left_the_cache_give_the_same_mean,
                                        scratch_setup, scratch_teardown),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
