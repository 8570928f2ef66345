/* Rows and columns that describe a table instead of belonging to it. Any thread. */
#ifndef ROUNDEL_DATA_CSV_SUMMARY_H
#define ROUNDEL_DATA_CSV_SUMMARY_H

#include "data/dataset.h"

/* Whether the cell is a word such as "Total:" or "Mean (n=40)". */
bool summary_is_caption(const char *cell);

/* Whether every input of the last example is the sum of those above it, and not by mere chance.
 * `dropped` has, for each input, the sum over the rows that were left out. */
bool summary_ends_with_sums(const struct dataset *table, const double *dropped);

/* Whether an input just counts the rows, from 0 or 1. */
bool summary_counts_rows(const struct dataset *table, size_t input);

#endif
