/* The inside of a manifest, for this folder only. */
#ifndef ROUNDEL_TENSOR_MANIFEST_PRIVATE_H
#define ROUNDEL_TENSOR_MANIFEST_PRIVATE_H

#include "tensor/manifest.h"
#include "tensor/notes.h"

#define METADATA_KEY "__metadata__"

/* The header's length, which precedes it. */
enum { LENGTH_BYTES = 8 };

struct manifest {
    struct tensor *tensors;
    size_t count;
    size_t capacity;
    const struct tensor **by_name;
    struct notes notes;
    char *header; /* NULL in a manifest that was read. */
    uint64_t data_offset;
    uint64_t blob_bytes; /* Zero until sealed. */
};

/* Checks the arguments against the limits and copies them; the offset is zero. */
enum status tensor_init(struct tensor *tensor, const char *name, enum dtype dtype,
                        const uint64_t *shape, size_t rank, struct error *err);
void tensor_clear(struct tensor *tensor);

/* Whether dtype and shape are equal. */
bool tensor_is_like(const struct tensor *a, const struct tensor *b);

/* Sorts the notes and fills `by_name`, once the tensors are in their final order. */
enum status manifest_index(struct manifest *manifest, struct error *err);

/* The canonical header, with its length before it, for tensors whose offsets count from the start
 * of the data. The caller frees `*out`. */
enum status header_write(const struct manifest *manifest, char **out, size_t *out_size,
                         struct error *err);

/* Like manifest_read, for a blob that a site sent. A flaw, or a header longer than `limit_bytes`,
 * gives STATUS_MISMATCH and a short reason that does not name the blob. */
enum status header_read(const struct blob *blob, uint64_t limit_bytes, struct manifest **out,
                        struct error *err);

/* What a file that is not safetensors seems to be, and the remedy, from its first bytes. Completes
 * "FILE ...". */
enum { SNIFF_BYTES = 512 };
const char *file_kind_advice(const unsigned char *start, size_t size);

#endif
