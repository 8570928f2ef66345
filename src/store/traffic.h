/* How many bytes of models and updates a run has moved, as its sites see it: up is what they sent.
 * The figures are for people, so their file is never synced, and a failure to write it is ignored.
 * Any thread. */
#ifndef ROUNDEL_STORE_TRAFFIC_H
#define ROUNDEL_STORE_TRAFFIC_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

struct traffic {
    uint64_t up_bytes;
    uint64_t down_bytes;
};

enum { TRAFFIC_WHOLE_RUN = 0 };

/* Of a round, or of TRAFFIC_WHOLE_RUN. False if nothing is recorded. For the folder of a swarm
 * under `roundel run`, it is the sum over the peers. */
bool traffic_read(const char *dir, uint32_t round, struct traffic *out);

/* The owner's side. */
struct traffic_log {
    _Atomic uint64_t up_bytes; /* Not yet written. */
    _Atomic uint64_t down_bytes;
    pthread_mutex_t lock;
    uint32_t open_round; /* 0 until there is a model. */
};

void traffic_log_init(struct traffic_log *log);

/* Adds what has been counted to the open round and to the whole run. */
void traffic_log_flush(struct traffic_log *log, const char *dir);

/* Flushes, and counts what follows for that round. */
void traffic_log_open_round(struct traffic_log *log, const char *dir, uint32_t round);

#endif
