/* A relay: a hub for the sites below, and a site's network to the coordinator above. These calls
 * belong to one thread. */
#ifndef ROUNDEL_NODE_RELAY_H
#define ROUNDEL_NODE_RELAY_H

#include "node/hub.h"

/* Where a relay listens, and its sites dial, unless they are told. */
#define RELAY_PORT 7444

struct relay;

struct relay_options {
    const char *invite_path;
    uint32_t sites;
    const char *dir;               /* Or NULL. */
    const struct endpoint *listen; /* Likewise. */
};

/* Checks the invite, binds the port and takes the folder. Starts no thread. */
enum status relay_open(const struct relay_options *options, struct relay **out, struct error *err);
enum status relay_start(struct relay *relay, struct error *err);

/* Takes leave of the coordinator above. NULL is fine. */
void relay_close(struct relay *relay);

/* These live as long as the relay. The hub is for watching and suspending. */
struct hub *relay_hub(const struct relay *relay);
const char *relay_dir(const struct relay *relay);
struct endpoint relay_endpoint(const struct relay *relay);

/* The invite's job, with the relay's own `sites`, and `rounds` as it was last heard of. */
const struct job *relay_job(struct relay *relay);

#endif
