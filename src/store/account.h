/* The table `privacy` of run.db, with one row: what central privacy has spent. Only such a run gets
 * the table, so that all other records stay as earlier versions know them. */
#ifndef ROUNDEL_STORE_ACCOUNT_H
#define ROUNDEL_STORE_ACCOUNT_H

#include "base/record.h"
#include "store/db.h"

#define PRIVACY_TABLE                                                                              \
    "CREATE TABLE privacy (releases INTEGER NOT NULL, epsilon TEXT NOT NULL,"                      \
    " clip TEXT NOT NULL, seal);"

/* Within a transaction. */
enum status account_put(struct db *db, const struct privacy_account *account, struct error *err);

/* All zero if nothing has been spent. The second is for any process; see db_scan. */
enum status account_read(struct db *db, struct privacy_account *out, struct error *err);
enum status account_scan(const char *path, struct privacy_account *out, struct error *err);

#endif
