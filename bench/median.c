/* median SITES ELEMENTS TURNS: prints the processor's seconds for each turn of reducing that many
 * random F32 updates, which lie in files as a coordinator spools them. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "base/file.h"
#include "base/random.h"
#include "policy/method.h"

static struct error err;

static void check(enum status status)
{
    if (status != STATUS_OK) {
        (void)fprintf(stderr, "median: %s\n", err.message);
        exit(1);
    }
}

static void keep_open(void *context)
{
    (void)context;
}

static struct blob *random_update(const struct manifest *manifest, uint64_t site)
{
    static float values[1 << 16];
    struct blob_parts parts = {.ref.size = manifest_blob_bytes(manifest),
                               .name = "an update",
                               .fd = open("/var/tmp", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600),
                               .release = keep_open};
    size_t size;
    const void *header = manifest_header(manifest, &size);
    check(file_write_at(parts.fd, "/var/tmp", 0, header, size, &err));
    struct rng rng = rng_derive(1, "update", site);
    for (uint64_t offset = size; offset < parts.ref.size; offset += size) {
        size = parts.ref.size - offset < sizeof values ? parts.ref.size - offset : sizeof values;
        for (size_t i = 0; i < size / sizeof *values; i++) {
            values[i] = (float)rng_uniform(&rng);
        }
        check(file_write_at(parts.fd, "/var/tmp", offset, values, size, &err));
    }
    struct blob *blob;
    check(blob_create(&parts, &blob, &err));
    return blob;
}

int main(int argc, char **argv)
{
    static struct weighted_update updates[256];
    size_t sites = argc == 4 ? strtoul(argv[1], NULL, 10) : 0;
    if (sites == 0 || sites > COUNT_OF(updates)) {
        (void)fprintf(stderr, "usage: median SITES ELEMENTS TURNS\n");
        return 2;
    }
    uint64_t elements = strtoull(argv[2], NULL, 10);
    struct layout *layout;
    check(layout_create(&layout, &err));
    check(layout_add(layout, "w", DTYPE_F32, &elements, 1, ROLE_PARAMETER, NULL, &err));
    check(layout_seal(layout, &err));
    struct blob *start = random_update(layout_weights(layout), sites);
    for (size_t i = 0; i < sites; i++) {
        struct update *update;
        check(update_open(random_update(layout_weights(layout), i), layout, start, &update, &err));
        updates[i] = (struct weighted_update){.site = "site", .examples = 1, .update = update};
    }
    struct aggregation round = {.method = &(struct method){.strategy = &strategy_median},
                                .layout = layout,
                                .updates = updates,
                                .count = sites,
                                .weights = start};
    struct buffer result = {0};
    struct sink sink = buffer_sink(&result);
    for (unsigned long turns = strtoul(argv[3], NULL, 10); turns > 0; turns--) {
        result.size = 0;
        clock_t began = clock();
        check(method_reduce(&round, span_whole(layout), &sink, &err));
        printf("%f\n", (double)(clock() - began) / CLOCKS_PER_SEC);
    }
    free(result.bytes);
    return 0;
}
