/* One process of a script, under a keeper of its own. Nothing that it starts outlives it, or the
 * caller's process. One thread at a time. */
#ifndef ROUNDEL_SIM_PROCESS_H
#define ROUNDEL_SIM_PROCESS_H

#include <poll.h>
#include <sys/types.h>

#include "base/error.h"
#include "base/lines.h"

/* The command's `main` calls process_keep when it is started under this name. */
#define PROCESS_KEEPER_NAME "roundel-keeper"

_Noreturn void process_keep(char *const *command);

enum { PROCESS_FDS = 3 };

struct process {
    pid_t keeper;
    struct pollfd *fds; /* The caller's: the keeper's line, the output, the errors. */
    struct line_splitter splitters[2]; /* The caller sets their `emit`. */
    bool exited;
    bool failed;
    bool terminated; /* By a signal that asks a process to end. */
    char how[128];   /* Then, such as "exited with status 1". */
};

/* `process_end` follows, whatever the status. */
enum status process_start(struct process *process, char *const *command, char *const *environment,
                          struct error *err);

/* After a poll of `fds`: passes on output, and notes an exit. */
void process_hear(struct process *process);

/* Kills what is left, and passes on the last output. */
void process_end(struct process *process);

#endif
