/* Keeping a list of numbers in order while a few come and go. Any thread. */
#ifndef ROUNDEL_BASE_SORTING_H
#define ROUNDEL_BASE_SORTING_H

#include <stddef.h>
#include <stdint.h>

/* Like qsort_r, for `count` items of which the first `sorted` are in order already. */
void sort_in(uint32_t *items, size_t sorted, size_t count,
             int (*compare)(const void *a, const void *b, void *context), void *context);

#endif
