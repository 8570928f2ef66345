#include "tensor/codec_size.h"

#include <math.h>

#include "tensor/chunk.h"

static double bytes_per_value(struct codec codec, double width)
{
    switch (codec.kind) {
    case CODEC_F16:
    case CODEC_BF16:
        return 2;
    case CODEC_INT8:
        return 1;
    case CODEC_TOPK:
        return fmin(codec.fraction * (sizeof(uint16_t) + width), width);
    default:
        return width;
    }
}

uint64_t codec_usual_bytes(struct codec codec, const struct layout *layout)
{
    const struct manifest *weights = layout_weights(layout);
    uint64_t bytes = manifest_blob_bytes(weights);
    for (size_t i = 0; i < manifest_count(weights); i++) {
        const struct tensor *tensor = manifest_at(weights, i);
        if (tensor_is_lossy(layout, tensor)) {
            double each = bytes_per_value(codec, (double)dtype_width(tensor->dtype));
            bytes -= tensor->bytes - (uint64_t)(each * (double)tensor->elements);
        }
    }
    return bytes;
}
