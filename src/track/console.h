/* Copies what this process and its children print into a tracked run's log. One thread at a time.
 *
 * Standard output and error are led through tee(1), which passes them on and sends us a copy. Being
 * another process, it delivers the last words of a program that crashes or is killed, and goes on
 * serving children that outlive it. A terminal is stood in for by a pseudo-terminal, so that
 * programs keep their colours, progress bars and line buffering. */
#ifndef ROUNDEL_TRACK_CONSOLE_H
#define ROUNDEL_TRACK_CONSOLE_H

#include "track/tracker.h"

struct console;

/* `*out` is NULL while another run of this process has the console. */
enum status console_start(struct tracker *tracker, struct console **out, struct error *err);

/* Puts the descriptors back, and waits a moment for what is under way. NULL is fine. */
void console_stop(struct console *console);

#endif
