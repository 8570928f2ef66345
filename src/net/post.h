/* A coordinator's place at an MQTT broker: a tunnel for each lane, whose connections enter by the
 * server's gate. Tells the log when the broker is lost and found. One thread. */
#ifndef ROUNDEL_NET_POST_H
#define ROUNDEL_NET_POST_H

#include "net/gate.h"
#include "net/identity.h"

struct post;

/* STATUS_INVALID if the broker's first answer is a refusal that waiting will not mend. The key must
 * outlive the post, and the gate must run until post_stop. */
enum status post_open(const char *address, const struct key *run_key, struct gate *gate,
                      const struct logger *logger, struct post **out, struct error *err);

/* As for a tunnel. NULL is fine. */
void post_stop(struct post *post);
void post_close(struct post *post);

#endif
