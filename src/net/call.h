/* One proven request over a link, with the joining that it may need. For net/ only. */
#ifndef ROUNDEL_NET_CALL_H
#define ROUNDEL_NET_CALL_H

#include <pthread.h>

#include "net/channel.h"
#include "net/join.h"
#include "net/link.h"
#include "net/pace.h"

struct link {
    const struct invite *invite;
    const char *address;

    /* Each belongs to the thread that uses the lane. */
    struct channel *channels[LANE_COUNT];
    uint64_t counters[LANE_COUNT];

    /* These belong to the thread that moves blobs. */
    struct pace get_pace;
    struct pace put_pace;
    struct digest put_unsure; /* The blob whose last range got no answer. */

    pthread_mutex_t mutex;
    pthread_cond_t changed; /* A join has ended, or a lane was cancelled. */
    bool joining;
    bool live;
    uint64_t joins;
    struct session session;
    struct instance instance;
    char *welcome;
};

struct call {
    enum lane lane;
    struct patience patience;

    /* One of these three. */
    const char *message;
    struct blob *put;
    struct intake *get;
    uint64_t offset;
    uint64_t size;

    /* The caller frees `answer.body`, whatever the status. */
    struct answer answer;
    struct verdict verdict;
    int64_t took_ms;
};

enum status call_make(struct link *link, struct call *call, struct error *err);

#endif
