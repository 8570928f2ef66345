/* The unit of packing: up to CHUNK_VALUES neighbouring values of one tensor, counted from its
 * start. For this folder only. One thread at a time. */
#ifndef ROUNDEL_TENSOR_CHUNK_H
#define ROUNDEL_TENSOR_CHUNK_H

#include <fenv.h>

#include "base/limits.h"
#include "tensor/codec.h"
#include "tensor/gather.h"
#include "tensor/kernels.h"

enum {
    CHUNK_VALUES = 4096,
    CHUNK_BYTES = CHUNK_VALUES * sizeof(double),
    CHUNK_PACKED_BYTES = 3 + CHUNK_VALUES * (2 + sizeof(double)), /* A list of every value. */
    /* A tensor of no more values has little to save, and may be a scale that matters much. */
    CHUNK_EXACT_VALUES = 64,
};

/* While it is open, this thread computes as C prescribes: a host program may flush subnormal
 * numbers to zero, and then the two ends would differ. */
struct chunk {
    const struct coding *coding;
    const struct float_kernels *kernels;
    struct gather base;
    fenv_t host;

    /* Set by chunk_seek. */
    const struct tensor *tensor;
    struct block block;
    bool lossy;

    const void *before;          /* The base's bytes. */
    double change[CHUNK_VALUES]; /* Once chunk_subtract has said yes, */
    double largest;              /* with the largest magnitude in it. */
    double sums[CHUNK_VALUES];
    char before_scratch[CHUNK_BYTES];
    char values[CHUNK_BYTES]; /* What the packed chunk stands for. */
    unsigned char packed[CHUNK_PACKED_BYTES];
};

enum status chunk_open(const struct coding *coding, struct chunk **out, struct error *err);
void chunk_close(struct chunk *chunk);

/* Whether a codec may round the tensor's values. */
bool tensor_is_lossy(const struct layout *layout, const struct tensor *tensor);

/* Moves to the chunk that starts at this offset of layout_weights. */
void chunk_seek(struct chunk *chunk, uint64_t offset);
enum status chunk_read_base(struct chunk *chunk, struct error *err);

/* These two need the base to have been read. Subtracting says no unless the chunk is lossy and
 * finite. Packing fills `packed`, whose size it returns, and `values`. */
bool chunk_subtract(struct chunk *chunk, const void *values);
size_t chunk_pack(struct chunk *chunk, const void *values);

/* Packed chunks, one after another. */
struct chunk_reader {
    const struct blob *blob;
    uint64_t offset; /* Of the next. */
    uint64_t end;
    const unsigned char *window;
    size_t window_bytes;
    char scratch[256 * KIB];
};

/* The caller frees `*out`. */
enum status chunk_reader_create(const struct blob *blob, uint64_t offset, uint64_t size,
                                struct chunk_reader **out, struct error *err);

/* Takes the chunks of `span`, and writes their values unless `sink` is NULL. STATUS_MISMATCH, with
 * a short reason that names the tensor, for one that is malformed. */
enum status chunk_unpack_all(struct chunk *chunk, struct chunk_reader *reader, struct span span,
                             const struct sink *sink, struct error *err);

/* STATUS_MISMATCH if bytes are left over. */
enum status chunk_reader_finish(const struct chunk_reader *reader, struct error *err);

#endif
