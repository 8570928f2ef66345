#include "data/partition.h"

#include <assert.h>
#include <math.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "base/limits.h"

enum { SKEWED_PART_MIN = 10 };
#define NOBODY UINT32_MAX

struct deal {
    const struct partition_spec *spec;
    struct rng rng;
    size_t count;
    uint32_t parts;
    uint32_t groups;  /* The classes that occur, or 1 where labels play no part. */
    uint32_t *order;  /* The examples, group after group, shuffled within each. */
    size_t *firsts;   /* Where each group starts in `order`, and where the last ends. */
    uint32_t *owners; /* For each example: its part, or NOBODY. */
    size_t *sizes;    /* For each part. */
    double *shares;   /* For each part. */
};

/* Sorts the examples by label, if they have any, and leaves out classes that do not occur. */
static enum status group_examples(struct deal *deal, const uint32_t *labels, struct error *err)
{
    size_t classes = 1;
    for (size_t i = 0; labels != NULL && i < deal->count; i++) {
        classes = labels[i] >= classes ? (size_t)labels[i] + 1 : classes;
    }
    size_t *next = calloc(classes, sizeof *next);
    deal->firsts = calloc(classes + 1, sizeof *deal->firsts);
    if (next == NULL || deal->firsts == NULL) {
        free(next);
        return FAIL_MEMORY(err);
    }
    for (size_t i = 0; i < deal->count; i++) {
        next[labels != NULL ? labels[i] : 0]++;
    }
    for (size_t label = 0; label < classes; label++) {
        size_t size = next[label];
        next[label] = deal->firsts[deal->groups];
        if (size > 0) {
            deal->firsts[++deal->groups] = next[label] + size;
        }
    }
    for (size_t i = 0; i < deal->count; i++) {
        deal->order[next[labels != NULL ? labels[i] : 0]++] = (uint32_t)i;
        deal->owners[i] = NOBODY;
    }
    free(next);
    for (uint32_t group = 0; group < deal->groups; group++) {
        size_t first = deal->firsts[group];
        rng_shuffle(&deal->rng, deal->order + first, deal->firsts[group + 1] - first);
    }
    return STATUS_OK;
}

static void give(struct deal *deal, uint32_t part, size_t from, size_t to)
{
    for (size_t at = from; at < to; at++) {
        deal->owners[deal->order[at]] = part;
    }
    deal->sizes[part] += to - from;
}

/* Gives `part` the piece numbered `piece` of a group that is cut into even `pieces`. */
static void give_piece(struct deal *deal, uint32_t part, uint32_t group, uint64_t piece,
                       uint64_t pieces)
{
    assert(piece < pieces);
    size_t first = deal->firsts[group];
    uint64_t size = deal->firsts[group + 1] - first;
    uint64_t longer = size % pieces;
    size_t from = first + piece * (size / pieces) + (piece < longer ? piece : longer);
    give(deal, part, from, from + size / pieces + (piece < longer));
}

/* By the method of Marsaglia and Tsang. Below 1 it is a draw for alpha + 1 times uniform^(1/alpha),
 * a factor that only a logarithm can hold. */
double partition_log_gamma(struct rng *rng, double alpha)
{
    double boost = alpha < 1 ? log(1 - rng_uniform(rng)) / fmax(alpha, 1e-300) : 0;
    double d = fmin(alpha < 1 ? alpha + 1 : alpha, 1e12) - 1.0 / 3;
    for (;;) {
        double x = rng_normal(rng);
        double root = 1 + x / sqrt(9 * d);
        double v = root * root * root;
        if (v > 0 && log(1 - rng_uniform(rng)) < x * x / 2 + d * (1 - v + log(v))) {
            return log(d * v) + boost;
        }
    }
}

/* Cuts a group by one Dirichlet draw over the parts that hold less than an even share. While
 * examples are left, there is such a part. */
static void cut_by_draw(struct deal *deal, uint32_t group)
{
    double largest = -INFINITY;
    for (uint32_t part = 0; part < deal->parts; part++) {
        bool full = (uint64_t)deal->sizes[part] * deal->parts >= deal->count;
        deal->shares[part] = full ? -INFINITY : partition_log_gamma(&deal->rng, deal->spec->alpha);
        largest = fmax(largest, deal->shares[part]);
    }
    double total = 0;
    for (uint32_t part = 0; part < deal->parts; part++) {
        total += exp(deal->shares[part] - largest);
        deal->shares[part] = total;
    }
    size_t first = deal->firsts[group];
    double size = (double)(deal->firsts[group + 1] - first);
    size_t from = first;
    for (uint32_t part = 0; part < deal->parts; part++) {
        size_t to = first + (size_t)(deal->shares[part] / total * size);
        give(deal, part, from, to);
        from = to;
    }
}

static size_t smallest_part(const struct deal *deal)
{
    size_t smallest = deal->count;
    for (uint32_t part = 0; part < deal->parts; part++) {
        smallest = deal->sizes[part] < smallest ? deal->sizes[part] : smallest;
    }
    return smallest;
}

/* Label skew, or with a single group, quantity skew. Whether a draw is kept depends on sizes only,
 * so one shuffle serves them all. If none is good enough, or can be, the last one stands. */
static void deal_skewed(struct deal *deal)
{
    uint64_t steps = 0;
    for (unsigned draws = 0; draws < LIMIT_PARTITION_DRAWS && steps < LIMIT_PARTITION_STEPS;
         draws++) {
        memset(deal->sizes, 0, deal->parts * sizeof *deal->sizes);
        for (uint32_t group = 0; group < deal->groups; group++) {
            cut_by_draw(deal, group);
        }
        if (deal->count / SKEWED_PART_MIN < deal->parts || smallest_part(deal) >= SKEWED_PART_MIN) {
            return;
        }
        steps += deal->count + (uint64_t)deal->groups * deal->parts;
    }
}

/* Leaves a part's classes at the front of `pool`. `places` is the inverse of `pool`. */
static void choose_classes(struct deal *deal, uint32_t part, uint32_t *pool, uint32_t *places)
{
    for (uint32_t i = 0; i < deal->spec->labels; i++) {
        uint32_t chosen = i == 0 ? places[part % deal->groups]
                                 : i + (uint32_t)rng_below(&deal->rng, deal->groups - i);
        uint32_t group = pool[chosen];
        pool[chosen] = pool[i];
        places[pool[i]] = chosen;
        pool[i] = group;
        places[group] = i;
    }
}

static enum status deal_labels(struct deal *deal, struct error *err)
{
    uint32_t each = deal->spec->labels;
    size_t groups = deal->groups;
    uint32_t *pool = calloc(4 * groups, sizeof *pool);
    if (pool == NULL) {
        return FAIL_MEMORY(err);
    }
    uint32_t *places = pool + groups;
    uint32_t *holders = places + groups;
    uint32_t *served = holders + groups;
    /* The same choices are made twice: to count each class's holders, then to serve them. */
    struct rng start = deal->rng;
    for (int serving = 0; serving < 2; serving++) {
        deal->rng = start;
        for (uint32_t group = 0; group < groups; group++) {
            pool[group] = places[group] = group;
        }
        for (uint32_t part = 0; part < deal->parts; part++) {
            choose_classes(deal, part, pool, places);
            for (uint32_t i = 0; i < each; i++) {
                if (serving) {
                    give_piece(deal, part, pool[i], served[pool[i]]++, holders[pool[i]]);
                } else {
                    holders[pool[i]]++;
                }
            }
        }
    }
    free(pool);
    return STATUS_OK;
}

static enum status deal_out(struct deal *deal, struct error *err)
{
    if (deal->spec->kind == PARTITION_LABELS) {
        return deal_labels(deal, err);
    }
    if (deal->spec->kind != PARTITION_IID) {
        deal_skewed(deal);
        return STATUS_OK;
    }
    for (uint32_t part = 0; part < deal->parts; part++) {
        give_piece(deal, part, 0, part, deal->parts);
    }
    return STATUS_OK;
}

/* Going through the examples in order leaves every part ascending. */
static enum status collect(struct deal *deal, struct partition **out, struct error *err)
{
    struct partition *partition = malloc(sizeof *partition);
    size_t *starts = calloc((size_t)deal->parts + 1, sizeof *starts);
    if (partition == NULL || starts == NULL) {
        free(partition);
        free(starts);
        return FAIL_MEMORY(err);
    }
    for (uint32_t part = 0; part < deal->parts; part++) {
        starts[part + 1] = starts[part] + deal->sizes[part];
        deal->sizes[part] = 0;
    }
    for (size_t i = 0; i < deal->count; i++) {
        uint32_t part = deal->owners[i];
        if (part != NOBODY) {
            deal->order[starts[part] + deal->sizes[part]++] = (uint32_t)i;
        }
    }
    *partition = (struct partition){deal->parts, starts, deal->order};
    deal->order = NULL;
    *out = partition;
    return STATUS_OK;
}

/* Clear the deal afterwards, also if this fails. */
static enum status deal_begin(struct deal *deal, const uint32_t *labels, struct error *err)
{
    const struct partition_spec *spec = deal->spec;
    assert(deal->count <= UINT32_MAX && spec->kind != PARTITION_MAP);
    bool by_label = spec->kind == PARTITION_DIRICHLET || spec->kind == PARTITION_LABELS;
    bool skewed = spec->kind == PARTITION_DIRICHLET || spec->kind == PARTITION_QUANTITY;
    if (spec->kind == PARTITION_NONE || deal->parts == 0) {
        return FAIL(err, STATUS_INVALID, "to split the data, set data.partition and sites");
    }
    if (by_label && labels == NULL) {
        return FAIL(err, STATUS_INVALID,
                    "data.partition: this kind needs class labels, and the data has none; use iid "
                    "or quantity");
    }
    if (skewed && !(spec->alpha > 0)) {
        return FAIL(err, STATUS_INVALID, "data.partition: alpha must be above 0; try 0.5");
    }
    deal->order = calloc(deal->count, sizeof *deal->order);
    deal->owners = calloc(deal->count, sizeof *deal->owners);
    deal->sizes = calloc(deal->parts, sizeof *deal->sizes);
    deal->shares = calloc(deal->parts, sizeof *deal->shares);
    if (deal->order == NULL || deal->owners == NULL || deal->sizes == NULL ||
        deal->shares == NULL) {
        return FAIL_MEMORY(err);
    }
    TRY(group_examples(deal, by_label ? labels : NULL, err));
    if (spec->kind == PARTITION_LABELS && (spec->labels < 1 || spec->labels > deal->groups)) {
        return FAIL(err, STATUS_INVALID,
                    "data.partition: each site is to get %u labels, but the data has %u classes; "
                    "choose from 1 to %u",
                    spec->labels, deal->groups, deal->groups);
    }
    return STATUS_OK;
}

static void deal_clear(struct deal *deal)
{
    free(deal->order);
    free(deal->firsts);
    free(deal->owners);
    free(deal->sizes);
    free(deal->shares);
}

enum status partition_create(const struct partition_spec *spec, const uint32_t *labels,
                             size_t count, uint32_t parts, uint64_t seed, struct partition **out,
                             struct error *err)
{
    struct deal deal = {
        .spec = spec, .rng = rng_derive(seed, "partition", 0), .count = count, .parts = parts};
    enum status status = deal_begin(&deal, labels, err);
    if (status == STATUS_OK) {
        status = deal_out(&deal, err);
    }
    if (status == STATUS_OK) {
        status = collect(&deal, out, err);
    }
    deal_clear(&deal);
    return status;
}

enum status partition_by_class(const struct partition_spec *spec, const uint32_t *labels,
                               size_t count, uint64_t seed, struct partition **out,
                               struct error *err)
{
    struct deal deal = {
        .spec = spec, .rng = rng_derive(seed, "partition", 0), .count = count, .parts = 1};
    enum status status = deal_begin(&deal, labels, err);
    if (status == STATUS_OK) {
        *out = malloc(sizeof **out);
        status = *out != NULL ? STATUS_OK : FAIL_MEMORY(err);
    }
    if (status == STATUS_OK) {
        **out = (struct partition){deal.groups, deal.firsts, deal.order};
        deal.firsts = NULL;
        deal.order = NULL;
    }
    deal_clear(&deal);
    return status;
}

void partition_destroy(struct partition *partition)
{
    if (partition != NULL) {
        free(partition->starts);
        free(partition->indices);
        free(partition);
    }
}
