/* A site's decisions, as a state machine: a time-stamped event in, actions out. It touches no
 * socket, file, clock or thread, allocates nothing, and sees digests rather than tensors. One
 * thread at a time.
 *
 * A driver sends SITE_EVENT_TICK first, and then again by `actions.wake_ms`. */
#ifndef ROUNDEL_CORE_SITE_CORE_H
#define ROUNDEL_CORE_SITE_CORE_H

#include "base/log.h"
#include "core/lead.h"
#include "core/site_pacing.h"

enum model_part { PART_LAYOUT, PART_FROZEN, PART_WEIGHTS, PART_COUNT };

enum site_event_kind {
    SITE_EVENT_TICK,
    SITE_EVENT_ORDER,       /* order */
    SITE_EVENT_NO_ANSWER,   /* sequence, text: that report was lost */
    SITE_EVENT_TRANSFERRED, /* status, text; a fetched layout has also been found to match */
    SITE_EVENT_READY,       /* The program asks for a task. */
    SITE_EVENT_STEPPED,     /* steps, examples: so far in its training task; see `pacing` */
    SITE_EVENT_RESULT,      /* result, less its serial, round and base: the task's answer */
    SITE_EVENT_EVALUATED,   /* evaluation, less its round and base, and trace: likewise */
    SITE_EVENT_RETURN,      /* The program gives its task back unanswered. */
    SITE_EVENT_RELEASE,     /* The driver has let go of the weights, to use their memory. */
    SITE_EVENT_RETIRE,
    SITE_EVENT_DELEGATE, /* delegation: how things stand below a relay */
    /* status, text, trace: the site is over. For STATUS_REFUSED and STATUS_SUPERSEDED nobody would
     * listen, so it goes without a farewell. */
    SITE_EVENT_ABORT,
};

/* The strings and metrics of a result or an evaluation, and a trace, are borrowed until the next
 * event that brings one. */
struct site_event {
    enum site_event_kind kind;
    int64_t now_ms;
    const struct order *order;
    uint64_t sequence;
    enum status status;
    const char *text;
    const char *trace;
    uint64_t steps;
    uint64_t examples;
    struct result result;
    struct evaluation evaluation;
    const struct delegation *delegation;
};

enum transfer {
    TRANSFER_NONE,
    TRANSFER_FETCH,
    TRANSFER_SEND, /* The result's blob. */
    TRANSFER_KEEP, /* The held weights, which are the last, into the site's folder. */
};

enum duty_task {
    TASK_NONE,
    TASK_DESCRIBE,
    TASK_FOUND,
    TASK_EVALUATE,
    TASK_TRAIN,
    TASK_TAKE_FINAL,
    TASK_GIVE_UP, /* `outcome` and `failure` say why. */
};

struct site_actions {
    /* Send `report` in place of any that is unanswered, and reply with SITE_EVENT_ORDER or, within
     * ANSWER_TIMEOUT_MS, SITE_EVENT_NO_ANSWER. */
    bool send;
    struct report report;

    /* One at a time. Reply with SITE_EVENT_TRANSFERRED, also after `cancel_transfer`. A fetched
     * blob replaces what was held as that part; old weights may be dropped as the fetch starts. */
    enum transfer transfer;
    enum model_part part;
    struct blob_ref blob;
    bool cancel_transfer;

    bool drop_result; /* Its blob is needed no more. */

    /* Only for SITE_EVENT_READY. Evaluating, training and the final model start by loading the held
     * weights, and any held frozen tensors. */
    enum duty_task task;

    enum log_level level;
    char notice[1024]; /* For people, unless it is empty. */
    int64_t wake_ms;
};

struct site_setup {
    int64_t give_up_ms;
    bool evaluates;
    bool swarm;             /* Its own peer stands for the coordinator. Only the wording differs. */
    struct blob_ref frozen; /* The site's own frozen tensors, as a blob. */
    bool relay;
    struct delegation delegation; /* A relay's; SITE_EVENT_DELEGATE replaces it. */
};

/* Drivers may read these fields, and change `setup.give_up_ms`. */
struct site_core {
    struct site_setup setup;
    int64_t now_ms;
    bool ticked;

    bool has_order;
    struct order order; /* Without its strings. */
    char why[512];
    int64_t contact_ms;
    int64_t retry_pause_ms; /* 0 while in contact. */
    int64_t remind_ms;

    uint64_t sequence;
    bool unanswered;
    bool held; /* The unanswered report lets the coordinator wait. */
    bool news; /* Something has happened since the last report. */
    int64_t report_ms;
    enum activity activity;
    struct shifts shifts; /* Not yet reported. */

    struct blob_ref parts[PART_COUNT]; /* What the driver holds. */
    enum transfer transfer;
    enum model_part transfer_part;
    struct blob_ref transfer_blob;
    bool transfer_cancelled;
    uint32_t transfer_failures;
    uint64_t transfer_after; /* Only an answer to a later report may start the next one. */
    int64_t transfer_ms;

    enum duty_task task;        /* What the program is working on. */
    uint32_t task_base;         /* The committed round that it started from, */
    struct digest task_weights; /* and that round's weights. */
    struct pacing pacing;
    uint64_t serials;
    struct result result;
    uint64_t result_after; /* Only answers to later reports know of the result. */
    struct evaluation evaluation;
    int64_t handover_until_ms; /* So long after it, the program is not taken to be elsewhere. */
    const char *trace;
    bool retired;
    bool kept;

    enum farewell farewell;
    char farewell_reason[REASON_SIZE];
    int64_t farewell_until_ms;
    bool over;           /* The network is needed no more. */
    enum status outcome; /* Once there is a farewell. */
    char failure[1024];
};

void site_core_init(struct site_core *core, const struct site_setup *setup);
void site_core_step(struct site_core *core, const struct site_event *event,
                    struct site_actions *out);

/* The coordinator has answered, and the model matches the run's, if it has one. */
bool site_core_is_admitted(const struct site_core *core);

/* For a site whose folder holds the final model: whether it has looked for a coordinator for long
 * enough. That is `linger_ms`, but well before it would give up. */
bool site_core_may_finish_alone(const struct site_core *core, int64_t linger_ms);

/* For a relay: whether it has stored the ordered model, if there is one. */
bool site_core_has_followed(const struct site_core *core);

/* Whether the open task can still count. */
bool site_core_is_wanted(const struct site_core *core);

/* Whether the run, or the site's part in it, is over, so that no result would be sent. */
bool site_core_has_ended(const struct site_core *core);

#endif
