/* A part of the weights' data, for an all-reduce. Any thread.
 *
 * The blob of a span, be it a slice of one update or a shard of the result, is just its values. No
 * blob is empty, so that of an empty span is one zero byte. */
#ifndef ROUNDEL_TENSOR_SPAN_H
#define ROUNDEL_TENSOR_SPAN_H

#include "tensor/layout.h"

/* Offsets in the weights blob, each at a boundary between elements. */
struct span {
    uint64_t begin;
    uint64_t end;
};

struct span span_whole(const struct layout *layout);

/* From `begin` to `end` parts of `whole`, rounded down to elements. Neighbouring shares give
 * neighbouring spans. */
struct span span_of_share(const struct layout *layout, uint32_t begin, uint32_t end,
                          uint32_t whole);

uint64_t span_blob_bytes(struct span span);

/* STATUS_MISMATCH unless `blob` has that size. */
enum status span_check_blob(struct span span, const struct blob *blob, struct error *err);

#endif
