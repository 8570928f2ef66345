/* Writing sealed rows of run.db, within a transaction. Each replaces what it finds. */
#ifndef ROUNDEL_STORE_ROWS_H
#define ROUNDEL_STORE_ROWS_H

#include "base/record.h"
#include "store/schema.h"

enum status rows_put_round(struct db *db, uint32_t round, int64_t took_ms, const char *sha256,
                           struct error *err);
enum status rows_put_members(struct db *db, const struct member_changes *members,
                             struct error *err);
enum status rows_put_standing(struct db *db, const struct standing *standing, struct error *err);

/* A `time_s` of 0 stands for now. */
enum status rows_put_tally(struct db *db, uint32_t round, enum result_kind kind, double time_s,
                           const struct tally *tally, struct error *err);

/* Notes that the record may lack the round's evaluation, unless it has it. */
enum status rows_put_doubt(struct db *db, uint32_t round, struct error *err);
enum status rows_drop_doubt(struct db *db, uint32_t round, struct error *err);

/* Parts of size 0 get no row. */
enum status rows_put_blobs(struct db *db, uint32_t round, const struct model_refs *refs,
                           const struct blob_ref *whole, struct error *err);

/* The selector's memory, with its blob. */
enum status rows_put_memory(struct db *db, uint32_t round, const struct selector_memory *memory,
                            struct error *err);

#endif
