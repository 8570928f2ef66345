/* Checks an update's values while it arrives and is in the processor's cache, on the guess that it
 * is laid out like the weights. That spares reading it again. One thread at a time. */
#ifndef ROUNDEL_TENSOR_SIEVE_H
#define ROUNDEL_TENSOR_SIEVE_H

#include "tensor/update.h"

/* Starts as all zero but for the manifest, which is layout_weights. */
struct sieve {
    const struct manifest *manifest;
    uint64_t seen_bytes; /* From the start, without a gap. */
    bool doubtful;
};

/* Pieces may come again, with other bytes. */
void sieve_see(struct sieve *sieve, uint64_t offset, const void *bytes, size_t size);

/* Whether it has seen every value, and none that is not finite. */
bool sieve_is_clean(const struct sieve *sieve);

/* Like update_open, but reads no value if the guess was right and `sieve` is clean. That has been
 * shown either nothing or all that was ever written to the blob. */
enum status update_open_sifted(struct blob *blob, const struct sieve *sieve,
                               const struct layout *layout, const struct blob *weights,
                               struct update **out, struct error *err);

#endif
