/* The inside of the peer core, shared by its files:
 *
 *   peer.c           the step, actions and tasks
 *   peer_contacts.c  who is there, and what each is told
 *   peer_election.c  who proposes
 *   peer_paxos.c     deciding one slot
 *   peer_holdings.c  saving votes, and holding what they name
 *   peer_draft.c     writing a decree, with the next voters
 *   peer_chair.c     the proposer's coordinator
 *   peer_plan.c      who reduces what, and whether that still works
 *   peer_work.c      this peer's part in a plan
 *   peer_site.c      its own site
 *   peer_ending.c    finishing, stopping, failing and leaving
 *   peer_waiting.c   saying for whom and why
 *
 * An event only changes what the peer knows. Then each part's `advance` does whatever follows from
 * that, until none has anything left to do. */
#ifndef ROUNDEL_CORE_PEER_STATE_H
#define ROUNDEL_CORE_PEER_STATE_H

#include "base/clock.h"
#include "core/coordinator.h"
#include "core/counted.h"
#include "core/peer.h"

#define NO_INDEX UINT32_MAX
#define PEER_WHY_SIZE 1024
#define TIMED_BYTES (256 * KIB) /* The least whose transfer says anything of a link. */

/* What the proposer's coordinator knows of one peer's site. All zero for a new coordinator. */
struct attendance {
    bool enrolled;
    uint32_t site;
    uint64_t generation; /* Of the last report that it got. */
    uint64_t sequence;
    bool told_silent;
    bool told_revoked;
    const struct order *order; /* The answer to that report. */

    /* The result that it has asked for; the ticket is 0 once it has had the verdict. */
    uint64_t ticket;
    uint64_t serial;
    uint32_t round;
    struct digest blob;
};

enum stranger { STRANGER_NO, STRANGER_JOB, STRANGER_ORIGIN };

/* A peer, as this one knows it. The first is this peer, and its `said` is its own live state. */
struct contact {
    uint32_t number;
    char name[NAME_SIZE];
    char address[ENDPOINT_TEXT_SIZE];
    char other_address[ENDPOINT_TEXT_SIZE]; /* Tried by turns with the decree's. */
    uint32_t founder;                       /* Its place among the founders, */
    uint32_t place;                         /* and in the saved decree; or NO_INDEX. */
    bool revoked;
    enum stranger stranger;

    struct bulletin said;        /* The latest; all zero if there has been none. */
    const struct report *report; /* The latest from this process; bulletins may leave it out. */
    uint64_t generation;         /* Counts the processes that have been heard. */
    int64_t heard_ms;            /* Or when it became known. */
    int64_t first_heard_ms;      /* Since when it has been alive. */
    int64_t caught_up_ms;        /* When `said.slot` last changed. */
    bool alive;
    bool dead; /* Neither, until it has had time to be heard. */

    bool dialled; /* Calls get through. */
    int64_t answered_ms;
    bool calling;
    bool news;
    int64_t call_ms;
    int64_t pause_ms; /* Between polls, or between calls that fail. */
    bool failing;
    char failure[200];

    uint32_t contributor; /* Its places in the plan, or NO_INDEX. */
    uint32_t reducer;

    /* For the proposer. */
    struct attendance attendance;
    int64_t shunned_until_ms; /* It has failed as a reducer, */
    int64_t balked_until_ms;  /* or to hand over what it had accepted, */
    bool bounced;             /* or to deliver its update. */
};

/* One blob of a plan on its way. */
struct strand {
    struct contact *contact;
    uint64_t generation; /* The contact's, when the plan began. */
    struct blob_ref blob;
    uint64_t ticket; /* 0 unless its task runs. */
    bool done;
    uint64_t request; /* The reducer's `wants_slice` that a slice was last sent for. */
    uint32_t failures;
    int64_t next_ms; /* When its task began, or may be tried again. */
};

/* The transfers of one plan in one direction. */
struct meter {
    uint64_t bytes;
    int64_t began_ms;
    int64_t ended_ms;
    uint64_t best_bytes_per_s;
};

enum step_state { STEP_WAITING, STEP_RUNNING, STEP_DONE };

struct work_step {
    enum step_state state;
    uint64_t ticket;
};

struct work {
    const struct plan *plan; /* NULL if there is none, and then the rest is zero. */
    struct strand *arrivals; /* One for each contributor. */
    struct strand *slices;   /* One for each reducer; likewise `shards`. */
    struct strand *shards;
    size_t shards_missing;
    bool gathers;
    int64_t named_ms;           /* Until then no decree or proposal had named the plan. */
    struct contact *withholder; /* A reducer whose shard cannot be had. */
    bool broken;                /* This peer will not make the model. */
    char unfit[REASON_SIZE];    /* Why the founding blob cannot start the run. */
    struct work_step cut;
    struct work_step reduce;
    struct work_step assemble;
    struct model_refs model;
    struct meter up;
    struct meter down;
};

/* This peer's shard of a decided model, which others may still gather. All zero if there is none.
 */
struct leftover {
    struct digest plan;
    struct blob_ref shard;
};

enum ballot_phase { BALLOT_NONE, BALLOT_PREPARING, BALLOT_ADOPTING, BALLOT_OPEN, BALLOT_PROPOSING };

struct chair {
    struct coordinator *coordinator; /* NULL if there is none, and then the rest is zero. */
    int64_t tick_ms;
    bool stopping;
    bool writing;
    struct coordinator_action write;
    int64_t write_ms;
    const struct decree *written; /* The decree for that write, once it has been drafted. */
};

struct peer {
    struct rules rules;
    bool supervised;
    int64_t now_ms;
    int64_t wake_ms;
    int64_t started_ms;
    bool ticked;
    bool moved;
    bool out_of_memory;
    uint64_t serials; /* For tickets and ids. */
    struct peer_action *actions;
    size_t action_count;
    size_t action_capacity;
    const void **borrowed; /* Counted objects that the actions point to. */
    size_t borrowed_count;
    size_t borrowed_capacity;

    struct contact **contacts;
    uint32_t contact_count;
    size_t contact_capacity;
    struct contact *self;
    uint32_t founder_count;
    bool was_called;   /* By anyone, ever; */
    bool was_answered; /* likewise. */

    /* The voters on the slot after `saved.decided`, and how many of them decide. */
    struct contact **voters;
    uint32_t voter_count;
    uint32_t majority;
    struct contact *leader; /* Or NULL. */
    int64_t backed_ms;      /* When this peer last led with a majority, or began to lead. */
    int64_t vacant_ms;      /* Since when it could lead; TIME_NEVER if it cannot. */
    int64_t claim_ms;       /* It will not lead before. */

    /* Votes move from `wanted` through `saving` to `saved`. Only the last are ever shown. */
    struct votes wanted;
    struct votes saving;
    struct votes saved;
    enum step_state save; /* STEP_WAITING after a failure. */
    int64_t save_ms;
    char trouble[PEER_WHY_SIZE]; /* With this machine's disk. */

    const struct decree *known;    /* The latest that has been decided. */
    const struct decree *target;   /* The one whose blobs are being fetched. */
    const struct decree *proposal; /* This peer's if it leads, else the leader's. */
    enum ballot_phase phase;

    struct blob_ref *stored;
    size_t stored_count;
    size_t stored_capacity;
    struct strand fetch;
    size_t fetch_sources;
    bool fetch_cancelled;
    char fetch_failure[PEER_WHY_SIZE];

    struct chair chair;
    struct work work;
    struct leftover leftover;

    bool unanswered; /* The site's report. */
    int64_t report_ms;
    uint32_t least_round; /* The site may have worked on the round before. */

    int64_t progress_ms; /* `give_up` counts from here. */
    int64_t stop_ms;
    enum run_state end_state;
    char end_reason[PEER_WHY_SIZE];
    int64_t ended_ms;
    bool started_ended; /* The run had finished before this process began. */
    bool exited;

    struct outlook outlook;
    const char *waiting_for[LIMIT_PEERS];
    char why[PEER_WHY_SIZE];
    int64_t remind_ms;
};

/* peer.c. For want of memory these note it and do nothing, and the step fails at its end. */
void peer_act(struct peer *core, const struct peer_action *action);
uint64_t peer_start(struct peer *core, const struct peer_task *task); /* Gives its ticket. */
void peer_log(struct peer *core, enum log_level level, const char *site, const char *format, ...)
    PRINTF_LIKE(4, 5);
void *peer_allocate(struct peer *core, size_t count, size_t item_bytes);
const void *peer_check(struct peer *core, const void *created);
/* Whether the time has come; if not, the core asks to be woken then. */
bool peer_is_due(struct peer *core, int64_t at_ms);
struct digest peer_new_id(struct peer *core);
bool digest_is_zero(const struct digest *digest);
void decree_replace(const struct decree **slot, const struct decree *decree);

static inline uint64_t slot_of(const struct decree *decree)
{
    return decree != NULL ? decree->slot : 0;
}

static inline uint32_t next_round_of(const struct decree *decree)
{
    return decree != NULL && decree->run.started ? decree->run.round + 1 : 0;
}

/* peer_contacts.c */
struct contact *contact_find_or_add(struct peer *core, const char *name); /* NULL if no memory. */
void contact_destroy(struct contact *contact);
void contact_set_address(struct peer *core, struct contact *contact, const char *address);
void contacts_on_event(struct peer *core, const struct peer_event *event);
void contacts_review(struct peer *core);
void contacts_call(struct peer *core, uint32_t except);
int64_t contact_heartbeat_ms(const struct peer *core, const struct contact *contact);
void contacts_tell_all(struct peer *core);
void contacts_tell_leader(struct peer *core);

static inline bool contact_is_active(const struct contact *contact)
{
    return contact->alive && !contact->said.ended;
}

static inline bool contact_follows_us(const struct contact *contact)
{
    return contact_is_active(contact) && contact->said.follows == FOLLOWS_YOU;
}

/* peer_election.c */
void election_seat_voters(struct peer *core);
bool election_is_voter(const struct peer *core, const struct contact *contact);
bool election_has_leader(const struct peer *core); /* With a majority behind it. */
void election_advance(struct peer *core);
void election_resign(struct peer *core);

/* peer_paxos.c */
void paxos_learn(struct peer *core, const struct decree *decree);
void paxos_advance(struct peer *core);
void paxos_propose(struct peer *core, const struct decree *decree);
void paxos_abandon(struct peer *core);
void paxos_on_unfetchable(struct peer *core);

/* peer_holdings.c */
void holdings_restore(struct peer *core, const struct votes *votes);
void holdings_add(struct peer *core, const struct blob_ref *blob);
bool holdings_cover(const struct peer *core, const struct decree *decree);
void holdings_on_saved(struct peer *core, const struct peer_event *event);
void holdings_on_fetched(struct peer *core, const struct peer_event *event);
void holdings_advance(struct peer *core);
void holdings_sweep(struct peer *core);

/* peer_draft.c. `write` is the coordinator's, or NULL for a decree about the peers alone. */
bool draft_is_needed(struct peer *core);
const struct decree *draft_decree(struct peer *core, const struct coordinator_action *write);

/* peer_chair.c */
void chair_advance(struct peer *core);
void chair_on_saved(struct peer *core);
void chair_dissolve(struct peer *core);

/* peer_plan.c */
void plan_begin(struct peer *core, uint32_t round, const struct plan_contributor *contributors,
                size_t count);
void plan_watch(struct peer *core);

/* peer_work.c */
void work_begin(struct peer *core, const struct plan *plan);
void work_drop(struct peer *core);
bool work_is_owed(const struct peer *core, const struct contact *contact); /* The leftover. */
void work_tidy(struct peer *core);
void work_on_done(struct peer *core, enum peer_task_kind kind, const struct peer_event *event);
void work_advance(struct peer *core);
bool work_will_make(const struct peer *core, const struct decree *decree);

/* peer_site.c */
void own_site_on_event(struct peer *core, const struct peer_event *event);
void own_site_advance(struct peer *core);

/* peer_ending.c */
void farewell_on_event(struct peer *core, const struct peer_event *event);
void farewell_on_saved(struct peer *core);
void farewell_alone(struct peer *core, enum run_state state, const char *reason);
void farewell_advance(struct peer *core);
bool farewell_awaits(struct peer *core, const struct contact *contact);

/* peer_waiting.c */
void outlook_publish(struct peer *core);
void outlook_remind(struct peer *core);

#endif
