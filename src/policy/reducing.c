/* A method's first stage. Each block is reduced over all updates before the next is begun, so the
 * sums never leave the processor's cache. */
#include <assert.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "policy/cohort.h"
#include "policy/method.h"
#include "policy/pieces.h"

static_assert(LIMIT_SITES <= UINT64_MAX / LIMIT_EXAMPLES, "a round's examples must fit 64 bits");

struct workspace {
    alignas(64) char scratch[REDUCTION_SCRATCH_BYTES];
    struct pieces pieces;
};

static int compare_to_name(const void *name, const void *entry)
{
    return strcmp(name, ((const struct site_weight *)entry)->name);
}

static uint64_t weight_of(const struct method *method, const struct weighted_update *update)
{
    assert(update->examples > 0 && update->examples <= LIMIT_EXAMPLES);
    if (update->sum != NULL) {
        return sum_weight(update->sum);
    }
    if (update->mean_weight > 0) {
        return update->mean_weight;
    }
    if (!method->fixed_weights) {
        return update->examples;
    }
    const struct site_weight *listed =
        method->weight_count > 0 ? bsearch(update->site, method->weights, method->weight_count,
                                           sizeof *listed, compare_to_name)
                                 : NULL;
    return listed != NULL ? listed->weight : 1;
}

struct coding method_coding(const struct method *method, const struct layout *layout,
                            const struct blob *weights)
{
    return (struct coding){method->codec, layout, method->gradients ? NULL : weights};
}

double method_turnout(const struct method *method, size_t update_count)
{
    return update_count < method->sites ? (double)update_count / method->sites : 1;
}

static enum status reduce_blocks(const struct aggregation *round, const struct reduction *reduction,
                                 struct span span, struct pieces *pieces, struct error *err)
{
    const struct manifest *manifest = layout_weights(round->layout);
    const struct strategy *strategy = round->method->strategy;
    for (uint64_t offset = span.begin; offset < span.end;) {
        uint64_t end = span.end;
        bool plain = true;
        bool control = false;
        /* A mean treats all tensors alike, so its blocks may hold many small ones. */
        if (strategy->reduce != reduce_mean) {
            const struct tensor *tensor = manifest_holder(manifest, offset);
            end = tensor->offset + tensor->bytes < end ? tensor->offset + tensor->bytes : end;
            plain = !layout_is_parameter(round->layout, tensor);
            control = plain && strategy->reduce_control != NULL && dtype_is_float(tensor->dtype) &&
                      text_starts_with(tensor->name, CONTROL_PREFIX);
        }
        struct block block = manifest_block(manifest, offset, end, STRATEGY_BLOCK_ELEMENTS);
        char *out = pieces->bytes + pieces->filled;
        TRY(control ? strategy->reduce_control(reduction, &block, out, err)
                    : (plain ? reduce_mean : strategy->reduce)(reduction, &block, out, err));
        TRY(pieces_add(pieces, block.bytes, err));
        offset += block.bytes;
    }
    return STATUS_OK;
}

static enum status reduce_span(const struct aggregation *round, const struct reduction *reduction,
                               struct span span, struct pieces *pieces, struct error *err)
{
    const struct strategy *strategy = round->method->strategy;
    struct cohort cohort = {0};
    struct reduction with_cohort = *reduction;
    with_cohort.cohort = &cohort;
    enum status status =
        strategy->reduce != reduce_mean ? cohort_open(&cohort, round, err) : STATUS_OK;
    if (status == STATUS_OK && strategy->weigh != NULL) {
        status = strategy->weigh(&with_cohort, err);
    }
    if (status == STATUS_OK) {
        status = reduce_blocks(round, &with_cohort, span, pieces, err);
    }
    cohort_close(&cohort);
    return status;
}

static enum status sum_span(const struct aggregation *round, const struct reduction *reduction,
                            struct span span, struct pieces *pieces, struct error *err)
{
    static_assert(STRATEGY_SLOTS_MAX >= 2, "a block of exact sums must fit a piece");
    for (uint64_t offset = span.begin; offset < span.end;) {
        struct block block = manifest_block(layout_weights(round->layout), offset, span.end,
                                            STRATEGY_BLOCK_ELEMENTS);
        TRY(reduce_sum(reduction, &block, pieces->bytes + pieces->filled, err));
        TRY(pieces_add(pieces, block.elements * sum_width(block.dtype), err));
        offset += block.bytes;
    }
    return STATUS_OK;
}

static enum status write_span(const struct aggregation *round, struct span span, bool undivided,
                              const struct sink *sink, struct error *err)
{
    assert(round->count > 0 && round->count <= LIMIT_SITES);
    struct workspace *work = aligned_alloc(alignof(struct workspace), sizeof *work);
    struct summand *terms = calloc(round->count, sizeof *terms);
    enum status status = work != NULL && terms != NULL ? STATUS_OK : FAIL_MEMORY(err);
    if (status == STATUS_OK) {
        struct reduction reduction = {round->method->settings, terms, round->count, 0,
                                      work->scratch,           NULL};
        for (size_t i = 0; i < round->count; i++) {
            const struct weighted_update *update = &round->updates[i];
            terms[i] =
                (struct summand){update->update, weight_of(round->method, update), update->sum};
            reduction.total += terms[i].weight;
        }
        pieces_open(&work->pieces, sink);
        status = (undivided ? sum_span : reduce_span)(round, &reduction, span, &work->pieces, err);
        status = pieces_close(&work->pieces, status, err);
    }
    free(terms);
    free(work);
    return status;
}

enum status method_reduce(const struct aggregation *round, struct span span,
                          const struct sink *sink, struct error *err)
{
    return span.begin == span.end ? sink->write(sink->context, "", 1, err)
                                  : write_span(round, span, false, sink, err);
}

bool method_is_sum(const struct method *method)
{
    return method->strategy->reduce == reduce_mean;
}

uint64_t method_total_weight(const struct aggregation *round)
{
    uint64_t total = 0;
    for (size_t i = 0; i < round->count; i++) {
        total += weight_of(round->method, &round->updates[i]);
    }
    return total;
}

enum status method_sum(const struct aggregation *round, const struct sink *sink, struct error *err)
{
    assert(method_is_sum(round->method));
    return write_span(round, span_whole(round->layout), true, sink, err);
}
