/* Keeps NaN and infinities out of a model. */
#ifndef ROUNDEL_TENSOR_FINITE_H
#define ROUNDEL_TENSOR_FINITE_H

#include "tensor/gather.h"

/* Which infinities pass; all zero lets none. */
struct infinities {
    bool all;
    const struct blob *unchanged_from; /* A blob with the same tensors, or NULL. */
};

/* Reads the floating-point values from offset `begin` to `end`. STATUS_MISMATCH, with a reason like
 * "tensor fc.bias holds NaN", at the first that does not pass. */
enum status finite_check(const struct gather *values, uint64_t begin, uint64_t end,
                         struct infinities allowed, struct error *err);

/* The same for all of them. */
enum status finite_check_all(const struct gather *values, struct infinities allowed,
                             struct error *err);

#endif
