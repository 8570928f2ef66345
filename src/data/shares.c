#include "data/shares.h"

#include <assert.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "data/partition.h"

struct shares {
    const struct partition_spec *spec;
    uint32_t clients;
    uint64_t seed;
    struct client_list list;
    /* Without sizes, a part for each client. With them, one for each class, or one in all. */
    struct partition *parts;
    uint64_t list_examples; /* In a list of sizes, which starts over if it is too short. */
};

static bool is_drawn(const struct partition_spec *spec)
{
    return spec->kind != PARTITION_MAP && (spec->size > 0 || spec->from_file);
}

size_t shares_size(const struct shares *shares, uint32_t client)
{
    assert(client < shares->clients);
    if (shares->list.count > 0) {
        return shares->list.clients[client % shares->list.count].size;
    }
    if (shares->spec->size > 0) {
        return shares->spec->size;
    }
    assert(shares->parts != NULL);
    return shares->parts->starts[client + 1] - shares->parts->starts[client];
}

uint32_t shares_origin(const struct shares *shares, uint32_t client)
{
    const struct client_list *list = &shares->list;
    return list->count == 0 ? client
                            : client / list->count * list->unfiltered +
                                  list->clients[client % list->count].origin;
}

const struct client_list *shares_list(const struct shares *shares)
{
    return &shares->list;
}

static enum status open_list(struct shares *shares, const struct dataset *data,
                             const struct logger *logger, struct error *err)
{
    struct client_list *list = &shares->list;
    const char *path = shares->spec->path;
    bool map = shares->spec->kind == PARTITION_MAP;
    TRY(client_list_read(shares->spec, list, err));
    if (map && data != NULL && data->count != list->row_count) {
        return FAIL(err, STATUS_INVALID,
                    "%s has %zu rows, but the data has %zu examples; a client map needs one row "
                    "for each example, in their order",
                    path, list->row_count, data->count);
    }
    if (map && shares->clients > list->count) {
        return FAIL(err, STATUS_INVALID,
                    "\"sites\" is %" PRIu32 ", but %s has only %" PRIu32
                    " clients%s; lower it, or leave it out",
                    shares->clients, path, list->count,
                    list->count < list->unfiltered ? " that pass the size filters" : "");
    }
    if (list->count < list->unfiltered || list->count != shares->clients) {
        log_write(logger, LOG_INFO, NULL,
                  "%s has %" PRIu32 " clients, the size filters leave %" PRIu32
                  ", and \"sites\" is %" PRIu32,
                  path, list->unfiltered, list->count, shares->clients);
    }
    for (uint32_t i = 0; !map && i < list->count; i++) {
        list->clients[i].first = shares->list_examples;
        shares->list_examples += list->clients[i].size;
    }
    return STATUS_OK;
}

static void report(const struct shares *shares, const struct dataset *data,
                   const struct logger *logger)
{
    uint32_t empty = 0;
    uint64_t total = 0;
    for (uint32_t client = 0; client < shares->clients; client++) {
        size_t size = shares_size(shares, client);
        empty += size == 0;
        total += size;
    }
    if (empty > 0) {
        log_write(logger, LOG_WARNING, NULL,
                  "%" PRIu32 " of %" PRIu32 " sites have no examples, and will skip their rounds; "
                  "to avoid that, set data.partition.%s",
                  empty, shares->clients, shares->spec->from_file ? "min_examples" : "sizes");
    }
    if (data != NULL && total > data->count) {
        log_write(logger, LOG_INFO, NULL,
                  "the sites hold %" PRIu64 " examples and the data has %zu, so some are shared",
                  total, data->count);
    }
}

static enum status prepare(struct shares *shares, const struct dataset *data,
                           const struct logger *logger, struct error *err)
{
    const struct partition_spec *spec = shares->spec;
    if (spec->from_file) {
        TRY(open_list(shares, data, logger, err));
    }
    if (is_drawn(spec)) {
        TRY(partition_by_class(spec, data->labels, data->count, shares->seed, &shares->parts, err));
    } else if (spec->kind != PARTITION_MAP) {
        TRY(partition_create(spec, data->labels, data->count, shares->clients, shares->seed,
                             &shares->parts, err));
    }
    report(shares, data, logger);
    return STATUS_OK;
}

enum status shares_create(const struct partition_spec *spec, const struct dataset *data,
                          uint32_t clients, uint64_t seed, const struct logger *logger,
                          struct shares **out, struct error *err)
{
    assert(data != NULL || spec->kind == PARTITION_MAP);
    struct shares *shares = malloc(sizeof *shares);
    if (shares == NULL) {
        return FAIL_MEMORY(err);
    }
    *shares = (struct shares){.spec = spec, .clients = clients, .seed = seed};
    enum status status = prepare(shares, data, logger, err);
    if (status != STATUS_OK) {
        shares_destroy(shares);
        return status;
    }
    *out = shares;
    return STATUS_OK;
}

void shares_destroy(struct shares *shares)
{
    if (shares != NULL) {
        client_list_clear(&shares->list);
        partition_destroy(shares->parts);
        free(shares);
    }
}

/* A class as one client sees it. */
struct source {
    double bound;  /* The sum of the shares up to and with its own. */
    uint64_t next; /* In its shuffled examples, which start over at their end. */
    uint32_t part; /* Only for choosing classes. */
};

static uint32_t example_at(const struct partition *parts, uint32_t part, uint64_t position)
{
    size_t first = parts->starts[part];
    return parts->indices[first + position % (parts->starts[part + 1] - first)];
}

/* Clients take turns at one shuffled deck, so no example is used twice before all are used. */
static void deal_evenly(const struct shares *shares, uint32_t client, size_t size, uint32_t *out)
{
    const struct client_list *list = &shares->list;
    uint64_t first = list->count == 0 ? (uint64_t)client * size
                                      : client / list->count * shares->list_examples +
                                            list->clients[client % list->count].first;
    for (size_t i = 0; i < size; i++) {
        out[i] = example_at(shares->parts, 0, first + i);
    }
}

static void draw_skewed(const struct shares *shares, struct rng *rng, struct source *sources,
                        size_t size, uint32_t *out)
{
    uint32_t classes = shares->parts->parts;
    double largest = -INFINITY;
    for (uint32_t i = 0; i < classes; i++) {
        sources[i].bound = partition_log_gamma(rng, shares->spec->alpha);
        largest = fmax(largest, sources[i].bound);
    }
    double total = 0;
    for (uint32_t i = 0; i < classes; i++) {
        total += exp(sources[i].bound - largest);
        sources[i].bound = total;
    }
    for (size_t i = 0; i < size; i++) {
        double point = rng_uniform(rng) * total;
        uint32_t low = 0;
        for (uint32_t high = classes - 1; low < high;) {
            uint32_t middle = (low + high) / 2;
            if (sources[middle].bound <= point) {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        out[i] = example_at(shares->parts, low, sources[low].next++);
    }
}

static void draw_labels(const struct shares *shares, uint32_t client, struct rng *rng,
                        struct source *sources, size_t size, uint32_t *out)
{
    uint32_t classes = shares->parts->parts;
    uint32_t each = shares->spec->labels;
    assert(each > 0 && each <= classes);
    for (uint32_t i = 0; i < each; i++) {
        uint32_t chosen = i == 0 ? client % classes : i + (uint32_t)rng_below(rng, classes - i);
        struct source source = sources[chosen];
        sources[chosen] = sources[i];
        sources[i] = source;
    }
    for (size_t i = 0; i < size; i++) {
        struct source *source = &sources[i % each];
        out[i] = example_at(shares->parts, source->part, source->next++);
    }
}

static enum status draw_by_class(const struct shares *shares, uint32_t client, size_t size,
                                 uint32_t *out, struct error *err)
{
    struct source *sources = calloc(shares->parts->parts, sizeof *sources);
    if (sources == NULL) {
        return FAIL_MEMORY(err);
    }
    struct rng rng = rng_derive(shares->seed, "share", client);
    for (uint32_t i = 0; i < shares->parts->parts; i++) {
        sources[i] = (struct source){.next = rng_next(&rng) >> 1, .part = i};
    }
    if (shares->spec->kind == PARTITION_DIRICHLET) {
        draw_skewed(shares, &rng, sources, size, out);
    } else {
        draw_labels(shares, client, &rng, sources, size, out);
    }
    free(sources);
    return STATUS_OK;
}

static int compare_indices(const void *left, const void *right)
{
    uint32_t a = *(const uint32_t *)left;
    uint32_t b = *(const uint32_t *)right;
    return (a > b) - (a < b);
}

enum status shares_fill(const struct shares *shares, uint32_t client, uint32_t *out,
                        struct error *err)
{
    size_t size = shares_size(shares, client);
    if (!is_drawn(shares->spec)) {
        const uint32_t *from = shares->parts != NULL
                                   ? shares->parts->indices + shares->parts->starts[client]
                                   : shares->list.rows + shares->list.clients[client].first;
        memcpy(out, from, size * sizeof *out);
        return STATUS_OK;
    }
    if (shares->spec->kind == PARTITION_IID) {
        deal_evenly(shares, client, size, out);
    } else {
        TRY(draw_by_class(shares, client, size, out, err));
    }
    qsort(out, size, sizeof *out, compare_indices);
    return STATUS_OK;
}
