/* The owner's transactions on run.db. history.c reads the same tables. */
#ifndef ROUNDEL_STORE_LEDGER_H
#define ROUNDEL_STORE_LEDGER_H

#include "store/schema.h"
#include "store/snapshot.h"
#include "store/store.h"

enum status ledger_create(const char *dir, struct error *err);
enum status ledger_open(const char *dir, struct db **out, struct error *err);

/* Call snapshot_clear afterwards, also on failure. */
enum status ledger_snapshot(struct db *db, struct snapshot *out, struct error *err);

/* The model files of the last round and of the best; size 0 where there is none. */
enum status ledger_models(struct db *db, struct blob_ref *last, struct blob_ref *best,
                          struct error *err);

/* Size 0 unless that round is kept. */
enum status ledger_find_weights(struct db *db, uint32_t round, struct blob_ref *out,
                                struct error *err);

/* The model file of `round`; size 0 unless that round is kept, with these weights. */
enum status ledger_find_model(struct db *db, uint32_t round, const struct blob_ref *weights,
                              struct blob_ref *out, struct error *err);

enum status ledger_uses_blob(struct db *db, const struct digest *digest, bool *out,
                             struct error *err);

/* Which models stay. `dropped` hears of each blob that some round gives up, before the transaction
 * ends; another round may still use it. */
struct retention {
    uint32_t keep;
    enum status (*dropped)(void *context, const struct digest *digest, struct error *err);
    void *context;
};

struct adopted_models {
    struct stored_model last;
    bool hashed; /* `last` has its SHA-256, and the round's updates are to be recorded. */
    struct stored_model best; /* All zero if the record needs no other. */
};

/* Each is one durable transaction. */
enum status ledger_begin(struct db *db, uint32_t ticket, const struct retention *retention,
                         uint32_t *out_turn, struct error *err);
enum status ledger_reopen(struct db *db, uint32_t patience, struct error *err);
enum status ledger_commit(struct db *db, const struct round_record *round,
                          const struct stored_model *model, const struct retention *retention,
                          struct error *err);
enum status ledger_evaluate(struct db *db, const struct evaluation_record *evaluation,
                            const struct retention *retention, struct error *err);
enum status ledger_adopt(struct db *db, const struct adoption *adoption,
                         const struct adopted_models *models, const struct retention *retention,
                         struct error *err);
enum status ledger_end(struct db *db, const struct ending_record *ending, struct error *err);

/* Makes a new record at `path`, of a stopped run that stands at `from`; see schema_salvage. */
enum status ledger_rebuild(const char *path, const char *old_path, const struct snapshot *from,
                           uint32_t *out_lost, struct error *err);

#endif
