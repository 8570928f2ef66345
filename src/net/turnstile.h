/* Lets a process join only a few peers at a time. When a swarm starts, each peer joins every other.
 * On a busy machine, joins that all ran at once would all time out just short of their end.
 * Any thread. */
#ifndef ROUNDEL_NET_TURNSTILE_H
#define ROUNDEL_NET_TURNSTILE_H

#include "net/channel.h"

/* Waits for a turn; STATUS_CANCELLED if the channel is. A turn lapses if it takes long, and soon if
 * nobody takes the channel's connection, so absent peers do not keep the present ones waiting. */
enum status turnstile_enter(const struct channel *channel, struct error *err);
void turnstile_leave(const struct channel *channel);

/* Makes those who wait look whether they were cancelled. */
void turnstile_stir(void);

#endif
