#include "tensor/finite.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/limits.h"
#include "base/text.h"
#include "tensor/kernels.h"

enum { SCAN_ELEMENTS = 32 * KIB };

struct scan {
    const struct gather *values;
    struct infinities allowed;
    struct gather before; /* Filled at the first infinity, which most models never show. */
    char *scratch;
    char *before_scratch;
};

/* Goes through a block that holds something non-finite. */
static enum status inspect(struct scan *scan, const struct block *block, const char *bytes,
                           struct error *err)
{
    const void *before = NULL;
    if (scan->allowed.unchanged_from != NULL) {
        if (scan->before.count == 0) {
            TRY(gather_match_own(&scan->before, scan->allowed.unchanged_from, err));
        }
        TRY(gather_view(&scan->before, block, scan->before_scratch, &before, err));
    }
    size_t width = dtype_width(block->dtype);
    for (size_t at = 0; at < block->bytes; at += width) {
        double value = float_load(block->dtype, bytes + at);
        if (isfinite(value)) {
            continue;
        }
        bool unchanged =
            before != NULL && memcmp(bytes + at, (const char *)before + at, width) == 0;
        if (isnan(value) || !(scan->allowed.all || unchanged)) {
            char text[DOUBLE_TEXT_SIZE];
            return FAIL(err, STATUS_MISMATCH, "tensor %.200s holds %s",
                        manifest_holder(scan->values->manifest, block->offset + at)->name,
                        text_from_double(value, text));
        }
    }
    return STATUS_OK;
}

static enum status scan_range(struct scan *scan, uint64_t begin, uint64_t end, struct error *err)
{
    const struct float_kernels *kernels = float_kernels_fastest();
    for (uint64_t offset = begin; offset < end;) {
        struct block block = manifest_block(scan->values->manifest, offset, end, SCAN_ELEMENTS);
        if (dtype_is_float(block.dtype)) {
            const void *bytes;
            TRY(gather_view(scan->values, &block, scan->scratch, &bytes, err));
            if (!kernels->all_finite(block.dtype, bytes, block.elements)) {
                TRY(inspect(scan, &block, bytes, err));
            }
        }
        offset += block.bytes;
    }
    return STATUS_OK;
}

enum status finite_check(const struct gather *values, uint64_t begin, uint64_t end,
                         struct infinities allowed, struct error *err)
{
    if (begin == end) {
        return STATUS_OK;
    }
    size_t widest = SCAN_ELEMENTS * sizeof(double);
    size_t room = end - begin < widest ? end - begin : widest;
    char *scratch = malloc(2 * room);
    if (scratch == NULL) {
        return FAIL_MEMORY(err);
    }
    struct scan scan = {values, allowed, {.manifest = values->manifest}, scratch, scratch + room};
    enum status status = scan_range(&scan, begin, end, err);
    gather_clear(&scan.before);
    free(scratch);
    return status;
}

enum status finite_check_all(const struct gather *values, struct infinities allowed,
                             struct error *err)
{
    return finite_check(values, manifest_data_offset(values->manifest),
                        manifest_blob_bytes(values->manifest), allowed, err);
}
