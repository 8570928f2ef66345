/* Tables as people save them; docs/data.md has the rules. Any thread. */
#ifndef ROUNDEL_DATA_CSV_H
#define ROUNDEL_DATA_CSV_H

#include "data/dataset.h"

/* Fills an all-zero data set. The caller destroys it, also on failure. */
enum status csv_parse(const struct data_request *request, const uint8_t *bytes, size_t size,
                      struct dataset *dataset, struct error *err);

#endif
