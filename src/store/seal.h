/* The SQL function seal(A, B, ...). It is part of the format of run.db, and gives the same number
 * on every machine. */
#ifndef ROUNDEL_STORE_SEAL_H
#define ROUNDEL_STORE_SEAL_H

#include <sqlite3.h>

void seal_compute(sqlite3_context *context, int count, sqlite3_value **values);

#endif
