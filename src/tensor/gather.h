/* The blob that a manifest describes, without making it: each of its tensors is read from wherever
 * another blob keeps it. Neighbours stay together, so that many small tensors cost one read. Once
 * filled, any thread may read it. The manifest and the blobs are borrowed. */
#ifndef ROUNDEL_TENSOR_GATHER_H
#define ROUNDEL_TENSOR_GATHER_H

#include "tensor/manifest.h"

struct extent {
    uint64_t offset; /* In the manifest's blob. */
    uint64_t bytes;
    const struct blob *source;
    uint64_t source_offset;
};

/* Starts as all zero but for the manifest. Clear it also after a failure. */
struct gather {
    const struct manifest *manifest;
    struct extent *extents;
    size_t count;
    size_t capacity;
};

/* Says where the next `bytes` of the manifest's data are. */
enum status gather_add(struct gather *gather, uint64_t bytes, const struct blob *source,
                       uint64_t source_offset, struct error *err);

/* Says that all of the data is in `source`, just where the manifest has it. */
enum status gather_add_all(struct gather *gather, const struct blob *source, struct error *err);

/* Finds all of a built manifest's tensors in `source`, by name. STATUS_MISMATCH and a short reason
 * unless that holds just those, and perhaps some under EXTRA_PREFIX. If it does hold such extras,
 * `*out_own` is its own manifest, else NULL; `out_own` may be NULL. */
enum status gather_match(struct gather *gather, const struct blob *source,
                         struct manifest **out_own, struct error *err);

/* The longest header that such a source may have. */
uint64_t gather_header_limit(const struct gather *gather);

/* Like gather_match, for a blob of this machine's own: a mismatch is STATUS_DAMAGED. */
enum status gather_match_own(struct gather *gather, const struct blob *source, struct error *err);

void gather_clear(struct gather *gather);

/* Where in its source the byte at `offset` is. */
uint64_t gather_locate(const struct gather *gather, uint64_t offset);

/* Whether the block lies in one source in one piece. */
bool gather_is_unbroken(const struct gather *gather, const struct block *block);

/* Like blob_view. */
enum status gather_view(const struct gather *gather, const struct block *block, void *scratch,
                        const void **out, struct error *err);

/* Writes the whole blob of a built manifest, with every true bool as 1. */
enum status gather_write(const struct gather *gather, const struct sink *sink, struct error *err);

/* Whether the name starts with EXTRA_PREFIX. */
bool tensor_name_is_extra(const char *name);

#endif
