/* NumPy's zip of arrays. Any thread. */
#ifndef ROUNDEL_DATA_NPZ_H
#define ROUNDEL_DATA_NPZ_H

#include "data/dataset.h"

/* Fills an all-zero data set. The caller destroys it, also on failure. */
enum status npz_parse(const struct data_request *request, const uint8_t *bytes, size_t size,
                      struct dataset *dataset, struct error *err);

/* Whether the regular file is an npz with both parts. Reads only its list of members. */
bool npz_has_test_part(const char *path);

#endif
