/* An array as an IDX or npy file holds it, and examples made from such arrays. Any thread. */
#ifndef ROUNDEL_DATA_NDARRAY_H
#define ROUNDEL_DATA_NDARRAY_H

#include <assert.h>

#include "base/limits.h"
#include "data/dataset.h"

static_assert(LIMIT_ARRAY_RANK == SAMPLE_RANK_MAX + 1, "the first dimension counts examples");

/* The letters are NumPy's. */
enum element_kind {
    ELEMENT_FLOAT = 'f',
    ELEMENT_SIGNED = 'i',
    ELEMENT_UNSIGNED = 'u',
    ELEMENT_BOOL = 'b',
    ELEMENT_UTF32 = 'U',
    ELEMENT_BYTES = 'S',
};

/* Borrows `name` and `bytes`. */
struct ndarray {
    const char *name; /* For messages. */
    enum element_kind kind;
    size_t element_bytes;
    bool big_endian;
    bool column_major;
    bool from_idx; /* There bytes are always pixels, and labels cannot be names. */
    size_t rank;
    uint64_t shape[LIMIT_ARRAY_RANK];
    const uint8_t *bytes;
};

/* The size of the elements. Refuses an array that is empty or larger than LIMIT_DATA_BYTES. */
enum status ndarray_size(const struct ndarray *array, uint64_t *out_bytes, struct error *err);

/* Refuses unless the elements take exactly `size` bytes. */
enum status ndarray_check_size(const struct ndarray *array, uint64_t size, struct error *err);

/* These fill an all-zero data set, inputs first. The caller destroys it, also on failure. */
enum status ndarray_to_inputs(const struct data_request *request, const struct ndarray *array,
                              struct dataset *dataset, struct error *err);
enum status ndarray_to_answers(const struct data_request *request, const struct ndarray *array,
                               struct dataset *dataset, struct error *err);

#endif
