/* The table of contents of a safetensors blob. Once sealed it is immutable and any thread may read
 * it. Equal tensors and notes give an equal header, whatever order they were added in. */
#ifndef ROUNDEL_TENSOR_MANIFEST_H
#define ROUNDEL_TENSOR_MANIFEST_H

#include "base/blob.h"
#include "tensor/dtype.h"

struct tensor {
    const char *name;
    enum dtype dtype;
    size_t rank;
    const uint64_t *shape;
    uint64_t elements;
    uint64_t bytes;
    uint64_t offset; /* From the start of the blob, not of its data. */
};

struct manifest;

/* Building: create, add, seal. Sealing refuses a name given twice. Arguments are copied. */
enum status manifest_create(struct manifest **out, struct error *err);
enum status manifest_add(struct manifest *manifest, const char *name, enum dtype dtype,
                         const uint64_t *shape, size_t rank, struct error *err);
enum status manifest_add_like(struct manifest *manifest, const struct tensor *tensor,
                              struct error *err);
enum status manifest_add_note(struct manifest *manifest, const char *key, const char *value,
                              struct error *err);
enum status manifest_seal(struct manifest *manifest, struct error *err);

/* Reads and checks the header of anybody's safetensors file; the result is sealed. A file that is
 * not one gives STATUS_INVALID, with what it seems to be instead. */
enum status manifest_read(const struct blob *blob, struct manifest **out, struct error *err);

void manifest_destroy(struct manifest *manifest); /* NULL is fine. */

/* Tensors in the order of their offsets. */
size_t manifest_count(const struct manifest *manifest);
const struct tensor *manifest_at(const struct manifest *manifest, size_t index);
const struct tensor *manifest_find(const struct manifest *manifest, const char *name);

/* A value of `__metadata__`, or NULL. */
const char *manifest_note(const struct manifest *manifest, const char *key);

/* For a manifest that was built: the bytes that precede the first tensor. */
const void *manifest_header(const struct manifest *manifest, size_t *out_size);
enum status manifest_write_header(const struct manifest *manifest, const struct sink *sink,
                                  struct error *err);

uint64_t manifest_blob_bytes(const struct manifest *manifest);

/* Whether `blob` has just the size and the header of a manifest that was built. */
enum status manifest_describes(const struct manifest *manifest, const struct blob *blob, bool *out,
                               struct error *err);

/* Where the first tensor starts. */
uint64_t manifest_data_offset(const struct manifest *manifest);

/* The tensor that holds the byte at `offset`, which lies in the data. */
const struct tensor *manifest_holder(const struct manifest *manifest, uint64_t offset);

/* Neighbouring values of one dtype: a part of a large tensor, or many small ones. Elementwise work
 * goes block by block, so that its cost and memory depend on bytes alone. */
struct block {
    enum dtype dtype;
    uint64_t offset;
    size_t elements;
    size_t bytes;
};

/* The longest block of at most `most_elements` that starts at `offset` and stops by `end`. Both are
 * boundaries between elements, and `offset` is the smaller. */
struct block manifest_block(const struct manifest *manifest, uint64_t offset, uint64_t end,
                            size_t most_elements);

/* Such as "F32[10, 784]". */
#define TENSOR_TEXT_SIZE 160
const char *tensor_describe(const struct tensor *tensor, char out[TENSOR_TEXT_SIZE]);

#endif
