/* The coordinator's decisions, as a state machine: a time-stamped event in, actions out. It touches
 * no socket, file, clock or thread, and sees digests rather than tensors. One thread at a time.
 *
 * A driver sends COORDINATOR_TICK first, and then several times a second. */
#ifndef ROUNDEL_CORE_COORDINATOR_H
#define ROUNDEL_CORE_COORDINATOR_H

#include "base/log.h"
#include "core/crowd.h"
#include "core/lead.h"
#include "policy/own.h"
#include "policy/privacy.h"
#include "policy/rules.h"

struct coordinator;

struct coordinator_setup {
    struct rules rules;
    struct checkpoint checkpoint;
    struct blob_ref
        file_layout; /* Of the job's model file, if round 0 is still to come from one. */
    bool extended;   /* `rounds` was raised, so a run that ended early goes on too. */
    /* For an asynchronous run: the weights of the rounds before the checkpoint's, latest first, as
     * far back as `staleness` and round 0 allow. Size 0 for those that are lost. */
    const struct blob_ref *earlier;
    uint32_t earlier_count;
    bool relay;                            /* See core/lead.h. */
    const struct privacy_secrets *secrets; /* For central privacy; copied. */
    const struct crowd *crowd;             /* For a simulation; copied. */
};

enum status coordinator_create(const struct coordinator_setup *setup, struct coordinator **out,
                               struct error *err);
void coordinator_destroy(struct coordinator *core); /* NULL is fine. */

/* Sites are numbered from 0, in the order that their names were first given, here or in the
 * checkpoint. A site counts for nothing until it reports. */
enum status coordinator_enrol(struct coordinator *core, const char *name, uint32_t *out_site,
                              struct error *err);
uint32_t coordinator_site_count(const struct coordinator *core);
const char *coordinator_site_name(const struct coordinator *core, uint32_t site);

/* Before the first step: the driver starts this site's process, and will tell of its end. So the
 * site is not taken for dead while it starts, and nobody waits for it once it has exited. */
void coordinator_expect(struct coordinator *core, uint32_t site);

enum coordinator_event_kind {
    COORDINATOR_TICK,
    COORDINATOR_REPORT,      /* site, instance, report; tags if the selector goes by them */
    COORDINATOR_CHECKED,     /* site, ticket, status, text; for a good founding also layout */
    COORDINATOR_WRITTEN,     /* status, text; for a good ACTION_COMMIT also model, clip */
    COORDINATOR_REVOKED,     /* site */
    COORDINATOR_SITE_EXITED, /* site, text: for good */
    COORDINATOR_SITE_SILENT, /* site, since_ms: the driver has not heard from it for too long */
    COORDINATOR_STOP,        /* End the run for now, and send the sites home with the last model. */
    COORDINATOR_SUSPEND,     /* Exit, and leave the sites waiting for the next process. */
    COORDINATOR_IS_RELAY,    /* site: it is one, and the driver has news for it */
    COORDINATOR_IS_SITE,     /* site: it is one no longer */
    COORDINATOR_LED,         /* lead: for a relay's core */
    /* For a simulation's core. Only a client that has gone offline may be drawn again. */
    COORDINATOR_CLIENT_OFFLINE, /* site, text */
    COORDINATOR_CLIENT_FAILED,  /* site, text */
    COORDINATOR_FAIL,           /* text: end the run, resumably */
};

struct coordinator_event {
    enum coordinator_event_kind kind;
    int64_t now_ms;
    uint32_t site;
    uint64_t instance; /* Higher for a later process of the site. */
    const struct report *report;
    const struct tags *tags;
    int64_t since_ms;
    uint64_t ticket;
    /* A check gives STATUS_MISMATCH or STATUS_DAMAGED if the blob is at fault. */
    enum status status;
    const char *text;
    struct blob_ref layout;
    struct model_refs model;
    double clip; /* Of the record's privacy account, as it has been stored. */
    const struct lead *lead;
    /* After RELAY_FOLLOW: the round, model and members as they have been stored, with the members'
     * receipts. They have all been enrolled. NULL if the lead had no model any more. */
    const struct checkpoint *followed;
};

enum coordinator_action_kind {
    /* Answer the site's latest report with `order`. An earlier one needs no answer any more. */
    ACTION_ANSWER,
    /* Take `blob` from the site, check it, hold it, and reply with COORDINATOR_CHECKED. An update
     * began with `base_weights`, which are those of round `base`. */
    ACTION_RECEIVE,
    /* Drop whatever is held or arriving from the site. */
    ACTION_DISCARD,
    /* These three are writes, one at a time. Reply with COORDINATOR_WRITTEN; the record stays valid
     * and unchanged until then. A commit makes the next model of the held blobs of `sites`, which
     * are the included ones of `round`, in its order; for round 0, of the founder's. */
    ACTION_COMMIT,
    ACTION_RECORD_EVALUATION,
    ACTION_RECORD_ENDING,
    /* Only with selector_python: answer `draw`. It counts as a write. After COORDINATOR_STOP or
     * COORDINATOR_SUSPEND, this or a commit that has left no trace may end in STATUS_CANCELLED. */
    ACTION_SELECT,
    ACTION_LOG,  /* level, text, and site unless it is NO_SITE */
    ACTION_EXIT, /* state, text */
};

#define NO_SITE UINT32_MAX

struct coordinator_action {
    enum coordinator_action_kind kind;
    uint32_t site;
    struct order order;
    struct blob_ref blob;
    uint64_t ticket;
    bool founding;
    uint32_t base;
    struct digest base_weights;
    const struct round_record *round;
    const uint32_t *sites;
    size_t site_count;
    bool evaluation_follows; /* The committed model will be evaluated, as far as is known. */
    const struct evaluation_record *evaluation;
    const struct ending_record *ending;
    struct own_draw *draw;
    const struct handover *handover; /* With a relay's commits and evaluations; else NULL. */
    enum log_level level;
    enum run_state state;
    char *text;
};

/* Valid until the next step. */
struct coordinator_actions {
    const struct coordinator_action *items;
    size_t count;
};

/* Fails only for want of memory, after which the core can only be destroyed. */
enum status coordinator_step(struct coordinator *core, const struct coordinator_event *event,
                             struct coordinator_actions *out, struct error *err);

/* How things stood at the last tick. Valid until the next step. */
struct coordinator_view {
    uint32_t committed;
    uint32_t open_round; /* 0 if none is. */
    uint32_t asked;
    uint32_t answered;
    const char *const *waiting_for;
    size_t waiting_count;
    const char *why;
};

struct coordinator_view coordinator_view(const struct coordinator *core);

/* Whether it waits for COORDINATOR_WRITTEN. */
bool coordinator_is_writing(const struct coordinator *core);

/* Of a simulation's core: the client that is this site for now. */
struct engagement coordinator_engagement(const struct coordinator *core, uint32_t site);

/* Of a relay's core. Leaves `invites` at 0. */
void coordinator_delegation(const struct coordinator *core, struct delegation *out);

/* Whether the site took the ending while its program was free to act on it. */
bool coordinator_site_is_released(const struct coordinator *core, uint32_t site);

#endif
