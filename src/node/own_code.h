/* A job's own strategy and selector, which run in a Python child; docs/own-algorithms.md has their
 * side. One thread at a time, except for own_code_cancel.
 *
 * A call that the code fails, by an exception, by dying or by taking longer than the job's
 * `give_up`, logs the traceback, gives STATUS_FAILED and commits nothing. */
#ifndef ROUNDEL_NODE_OWN_CODE_H
#define ROUNDEL_NODE_OWN_CODE_H

#include "base/log.h"
#include "job/job.h"
#include "node/global_model.h"
#include "policy/own.h"

struct own_code;

/* Loads the classes, or gives STATUS_INVALID; so does a job that was not read from a file. `*out`
 * is NULL if the job has none. The job and the calling thread must outlive the result. */
enum status own_code_open(const struct job *job, const struct logger *logger, struct own_code **out,
                          struct error *err);

/* NULL is fine for these three. */
void own_code_close(struct own_code *code);
void own_code_set_logger(struct own_code *code, const struct logger *logger);

/* Any thread. A call that is under way, and every later one, gives STATUS_CANCELLED, unless it has
 * begun to commit. The core takes that status once it has been told to stop. */
void own_code_cancel(struct own_code *code);

/* For strategy_python, in place of global_model_advance. The weights may hold further tensors under
 * EXTRA_PREFIX, and the state is NULL if it is empty. */
enum status own_code_advance(struct own_code *code, struct store *store,
                             const struct global_model *model,
                             const struct weighted_update *updates, size_t count,
                             struct round_record *round, struct blob **out_weights,
                             struct blob **out_state, struct error *err);

/* For ACTION_SELECT: fills in the draw's answer. Its state is stored, and awaits the commit. */
enum status own_code_select(struct own_code *code, struct store *store, struct own_draw *draw,
                            struct error *err);

#endif
