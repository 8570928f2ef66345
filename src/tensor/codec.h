/* Packing values as their change from a model that both ends hold. docs/protocol.md gives the
 * format. Work goes chunk by chunk, and every processor gets the same bytes. Any thread.
 *
 * Only floating-point parameters lose precision. What a codec cannot express, such as a NaN, goes
 * as it is, so the checks of what was unpacked find it. */
#ifndef ROUNDEL_TENSOR_CODEC_H
#define ROUNDEL_TENSOR_CODEC_H

#include "base/space.h"
#include "tensor/span.h"

enum codec_kind { CODEC_NONE, CODEC_F16, CODEC_BF16, CODEC_INT8, CODEC_TOPK };

struct codec {
    enum codec_kind kind;
    double fraction; /* For CODEC_TOPK: above 0, and at most 1. */
};

/* What both ends must agree on. Unpacking does not need the codec. */
struct coding {
    struct codec codec;
    const struct layout *layout; /* The run's: a site's own may give other roles. */
    const struct blob *base;     /* Weights, or NULL for all zeros. */
};

/* Updates. */

/* How many values a site has to remember from one update to the next; 0 except for top-k. */
uint64_t codec_residual_count(const struct coding *coding);

/* Packs an update of this machine's own, in memory; its extras stay as they are. `residual`, at
 * first all zero, is added to the change and becomes what has not been sent. A failure spoils it.
 * With NULL, top-k leaves nothing out. */
enum status codec_pack_update(const struct coding *coding, const struct blob *update,
                              float *residual, struct blob **out, struct error *err);

/* Makes the blob for update_open, which has yet to check the values. One that is not packed is
 * given back, as a new reference. STATUS_MISMATCH, with a short reason, if `packed` is at fault. */
enum status codec_unpack_update(const struct coding *coding, struct blob *packed,
                                const struct space *space, struct blob **out, struct error *err);

/* A relay's mean is packed like an update, with notes as in tensor/sum.h. Reading its weight fails
 * as codec_unpack_update does. */
enum status codec_pack_mean(const struct coding *coding, const struct blob *mean, uint64_t weight,
                            const char *label, struct blob **out, struct error *err);
enum status codec_mean_weight(const struct coding *coding, const struct blob *packed, uint64_t *out,
                              struct error *err);

/* Spans, for an all-reduce. They come from codec_align, and their blobs are as span.h says. */

/* Rounds both ends down to chunks, so neighbours stay neighbours. */
struct span codec_align(const struct layout *layout, struct span span);

/* What `span` packs into at worst. */
uint64_t codec_most_bytes(const struct layout *layout, struct span span);

/* Copies the part of a packed update that covers `span`. */
enum status codec_slice_update(const struct coding *coding, const struct blob *packed,
                               struct span span, struct blob **out, struct error *err);

/* Packs the blob that `values` writes. Top-k leaves nothing out. */
enum status codec_pack_span(const struct coding *coding, struct span span,
                            const struct blob_source *values, const struct sink *packed,
                            struct error *err);

/* Fails as codec_unpack_update does. */
enum status codec_unpack_span(const struct coding *coding, struct span span,
                              const struct blob *packed, const struct space *space,
                              struct blob **out, struct error *err);

/* Whole weights. */

/* Packs the weights that `next` writes into `patch`, and writes to `rounded` what unpacking that
 * gives. Weights that carry extras go to `rounded` as they are, and nothing to `patch`. */
enum status codec_pack_weights(const struct coding *coding, const struct blob_source *next,
                               const struct sink *patch, const struct sink *rounded,
                               struct error *err);

/* Fails as codec_unpack_update does. */
enum status codec_unpack_weights(const struct coding *coding, const struct blob *patch,
                                 const struct space *space, struct blob **out, struct error *err);

#endif
