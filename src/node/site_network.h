/* Drives the site core over its uplink, on two threads of its own: one for messages, so that no
 * transfer delays a heartbeat, and one for blobs. Neither ever runs the program's code.
 *
 * The program's thread takes `lock` to use the fields below and to step the core. */
#ifndef ROUNDEL_NODE_SITE_NETWORK_H
#define ROUNDEL_NODE_SITE_NETWORK_H

#include "base/clock.h"
#include "core/site_core.h"
#include "node/courier.h"
#include "node/site_patching.h"
#include "node/site_uplink.h"
#include "store/site_folder.h"
#include "tensor/layout.h"

struct site_notice {
    enum log_level level;
    char text[sizeof((struct site_actions *)0)->notice];
};

enum { SITE_NOTICES_MAX = 8 };

struct site_network {
    pthread_mutex_t lock;
    pthread_cond_t changed; /* For the program's thread. */
    struct site_core core;
    struct arena arena;
    struct blob *parts[PART_COUNT];
    struct blob *result;
    json_t *config; /* From the latest welcome, until the program's thread takes it. */
    struct site_notice notices[SITE_NOTICES_MAX]; /* Likewise; the oldest give way. */
    size_t notice_count;
    json_t *invites;         /* For a relay, likewise: the latest list that came with an order. */
    struct patches *relayed; /* For a relay to set; see struct site_patching. */
    uint64_t changes;        /* How often `changed` has been signalled. */

    /* The rest is the threads' own business. */
    const struct layout *layout;
    struct site_folder folder;
    struct uplink uplink;
    struct courier courier;
    struct awake_clock clock;
    int64_t wake_ms;
    bool closing;
    struct {
        pthread_t thread;
        pthread_cond_t work;
        bool running;
    } lanes[LANE_COUNT];
    struct patch_list offered;
    struct site_patching patching;
    char *outbox;
    bool in_call;
    struct errand {
        enum transfer transfer;
        enum model_part part;
        struct blob_ref blob;
    } errand;
};

/* Takes over `uplink`, also if it fails. `layout` and what `folder` points to must outlive it.
 * A relay has no `layout`, and takes any. */
enum status site_network_start(struct uplink *uplink, const struct layout *layout,
                               const struct site_folder *folder, const struct site_setup *setup,
                               struct site_network **out, struct error *err);

/* Waits for the farewell, which must have been set off, and for a peer to take its leave. Then ends
 * the threads. NULL is fine. */
void site_network_stop(struct site_network *network);

/* With `lock` held. Wakes the program's thread. */
void site_network_stir(struct site_network *network);

/* With `lock` held. Stamps the event, steps the core, and sets its actions going. */
enum duty_task site_network_step(struct site_network *network, struct site_event *event);

#endif
