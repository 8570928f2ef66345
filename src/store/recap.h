/* The results of past rounds, passed from one peer's record to another that has missed them.
 * Requests and pieces are JSON arrays that fit in a message, and come as new references. */
#ifndef ROUNDEL_STORE_RECAP_H
#define ROUNDEL_STORE_RECAP_H

#include "store/store.h"

/* What the record lacks, or NULL if it is whole. On the store's writing thread. Quick once it has
 * given NULL, until store_adopt leaves another gap. */
enum status recap_request(struct store *store, json_t **out, struct error *err);

/* As much of `request` as the record in `dir` has and a piece takes; perhaps nothing. Any thread.
 * STATUS_INVALID for what is no request. */
enum status recap_answer(const char *dir, json_t *request, json_t **out, struct error *err);

/* Takes what the record lacks from `piece`, in one transaction, and says whether that was anything.
 * On the store's writing thread. STATUS_INVALID for what is no piece. */
enum status recap_import(struct store *store, json_t *piece, bool *out_gained, struct error *err);

#endif
