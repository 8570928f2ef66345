/* The table `selector` of run.db: what the selector knows of each member, and under the name '' its
 * memory. Only a run that has any of that gets the table, so that all other records stay as earlier
 * versions know them. */
#ifndef ROUNDEL_STORE_SELECTIONS_H
#define ROUNDEL_STORE_SELECTIONS_H

#include "base/record.h"
#include "store/db.h"

#define SELECTOR_TABLE                                                                             \
    "CREATE TABLE selector (name TEXT PRIMARY KEY, state TEXT NOT NULL, seal) WITHOUT ROWID;"

/* Within a transaction. */
enum status selections_put_members(struct db *db, const struct member_changes *members,
                                   struct error *err);
enum status selections_put_memory(struct db *db, const struct selector_memory *memory,
                                  struct error *err);

/* Adds to `members`, which are in name order. */
enum status selections_read(struct db *db, struct member_record *members, size_t count,
                            struct selector_memory *memory, struct error *err);

#endif
