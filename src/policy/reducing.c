/* A method's first stage. Each block is reduced over all updates before the next is begun, so the
 * sums never leave the processor's cache. */
#include <assert.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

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
    if (!method->fixed_weights) {
        return update->examples;
    }
    const struct site_weight *listed =
        method->weight_count > 0 ? bsearch(update->site, method->weights, method->weight_count,
                                           sizeof *listed, compare_to_name)
                                 : NULL;
    return listed != NULL ? listed->weight : 1;
}

static enum status reduce_span(const struct aggregation *round, const struct reduction *reduction,
                               struct span span, struct pieces *pieces, struct error *err)
{
    const struct manifest *manifest = layout_weights(round->layout);
    const struct strategy *strategy = round->method->strategy;
    for (uint64_t offset = span.begin; offset < span.end;) {
        uint64_t end = span.end;
        bool plain = true;
        /* A mean treats all tensors alike, so its blocks may hold many small ones. */
        if (strategy->reduce != reduce_mean) {
            const struct tensor *tensor = manifest_holder(manifest, offset);
            end = tensor->offset + tensor->bytes < end ? tensor->offset + tensor->bytes : end;
            plain = !layout_is_parameter(round->layout, tensor);
        }
        struct block block = manifest_block(manifest, offset, end, STRATEGY_BLOCK_ELEMENTS);
        TRY((plain ? reduce_mean : strategy->reduce)(reduction, &block,
                                                     pieces->bytes + pieces->filled, err));
        TRY(pieces_add(pieces, block.bytes, err));
        offset += block.bytes;
    }
    return STATUS_OK;
}

enum status method_reduce(const struct aggregation *round, struct span span,
                          const struct sink *sink, struct error *err)
{
    assert(round->count > 0 && round->count <= LIMIT_SITES);
    if (span.begin == span.end) {
        return sink->write(sink->context, "", 1, err);
    }
    struct workspace *work = aligned_alloc(alignof(struct workspace), sizeof *work);
    struct summand *terms = calloc(round->count, sizeof *terms);
    enum status status = work != NULL && terms != NULL ? STATUS_OK : FAIL_MEMORY(err);
    if (status == STATUS_OK) {
        struct reduction reduction = {round->method->settings, terms, round->count, 0,
                                      work->scratch};
        for (size_t i = 0; i < round->count; i++) {
            const struct weighted_update *update = &round->updates[i];
            terms[i] = (struct summand){update->update, weight_of(round->method, update)};
            reduction.total += terms[i].weight;
        }
        pieces_open(&work->pieces, sink);
        status = reduce_span(round, &reduction, span, &work->pieces, err);
        status = pieces_close(&work->pieces, status, err);
    }
    free(terms);
    free(work);
    return status;
}
