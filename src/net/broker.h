/* One MQTT 5 connection with one subscription, dialled again whenever it is lost. It counts as
 * ready only once a message to itself has come back, which also finds the size that the broker lets
 * pass. The login and the CA come from the environment. One thread at a time. */
#ifndef ROUNDEL_NET_BROKER_H
#define ROUNDEL_NET_BROKER_H

#include <poll.h>
#include <stddef.h>

#include "base/address.h"

/* Topics are named by what follows the address's prefix. */
#define TOPIC_NAME_SIZE 48

struct broker_options {
    const char *address;
    const char *inbox;    /* The topic to subscribe to. No other is longer. */
    size_t message_bytes; /* The largest that it should try. */
    /* Called within broker_turn, with whatever anybody has published there. */
    void (*receive)(void *context, const uint8_t *message, size_t size);
    void *context;
};

struct broker;

/* Dials nobody yet. The strings are copied. */
enum status broker_create(const struct broker_options *options, struct broker **out,
                          struct error *err);
void broker_destroy(struct broker *broker); /* NULL is fine. */

/* What to wait for, no longer than 100 ms, before the next turn. True if there is no need to. */
bool broker_watch(struct broker *broker, struct pollfd *out);

/* Fails once for each attempt to connect that does: STATUS_REFUSED if a setting has to change, else
 * STATUS_UNREACHABLE. Losing a ready connection is no failure. Looking up the host may block. */
enum status broker_turn(struct broker *broker, short events, int64_t now_ms, struct error *err);

/* The size of the largest message that passes; 0 unless it is ready. */
size_t broker_message_bytes(const struct broker *broker);

/* Whether a message would leave at once, and whether the broker has confirmed them all. */
bool broker_has_room(const struct broker *broker);
bool broker_is_idle(const struct broker *broker);

/* With QoS 1. A message without room waits; one that cannot wait, or is too large, is dropped. */
void broker_publish(struct broker *broker, const char *topic, const void *message, size_t size);

#endif
