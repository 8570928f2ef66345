/* Turns what sites report into the run's timeline. Nothing here fails, only watch_tick and
 * watch_close touch the disk, and every call accepts NULL. Any thread. */
#ifndef ROUNDEL_NODE_WATCH_H
#define ROUNDEL_NODE_WATCH_H

#include "core/message.h"

struct watch;

struct watch *watch_open(const char *dir);

/* A report that is heard again changes nothing. NULL says only that the site is alive. */
void watch_hear(struct watch *watch, const char *name, const struct report *report);

/* The site's process has ended, or is about to. */
void watch_lose(struct watch *watch, const char *name, bool in_good_order);

void watch_commit(struct watch *watch, uint32_t round);

/* Notices silence, and writes. One thread at a time. */
void watch_tick(struct watch *watch);

/* Writes the rest, unless the folder is no longer the run's. */
void watch_close(struct watch *watch, bool folder_lost);

#endif
