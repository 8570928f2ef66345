/* Bytes that belong to somebody else. */
#ifndef ROUNDEL_BASE_PIECE_H
#define ROUNDEL_BASE_PIECE_H

#include <stddef.h>

struct piece {
    const void *bytes;
    size_t size;
};

#endif
