/* A safetensors blob, as a model file, a layout, a founder's blob and an update. Tensors must tile
 * the file and survive rewriting, and no NaN may get in.
 *
 * An input that starts with "{" is a header on one line, followed by the data. It gets its length
 * here, so that a mutation may change that. */
#include "fuzz.h"
#include "tensor/founding.h"
#include "tensor/gather.h"
#include "tensor/layout_private.h"
#include "tensor/update.h"

/* A few bytes of layout can describe terabytes. */
#define MADE_BYTES_MAX (64 * KIB)

static struct blob *blob_from(struct buffer buffer)
{
    struct error err;
    struct blob *blob;
    /* Just that size, so that a sanitizer sees any step beyond it. */
    char *bytes = realloc(buffer.bytes, buffer.size > 0 ? buffer.size : 1);
    CHECK(bytes != NULL);
    MUST(blob_adopt(bytes, buffer.size, "input", &blob, &err));
    return blob;
}

static struct blob *blob_of_zeros(const struct manifest *manifest)
{
    size_t header_size;
    const void *header = manifest_header(manifest, &header_size);
    size_t size = manifest_blob_bytes(manifest);
    char *bytes = calloc(size, 1);
    CHECK(bytes != NULL);
    return blob_from((struct buffer){memcpy(bytes, header, header_size), size, size});
}

static struct blob *founder_blob(const struct layout *layout, bool with_values)
{
    struct error err;
    struct manifest *manifest;
    MUST(founding_manifest(layout, with_values, &manifest, &err));
    struct blob *blob = blob_of_zeros(manifest);
    manifest_destroy(manifest);
    return blob;
}

/* Goes by the bits, and shares nothing with the kernels under test. */
static void check_finite(enum dtype dtype, const void *values, size_t count, bool may_be_infinite)
{
    static const uint64_t exponents[] = {[DTYPE_F64] = UINT64_C(0x7FF) << 52,
                                         [DTYPE_F32] = 0xFFU << 23,
                                         [DTYPE_F16] = 0x1FU << 10,
                                         [DTYPE_BF16] = 0xFFU << 7};
    size_t width = dtype_width(dtype);
    for (size_t i = 0; dtype_is_float(dtype) && i < count; i++) {
        uint64_t bits = 0;
        memcpy(&bits, (const char *)values + i * width, width);
        bits &= ~(UINT64_C(1) << ((8 * width - 1) % 64));
        CHECK(bits < exponents[dtype] || (may_be_infinite && bits == exponents[dtype]));
    }
}

static const char *values_of(const struct blob *blob, const struct tensor *tensor)
{
    return (const char *)blob_memory(blob) + tensor->offset;
}

static void check_holds_no_nan(const struct blob *blob)
{
    struct error err;
    struct manifest *manifest;
    MUST(manifest_read(blob, &manifest, &err));
    for (size_t i = 0; i < manifest_count(manifest); i++) {
        const struct tensor *tensor = manifest_at(manifest, i);
        check_finite(tensor->dtype, values_of(blob, tensor), tensor->elements, true);
    }
    manifest_destroy(manifest);
}

static void check_tiles(const struct manifest *manifest, uint64_t size)
{
    uint64_t covered = manifest_data_offset(manifest);
    for (size_t i = 0; i < manifest_count(manifest); i++) {
        const struct tensor *tensor = manifest_at(manifest, i);
        CHECK(tensor->offset == covered && manifest_find(manifest, tensor->name) == tensor);
        CHECK(tensor->elements <= size);
        CHECK(tensor->bytes == tensor->elements * dtype_width(tensor->dtype));
        covered += tensor->bytes;
    }
    CHECK(covered == size);
}

/* Written again in the canonical order, a model file holds the same tensors. */
static void check_rewritten(const struct blob *file, const struct manifest *manifest,
                            const struct layout *layout)
{
    struct error err;
    struct gather gather = {.manifest = layout_weights(layout)};
    struct buffer written = {0};
    struct sink sink = buffer_sink(&written);
    MUST(gather_match(&gather, file, NULL, &err));
    MUST(gather_write(&gather, &sink, &err));
    gather_clear(&gather);
    struct blob *blob = blob_from(written);
    struct manifest *again;
    MUST(manifest_read(blob, &again, &err));
    CHECK(manifest_count(again) == manifest_count(manifest));
    for (size_t i = 0; i < manifest_count(manifest); i++) {
        const struct tensor *was = manifest_at(manifest, i);
        const struct tensor *now = manifest_find(again, was->name);
        CHECK(now != NULL && tensor_is_like(was, now));
        CHECK(was->dtype == DTYPE_BOOL ||
              memcmp(values_of(file, was), values_of(blob, now), was->bytes) == 0);
    }
    manifest_destroy(again);
    blob_release(blob);
}

static struct blob *founded_part(const struct founding *founding, const struct manifest *part)
{
    if (part == NULL) {
        return NULL;
    }
    struct error err;
    struct buffer written = {0};
    struct sink sink = buffer_sink(&written);
    MUST(founding_write(founding, part, &sink, &err));
    CHECK(written.size == manifest_blob_bytes(part));
    return blob_from(written);
}

/* A run that has been founded has a readable model file, and takes its own weights as an update. */
static void check_founded(struct founding *founding)
{
    struct error err;
    const struct layout *layout = founding_layout(founding);
    struct blob *weights = founded_part(founding, layout_weights(layout));
    struct blob *frozen = founded_part(founding, layout_frozen(layout));
    struct buffer written = {0};
    struct sink sink = buffer_sink(&written);
    MUST(layout_assemble(layout, frozen, weights, &sink, &err));
    struct blob *model = blob_from(written);
    check_holds_no_nan(model);
    struct update *update;
    MUST(update_open(weights, layout, weights, &update, &err));
    update_close(update);
    blob_release(model);
    blob_release(frozen);
    blob_release(weights);
    founding_close(founding);
}

static void check_encoded(const struct layout *layout)
{
    struct error err;
    struct blob *first;
    struct blob *second;
    struct layout *again;
    MUST(layout_encode(layout, &first, &err));
    MUST(layout_decode(first, &again, &err));
    MUST(layout_encode(again, &second, &err));
    CHECK(blob_ref_equal(blob_ref(first), blob_ref(second)));
    layout_destroy(again);
    blob_release(second);
    blob_release(first);
}

/* The model that updates in the corpus are for. */
static const struct layout *known_layout(void)
{
    static struct layout *layout;
    if (layout == NULL) {
        static const enum dtype dtypes[] = {DTYPE_F32, DTYPE_F16, DTYPE_BF16, DTYPE_F64, DTYPE_I8};
        struct error err;
        MUST(layout_create(&layout, &err));
        for (size_t i = 0; i < COUNT_OF(dtypes); i++) {
            MUST(layout_add(layout, (char[]){(char)('a' + i), '\0'}, dtypes[i], (uint64_t[]){2}, 1,
                            ROLE_PARAMETER, NULL, &err));
        }
        MUST(layout_seal(layout, &err));
    }
    return layout;
}

static void try_as_update(struct blob *blob)
{
    static struct blob *weights;
    const struct manifest *manifest = layout_weights(known_layout());
    weights = weights != NULL ? weights : blob_of_zeros(manifest);
    struct error err;
    struct update *update;
    if (!ACCEPTS(update_open(blob, known_layout(), weights, &update, &err), STATUS_MISMATCH)) {
        return;
    }
    for (size_t i = 0; i < manifest_count(manifest); i++) {
        const struct tensor *tensor = manifest_at(manifest, i);
        struct block block = {tensor->dtype, tensor->offset, tensor->elements, tensor->bytes};
        double scratch[2];
        const void *values;
        MUST(update_view(update, &block, scratch, &values, &err));
        check_finite(block.dtype, values, block.elements, false);
    }
    const struct blob *holder;
    const struct tensor *extra = update_extra(update, "x", &holder);
    if (extra != NULL) {
        check_finite(extra->dtype, values_of(holder, extra), extra->elements, false);
    }
    update_close(update);
}

static void try_as_model_file(struct blob *blob, const struct manifest *manifest)
{
    static struct blob *founder;
    founder = founder != NULL ? founder : founder_blob(known_layout(), false);
    struct error err;
    struct layout *layout;
    if (ACCEPTS(layout_from_file(blob, &layout, &err), STATUS_INVALID)) {
        check_rewritten(blob, manifest, layout);
        check_encoded(layout);
        layout_destroy(layout);
    }
    if (ACCEPTS(founding_check_file(blob, &err), STATUS_INVALID)) {
        check_holds_no_nan(blob);
        struct founding *founding;
        if (ACCEPTS(founding_open(founder, blob, &founding, &err), STATUS_MISMATCH)) {
            check_founded(founding);
        }
    }
}

static void try_as_layout(const struct blob *blob)
{
    struct error err;
    struct layout *layout;
    if (!ACCEPTS(layout_decode(blob, &layout, &err), STATUS_INVALID)) {
        return;
    }
    check_encoded(layout);
    (void)ACCEPTS(layout_check(layout, known_layout(), &err), STATUS_MISMATCH);
    if (!layout->provisional && manifest_blob_bytes(layout_whole(layout)) <= MADE_BYTES_MAX) {
        MUST(layout_check(layout, layout, &err));
        struct founding *founding;
        struct blob *sent = founder_blob(layout, true);
        MUST(founding_open(sent, NULL, &founding, &err));
        check_founded(founding);
        blob_release(sent);
    }
    layout_destroy(layout);
}

bool fuzz_one(const uint8_t *bytes, size_t size)
{
    struct buffer input = {0};
    if (size > 0 && bytes[0] == '{') {
        const uint8_t *end = memchr(bytes, '\n', size);
        uint64_t length = end != NULL ? (size_t)(end - bytes) + 1 : size;
        fuzz_append(&input, &length, sizeof length);
    }
    fuzz_append(&input, bytes, size);
    struct blob *blob = blob_from(input);
    struct error err;
    struct founding *founding;
    if (ACCEPTS(founding_open(blob, NULL, &founding, &err), STATUS_MISMATCH)) {
        check_founded(founding);
    }
    try_as_update(blob);
    struct manifest *manifest;
    bool accepted = ACCEPTS(manifest_read(blob, &manifest, &err), STATUS_INVALID);
    if (accepted) {
        check_tiles(manifest, blob_ref(blob)->size);
        try_as_model_file(blob, manifest);
        try_as_layout(blob);
        manifest_destroy(manifest);
    }
    blob_release(blob);
    return accepted;
}
