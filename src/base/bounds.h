/* The smaller and the larger of two numbers. */
#ifndef ROUNDEL_BASE_BOUNDS_H
#define ROUNDEL_BASE_BOUNDS_H

#include <stdint.h>

static inline uint64_t min_u64(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline int64_t min_i64(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t max_i64(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

#endif
