/* NumPy's file of one array. Any thread. */
#ifndef ROUNDEL_DATA_NPY_H
#define ROUNDEL_DATA_NPY_H

#include "data/ndarray.h"

/* Parses a file of `size` bytes, looking at no more than the first LIMIT_NPY_HEADER_BYTES. `out`
 * borrows `name` and `bytes`. */
enum status npy_parse(const char *name, const uint8_t *bytes, uint64_t size, struct ndarray *out,
                      struct error *err);

/* The size of the whole file, by the header that `bytes` start with. */
enum status npy_declared_size(const char *name, const uint8_t *bytes, size_t size, uint64_t *out,
                              struct error *err);

#endif
