#include "tensor/span.h"

#include <assert.h>
#include <inttypes.h>

struct span span_whole(const struct layout *layout)
{
    const struct manifest *weights = layout_weights(layout);
    return (struct span){manifest_data_offset(weights), manifest_blob_bytes(weights)};
}

static uint64_t boundary(const struct layout *layout, uint32_t parts, uint32_t whole)
{
    struct span all = span_whole(layout);
    uint64_t bytes = all.end - all.begin;
    uint64_t offset = all.begin + bytes / whole * parts + bytes % whole * parts / whole;
    if (offset == all.end) {
        return offset;
    }
    const struct tensor *tensor = manifest_holder(layout_weights(layout), offset);
    return offset - (offset - tensor->offset) % dtype_width(tensor->dtype);
}

struct span span_of_share(const struct layout *layout, uint32_t begin, uint32_t end, uint32_t whole)
{
    assert(begin <= end && end <= whole && whole > 0);
    return (struct span){boundary(layout, begin, whole), boundary(layout, end, whole)};
}

uint64_t span_blob_bytes(struct span span)
{
    return span.begin < span.end ? span.end - span.begin : 1;
}

enum status span_check_blob(struct span span, const struct blob *blob, struct error *err)
{
    if (blob_ref(blob)->size == span_blob_bytes(span)) {
        return STATUS_OK;
    }
    return FAIL(err, STATUS_MISMATCH,
                "a part of the model has %" PRIu64 " bytes, not %" PRIu64
                "; run the same Roundel at every peer",
                blob_ref(blob)->size, span_blob_bytes(span));
}
