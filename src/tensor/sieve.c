#include "tensor/sieve.h"

#include "tensor/kernels.h"

static bool is_between_elements(const struct manifest *manifest, uint64_t offset)
{
    if (offset == manifest_blob_bytes(manifest)) {
        return true;
    }
    const struct tensor *tensor = manifest_holder(manifest, offset);
    return (offset - tensor->offset) % dtype_width(tensor->dtype) == 0;
}

void sieve_see(struct sieve *sieve, uint64_t offset, const void *bytes, size_t size)
{
    const struct manifest *manifest = sieve->manifest;
    const struct float_kernels *kernels = float_kernels_fastest();
    uint64_t at = offset > manifest_data_offset(manifest) ? offset : manifest_data_offset(manifest);
    uint64_t end = offset + size;
    sieve->doubtful |=
        offset > sieve->seen_bytes || end > manifest_blob_bytes(manifest) ||
        (at < end && !(is_between_elements(manifest, at) && is_between_elements(manifest, end)));
    while (!sieve->doubtful && at < end) {
        struct block block = manifest_block(manifest, at, end, size);
        sieve->doubtful =
            dtype_is_float(block.dtype) &&
            !kernels->all_finite(block.dtype, (const char *)bytes + (at - offset), block.elements);
        at += block.bytes;
    }
    sieve->seen_bytes = end > sieve->seen_bytes ? end : sieve->seen_bytes;
}

bool sieve_is_clean(const struct sieve *sieve)
{
    return !sieve->doubtful && sieve->seen_bytes > 0 &&
           sieve->seen_bytes == manifest_blob_bytes(sieve->manifest);
}
