/* A set of byte positions, kept as sorted spans that do not touch. All zero is empty. */
#ifndef ROUNDEL_NET_SPANS_H
#define ROUNDEL_NET_SPANS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct byte_span {
    uint64_t start;
    uint64_t end;
};

struct spans {
    struct byte_span *items; /* The owner frees it. */
    size_t count;
    size_t capacity;
    uint64_t bytes;
};

/* False, with nothing changed, if memory is short. */
bool spans_add(struct spans *spans, struct byte_span span);

/* The first stretch of `within` that is not in the set; empty if there is none. */
struct byte_span spans_gap(const struct spans *spans, struct byte_span within);

#endif
