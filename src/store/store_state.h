/* What the files behind store.h share. */
#ifndef ROUNDEL_STORE_STORE_STATE_H
#define ROUNDEL_STORE_STORE_STATE_H

#include <stdatomic.h>
#include <time.h>

#include "base/file.h"
#include "store/holds.h"
#include "store/ledger.h"
#include "store/spool.h"
#include "store/traffic.h"

/* A blob that perhaps no round uses. */
struct loose_blob {
    struct digest digest;
    bool fresh; /* Written since the last commit, so the next may still want it. */
};

struct store {
    char dir[PATH_MAX];
    int lock_fd;
    uint32_t ticket;
    struct spool *spool;
    struct holds holds;
    _Atomic uint64_t drafts;
    struct traffic_log traffic;

    /* For the thread that writes. */
    struct db *db;
    struct retention retention;
    struct snapshot latest;
    struct loose_blob *loose;
    size_t loose_count;
    size_t loose_capacity;
    struct blob_ref copied_model;
    struct blob_ref copied_best;
    bool unsure;  /* The last adoption has failed, and may yet be found whole after a crash. */
    bool gapless; /* The record is known to lack no result. */

    /* For the thread that polls. */
    char live_path[PATH_MAX];
    char stop_path[PATH_MAX];
    char yield_path[PATH_MAX];
    char invites_path[PATH_MAX];
    char lock_path[PATH_MAX];
    struct digest published;
    struct timespec invites_changed;
    int64_t invites_settle_ms;
};

/* What follows a transaction that has taken the fresh blobs that it wants. */
enum status store_settle_round(struct store *store, struct error *err);

#endif
