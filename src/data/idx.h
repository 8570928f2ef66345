/* IDX, the format of MNIST, and the names that its files go by. Any thread. */
#ifndef ROUNDEL_DATA_IDX_H
#define ROUNDEL_DATA_IDX_H

#include <limits.h>

#include "data/ndarray.h"

bool idx_has_magic(const uint8_t *bytes, size_t size);

/* The size that the whole file should have, from its first bytes. */
enum status idx_declared_size(const char *name, const uint8_t *bytes, size_t size, uint64_t *out,
                              struct error *err);

/* `out` borrows `name` and `bytes`. */
enum status idx_parse(const char *name, const uint8_t *bytes, size_t size, struct ndarray *out,
                      struct error *err);

enum status idx_find_images(const char *folder, enum data_part part, char out[PATH_MAX],
                            struct error *err);
enum status idx_find_labels(const char *images_path, char out[PATH_MAX], struct error *err);

#endif
