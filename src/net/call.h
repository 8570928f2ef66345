/* One proven request over a link, with the joining that it may need. For net/ only. */
#ifndef ROUNDEL_NET_CALL_H
#define ROUNDEL_NET_CALL_H

#include <pthread.h>

#include "net/channel.h"
#include "net/join.h"
#include "net/link.h"
#include "net/pace.h"

#define LANE_HARVEST LANE_COUNT /* Its channel belongs to the harvest. */

struct link {
    struct destination to;
    char name[NAME_SIZE]; /* Of the peer that is expected, or empty. */
    enum status (*admit)(void *context, const struct caller *peer, struct error *err);
    void *context;

    /* Each belongs to the thread that uses the lane. */
    struct channel *channels[LANE_COUNT];
    uint64_t counters[SESSION_LANES];

    /* These belong to the thread that moves blobs. */
    struct pace get_pace;
    struct pace put_pace;
    struct digest put_unsure; /* The blob whose last range got no answer. */

    pthread_mutex_t mutex;
    pthread_cond_t changed; /* A join has ended, or a lane was cancelled. */
    /* Each address that it has had, since a call may still be reading an old one. */
    struct known_address *addresses;
    bool has_claim;
    uint8_t claim[KEY_BYTES]; /* The key that was last claimed at the address. */
    bool joining;
    bool live;
    uint64_t joins;
    struct session session;
    struct instance instance;
    struct caller peer; /* Who gave those two, if it was a peer. */
    char *welcome;
};

struct call {
    unsigned lane;
    struct channel *channel;
    struct patience patience;
    int64_t timeout_ms; /* Between peers, the deadline moves so far on with each step of a join. */

    /* One of these four. */
    const char *message;
    struct blob *put;
    struct intake *get;
    const struct digest *copy; /* Gets the range into `memory`. */
    void *memory;
    uint64_t offset;
    uint64_t size;

    /* The caller frees `answer.body`, whatever the status. */
    struct answer answer;
    struct verdict verdict;
    bool intact; /* The range came whole, with the right seal. */
    int64_t took_ms;
};

/* Learns who is at a peer's address, and that it is whom the link is for. Says nothing of itself.
 */
enum status call_meet(struct link *link, struct call *call, struct caller *out, struct error *err);

enum status call_make(struct link *link, struct call *call, struct error *err);

/* For a call that moved a range which did not count: the failure, or STATUS_OK to try again. */
enum status call_reconsider(const struct link *link, const struct call *call, enum status status,
                            struct pace *pace, unsigned *failures, struct error *err);

/* Makes lanes that wait for a join look whether they were cancelled. */
void link_stir(struct link *link);

#endif
