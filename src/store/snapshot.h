/* A second copy of what it takes to resume, one small file for each kept round. run.db stays the
 * truth: a snapshot is written after its transaction and never synced, and only a repair resumes
 * from one. `dir` is the run folder. For its owner, one thread at a time. */
#ifndef ROUNDEL_STORE_SNAPSHOT_H
#define ROUNDEL_STORE_SNAPSHOT_H

#include "base/record.h"

struct snapshot {
    struct checkpoint run; /* Owns its members; see snapshot_clear. */
    uint32_t turn;
    struct blob_ref whole; /* The model file of that round, and of the best; size 0 if none. */
    struct blob_ref best;
};

void snapshot_clear(struct snapshot *snapshot);

enum status snapshot_write(const char *dir, const struct snapshot *snapshot, struct error *err);

/* The newest sound snapshot of a round below `limit`; STATUS_NOT_FOUND if there is none. */
enum status snapshot_read_before(const char *dir, uint64_t limit, struct snapshot *out,
                                 struct error *err);

/* Removes the snapshots of all other rounds, and drafts. */
enum status snapshot_keep_only(const char *dir, uint32_t first, uint32_t last, struct error *err);

#endif
