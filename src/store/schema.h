/* The tables of run.db, and telling whether they can be trusted. SQLite's own check finds broken
 * pages but not a changed value, so every row ends in a seal: a hash of its other columns. */
#ifndef ROUNDEL_STORE_SCHEMA_H
#define ROUNDEL_STORE_SCHEMA_H

#include <stdbool.h>

#include "store/db.h"

/* Values of `result.kind`. A doubt says that a peer may have missed that round's evaluation. */
enum result_kind { RESULT_UPDATE, RESULT_EVALUATION, RESULT_DOUBT };

/* What each table's seal must be. */
#define RUN_SEAL                                                                                   \
    "seal(state, reason, turn, ticket, round, evaluated_round, best_round, best_value, misses)"
#define ROUND_SEAL "seal(number, round.took_ms, sha256)"
#define RESULT_SEAL "seal(round, kind, site, excluded, examples, result.took_ms, time, metrics)"
#define BLOB_SEAL "seal(round, kind, digest, size)"
#define MEMBER_SEAL "seal(name, has_left, dismissed, pace_ms, receipt_round, receipt_update)"

/* Makes the record of a run that has not begun. */
enum status schema_create(const char *path, struct error *err);

/* STATUS_DAMAGED unless all of the file is sound. */
enum status schema_open(const char *path, struct db **out, struct error *err);

/* A run gets the tables `sync`, `selector` and `privacy` only once it has something to put there,
 * so that all other records stay as earlier versions know them. */
enum status schema_has_table(struct db *db, const char *name, bool *out, struct error *err);

/* It holds an adapted interval. */
enum status schema_add_sync(struct db *db, struct error *err);

/* For a row that passes SQLite's check and yet cannot be right. */
enum status schema_fail_damaged(const char *path, struct error *err);

/* Copies rounds 0 to `last` from the damaged database at `path`, less those that have a row which
 * cannot be trusted. `*out_lost` counts such rounds from 1 on. */
enum status schema_salvage(struct db *to, const char *path, uint32_t last, uint32_t *out_lost,
                           struct error *err);

#endif
