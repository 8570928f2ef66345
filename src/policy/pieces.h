/* What both stages of a method write through. Private to this folder. */
#ifndef ROUNDEL_POLICY_PIECES_H
#define ROUNDEL_POLICY_PIECES_H

#include <fenv.h>

#include "base/limits.h"
#include "policy/strategy.h"

/* The least that the sink gets at a time, but for the end. */
#define PIECE_BYTES (256 * KIB)

/* Joins small blocks. While it is open, this thread computes as C prescribes: a host program may
 * flush subnormal numbers to zero, which would change the model's bytes. */
struct pieces {
    const struct sink *sink;
    fenv_t host;
    size_t filled;
    char bytes[PIECE_BYTES + sizeof(double) * STRATEGY_BLOCK_ELEMENTS * STRATEGY_SLOTS_MAX];
};

void pieces_open(struct pieces *pieces, const struct sink *sink);

/* Takes what the caller has put at `bytes + filled`. */
enum status pieces_add(struct pieces *pieces, size_t size, struct error *err);

/* Writes the rest if `status` is STATUS_OK, and otherwise returns that. */
enum status pieces_close(struct pieces *pieces, enum status status, struct error *err);

#endif
