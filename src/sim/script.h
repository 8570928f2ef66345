/* A user's program as the workers of a simulation. */
#ifndef ROUNDEL_SIM_SCRIPT_H
#define ROUNDEL_SIM_SCRIPT_H

#include "sim/counter.h"

/* What the workers of one process share. Any thread. */
struct script;

/* `job` and `command` must outlive it. */
enum status script_create(const struct job *job, char *const *command, struct script **out,
                          struct error *err);
void script_destroy(struct script *script); /* NULL is fine. */

/* Keeps one process of the program at work on the tasks of `counter`, on this thread, until the run
 * is over and the process has gone. A process that fails or is stuck loses its client and is
 * replaced. `number` counts the run's workers from 0. */
void script_play(struct script *script, uint32_t number, const struct counter *counter);

#endif
