/* How one site of `roundel run` is started: its invite, command line and environment. */
#ifndef ROUNDEL_NODE_CREW_PLAN_H
#define ROUNDEL_NODE_CREW_PLAN_H

#include "base/file.h"
#include "node/crew.h"

enum { THREAD_VARIABLES = 7 };

/* Points into itself, so it must not move. */
struct crew_plan {
    char name[NAME_SIZE];
    char *const *argv;
    char **environment;

    char *trainer_argv[8];
    char program[PATH_MAX];
    char invite_variable[32 + PATH_MAX];
    char worker_variable[32];
    char *no_proxy_variable;
    char thread_variables[THREAD_VARIABLES][48];
};

/* Has the host write the invite. */
enum status crew_plan_init(struct crew_plan *plan, const struct crew_options *options,
                           const struct host *host, uint32_t index, struct error *err);

/* Only the environment, for worker `number` of a simulation. */
enum status crew_plan_worker(struct crew_plan *plan, const char *address, uint32_t number,
                             struct error *err);
void crew_plan_clear(struct crew_plan *plan);

/* Refuses a program that cannot be started. */
enum status crew_check_command(const char *name, struct error *err);

#endif
