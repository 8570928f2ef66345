/* Ctrl-C, SIGTERM and SIGHUP, for commands that must tidy up first. */
#ifndef ROUNDEL_CLI_INTERRUPT_H
#define ROUNDEL_CLI_INTERRUPT_H

#include <stdbool.h>

/* From now on the first such signal is only noted; another, a moment later, ends the process. */
void interrupt_watch(void);

bool interrupt_pending(void);

/* Ends the process by the noted signal, as shells and service managers expect. Returns if none
 * came. */
void interrupt_deliver(void);

#endif
