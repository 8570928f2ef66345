/* A swarm in the world of world.h:
 *
 *   scenario.c     the job and the faults that a seed stands for
 *   operator.c     starts and heals things, and demands the end
 *   mishaps.c      breaks them
 *   node.c         drives a peer core, as src/node/peer*.c do
 *   calls.c        bulletins in transit, and who can dial whom
 *   tasks.c        the work that a core asks for
 *   blobs.c        what blobs hold, and a folder's shelf of them
 *   trainer.c      a peer's site core and its training script
 *   check_votes.c  Paxos, judged from the disks
 *   check_models.c what a decree may say
 *   check_waits.c  what a peer must say while it waits */
#ifndef ROUNDEL_TESTS_FAULT_SWARM_H
#define ROUNDEL_TESTS_FAULT_SWARM_H

#include "base/clock.h"
#include "core/peer.h"
#include "core/site_core.h"
#include "world.h"

/* "Place" numbers the nodes here, in name order. Each core numbers them as it meets them. */
enum { MOST_PLACES = 12, MOST_ROUNDS = 10, MOST_CHORES = 96, MOST_SHELVED = 48, WIDTH = 16 };

/* What programs and operators do wrong, in thousandths. All zero once healed. */
struct habits {
    unsigned skip;
    unsigned flaw; /* An update that holds NaN. */
    unsigned raise;
    unsigned slow;
    unsigned stuck;     /* Until the world heals. */
    unsigned misfit;    /* A process with another model, */
    unsigned other_job; /* or with another job. */
    unsigned mid_save;  /* A peer crashes soon after it starts to save. */
    unsigned mid_vote;  /* One that has just accepted a value is cut off, or crashes. */
    unsigned strand;    /* All crash while few hold a new model. */
    unsigned mid_plan;  /* One crashes, or loses a link, in its part of an all-reduce. */
};

enum mishap {
    MISHAP_CRASH,
    MISHAP_CUT_POWER,
    MISHAP_BLACKOUT, /* Everyone at once. */
    MISHAP_SHUT_DOWN,
    MISHAP_ISOLATE,
    MISHAP_SPLIT,
    MISHAP_CUT_LINK,
    MISHAP_CHOKE,
    MISHAP_FILL_DISK,
    MISHAP_EMPTY_FOLDER,
    MISHAP_MOVE, /* To another address. */
    MISHAP_STOP,
    MISHAP_REVOKE,
    MISHAP_COUNT
};

struct role {
    bool founder;
    bool observer;
    bool walled;      /* Nobody can dial it. */
    bool addressless; /* And it knows. */
    bool evaluates;
    uint32_t last_round; /* Then it has run out of data. 0 for never. */
    int64_t arrival_ms;
    int64_t bytes_per_ms;
};

struct scenario {
    struct rules rules;
    uint32_t places;
    struct role roles[MOST_PLACES];
    bool calm;       /* Nothing goes wrong. */
    bool supervised; /* So the peers are told, though the operator starts them again. */
    bool frozen;
    bool stateful;
    bool wired;      /* Bulletins and votes travel as JSON. */
    bool repeatable; /* Training a round twice gives the same bytes. */
    bool idle;       /* Training often changes nothing, so blobs are equal. */
    bool extends;    /* The operator raises `rounds` once the run has finished. */
    uint64_t model_bytes;
    int64_t work_ms;
    int64_t storm_ms;
    int64_t mishap_every_ms;
    int64_t downtime_ms;
    unsigned mishaps; /* A bit for each that can happen. */
    struct habits habits;
};

enum content_kind {
    CONTENT_FOUNDING,
    CONTENT_LAYOUT,
    CONTENT_FROZEN,
    CONTENT_WEIGHTS,
    CONTENT_STATE,
    CONTENT_UPDATE,
    CONTENT_SLICE,
    CONTENT_SHARD,
};

/* What a blob holds. It stands for a larger one, whose size the network goes by. */
struct content {
    uint32_t kind;
    uint32_t shape;
    uint32_t flawed;
    uint32_t count;
    uint32_t values[WIDTH];
};

struct blob {
    struct blob_ref ref;
    struct content content;
    struct blob *next;
};

struct shelf {
    struct {
        const struct blob *blob;
        uint32_t holds;
    } items[MOST_SHELVED];
    size_t count;
};

/* An update, as its script made it. */
struct deed {
    uint32_t place;
    uint32_t round;
    struct digest job;
    const struct blob *base;
    const struct blob *update;
};

/* What outlasts a process. */
struct folder {
    struct process owner;
    struct votes cached; /* These two borrow from `swarm.saved`. */
    struct votes synced;
    struct shelf stored;
    uint32_t bars[MOST_PLACES];    /* The lowest good serial of each name's invites. */
    uint32_t serials[MOST_PLACES]; /* The highest that it has seen in use. */
};

/* A task that is under way. */
struct chore {
    bool open;
    bool cancelled;
    enum peer_task_kind kind;
    uint64_t ticket;
    uint32_t other; /* The place of its contact. */
    struct blob_ref ref;
    uint32_t sources; /* A bit for each place. */
    enum status status;
    const char *text;
    const struct blob *gives[MOST_PLACES];
    size_t give_count;
};

struct call {
    uint64_t number; /* 0 if none is open. */
    int64_t overdue_ms;
};

enum program_state { PROGRAM_WAITING, PROGRAM_WORKING, PROGRAM_FAILED, PROGRAM_OVER };

struct trainer {
    struct site_core core;
    uint32_t shape;
    int64_t wake_ms;
    const struct blob *weights;
    const struct blob *result;
    struct metric metrics[2]; /* Of the result and of the evaluation. */

    bool has_report; /* For the peer. */
    struct report report;
    bool unanswered;
    int64_t reported_ms;
    bool turned_down;
    bool has_order; /* From the peer. */
    struct order order;
    char why[64];

    int64_t transfer_ms; /* When the transfer ends. TIME_NEVER also while it waits for its blob. */

    enum program_state program;
    bool may_begin; /* Something has happened since the program last asked for a task. */
    int64_t busy_until_ms;
    const struct blob *task_weights;
};

struct node {
    struct actor actor;
    struct actor kernel; /* Takes packets, also while there is no process. */
    struct host host;
    struct swarm *swarm;
    uint32_t place;
    char name[2];
    char address[16];
    const struct role *role;
    struct folder folder;
    struct disk disk;
    uint32_t serial;                   /* Of its invite. */
    int64_t choked_until_ms;           /* It serves messages, but no blobs. */
    int64_t cut_until_ms[MOST_PLACES]; /* Its packets to that place are lost. */

    /* For the operator. */
    bool dark; /* Without power, so it does not even refuse. */
    bool revoked;
    bool finished; /* Its last process exited 0 from a finished run. */
    int64_t return_ms;
    bool was_done;            /* It may be running again, for another's sake. */
    const struct blob *final; /* What its site took leave with. */

    struct life {
        struct peer *core;
        uint32_t contacts[MOST_PLACES]; /* By place; 0 until it has been looked up. */
        struct digest job;
        uint32_t serial;
        struct votes saved; /* As the core has been told. Borrowed, like the next. */
        struct votes saving;
        bool broken; /* A save has failed for good. */
        struct shelf scratch;
        const struct blob *shard;
        const struct blob *offered;
        struct call calls[MOST_PLACES];
        int64_t overdue_ms; /* No call is overdue before. */
        int64_t wake_ms;
        int64_t timer_ms;
        int64_t introduced_ms;
        bool leaving;
        bool ended;
        bool exited;
        int64_t exited_ms;
        enum run_state state;
        struct trainer trainer;

        /* For the checks. */
        uint64_t sequences[MOST_PLACES];
        uint32_t told_round;
        uint64_t progress_slot;
        int64_t progress_ms;
        int64_t spoke_ms;
        int64_t burst_ms;
        unsigned burst;
        int64_t heard_ms[MOST_PLACES];
        uint64_t ballot;        /* The last that it has shown, */
        struct blob_ref lacked; /* and the weights of a value that a promise to it has brought. */

        size_t chore_count; /* Those beyond are not open, and not cleared. */
        struct chore chores[MOST_CHORES];
    } life;
};

/* One ballot of one slot. */
struct poll {
    uint64_t slot;
    uint64_t ballot;
    struct digest id;
    const struct decree *value; /* NULL until a peer has saved it. */
    bool orphaned; /* A founder has lost its folder since, and with it which ballots it has used. */
    uint32_t accepted_by; /* A bit for each place whose vote counts. */
};

/* What the design warns of, and other things that a run of many seeds must have met. */
enum trap {
    TRAP_EMPTIED_FOUNDER,
    TRAP_EMPTIED_VOTER,
    TRAP_READMITTED,
    TRAP_VOTE_LOST,
    TRAP_ADOPTED,
    TRAP_RIVAL_VALUES,
    TRAP_VALUE_OUT_OF_REACH,
    TRAP_VOTERS_ONLY,
    TRAP_NEW_VOTER_BEHIND,
    TRAP_MINORITY,
    TRAP_MANY_SOURCES,
    TRAP_REPLANNED,
    TRAP_NAN_LEFT_OUT,
    TRAP_WALLED_CONTRIBUTOR,
    TRAP_NEWCOMER,
    TRAP_BEYOND_VOTERS,
    TRAP_OTHER_JOB,
    TRAP_REVOKED,
    TRAP_RESUMED,
    TRAP_COUNT
};

struct totals {
    uint64_t steps;
    uint64_t virtual_ms;
    uint64_t rounds;
    uint64_t decrees;
    uint64_t starts;
    uint64_t doomed; /* Seeds that lost a majority for good, and so could not be asked to end. */
    uint64_t traps[TRAP_COUNT]; /* Seeds that met each. */
};

struct swarm {
    struct world world;
    struct scenario scenario;
    struct actor admin; /* The operator. */
    struct node *nodes; /* By place. */
    struct digest job;
    uint64_t folders;
    uint64_t call_count;
    int64_t healed_ms; /* Or TIME_NEVER. */
    bool moved;        /* Not everyone is at the job's address. */
    bool over;
    unsigned traps; /* A bit for each that has occurred. */
    struct totals *totals;

    struct blob *blobs[256];
    struct letter *letters;
    struct letter *spare_letters;
    struct votes *saved; /* Every one that was ever to be saved. */
    size_t saved_count;
    size_t saved_capacity;
    struct deed *deeds;
    size_t deed_count;
    size_t deed_capacity;

    /* The truth, which no peer sees. Decrees are borrowed from `saved`. */
    struct poll *polls;
    size_t poll_count;
    size_t poll_capacity;
    struct poll *chosen; /* By slot, from 1. */
    size_t chosen_capacity;
    uint64_t slot;
    uint64_t (*promises)[MOST_PLACES]; /* The highest that each voter has synced, by slot from 1. */
    size_t promise_count;
    size_t promise_capacity;
    struct model_refs models[MOST_ROUNDS + 1];
    uint32_t next_round;
    uint32_t steps[MOST_ROUNDS + 1]; /* That sites were told to take from each model. */
    struct digest plan_id;           /* The last that anyone has worked on, */
    uint32_t planned_round;          /* and its round. */
    uint32_t emptied;  /* A bit for each voter that has come back without its votes. */
    uint32_t banished; /* Revoked for good. */
    uint32_t ever_revoked;
    uint32_t ever_retired;
    bool ever_stopped;      /* The operator has asked for it, */
    bool was_stopped;       /* and the voters have decided it. */
    uint32_t finished_with; /* The job's `rounds` when it last finished. */
};

static inline void swarm_meet(struct swarm *swarm, enum trap trap)
{
    swarm->traps |= 1U << trap;
}

static inline uint32_t place_of(const char *name)
{
    return (uint32_t)(name[0] - 'a');
}

static inline uint64_t slot_of(const struct decree *decree)
{
    return decree != NULL ? decree->slot : 0;
}

/* The last decree that has been chosen, or NULL. */
static inline const struct decree *swarm_decree(const struct swarm *swarm)
{
    return swarm->slot > 0 ? swarm->chosen[swarm->slot].value : NULL;
}

/* scenario.c. Examples and metrics are fixed by who reports them, and of which weights. */
void scenario_draw(struct scenario *scenario, struct world *world);
uint64_t scenario_examples(uint32_t place, const struct blob *weights);
double scenario_loss(uint32_t place, const struct blob *weights);

/* operator.c. Returns a number that depends on all that happened. */
uint64_t swarm_run(uint64_t seed, bool tracing, struct totals *totals);
void operator_on_exit(struct node *node);

/* mishaps.c */
void node_kill(struct node *node, bool cuts_power);
void mishaps_start(struct swarm *swarm);
void mishap_after_vote(struct node *node);
void mishap_in_plan(struct node *node);
void folder_make(struct node *node);
bool swarm_is_doomed(const struct swarm *swarm); /* A majority of the voters is lost for good. */

/* node.c */
void node_start(struct node *node, struct digest job, uint32_t shape);
void node_introduce(struct node *node, const struct node *other); /* If that answers now. */
void node_clear(struct node *node);
void node_step(struct node *node, struct peer_event event);
void node_settle(struct node *node); /* Last in every handler: lets site and peer talk. */
void node_leave(struct node *node, enum status status, const char *text);
uint32_t node_contact(struct node *node, uint32_t place);
uint32_t node_place(const struct node *node, uint32_t contact);

/* calls.c */
void call_start(struct node *node, uint32_t contact);
void calls_expire(struct node *node);
void calls_clear(struct swarm *swarm);
void node_bar(struct node *node, uint32_t place, uint32_t serial);
/* STATUS_OK if a request of `from` would be served now, STATUS_TIMEOUT if packets vanish, and
 * otherwise why it fails at once. */
enum status link_probe(const struct node *from, const struct node *to, const char *address);
struct votes votes_through_wire(const struct node *node, const struct votes *votes);

/* tasks.c */
void chore_start(struct node *node, const struct peer_task *task);
void chores_cancel(struct node *node, uint64_t ticket); /* 0 for what PEER_ACTION_CLEAR does. */

/* blobs.c */
const struct blob *blob_make(struct swarm *swarm, struct content content);
const struct blob *blob_find(const struct swarm *swarm, const struct digest *digest); /* Or NULL. */
void blobs_clear(struct swarm *swarm);
/* The model that follows from the mean of a round's updates. */
struct model_refs model_step(struct swarm *swarm, const struct model_refs *last,
                             const struct content *mean);
const struct blob *shelf_find(const struct shelf *shelf, const struct blob_ref *ref); /* Or NULL. */
void shelf_hold(const struct node *node, struct shelf *shelf, const struct blob *blob);
void node_let_go(struct node *node, const struct blob_ref *ref);
bool votes_name_blob(const struct votes *votes, const struct blob_ref *ref);

/* trainer.c */
void trainer_start(struct node *node, uint32_t shape);
bool trainer_run(struct node *node); /* Does one thing that is due. False if there is none. */
int64_t trainer_wake_ms(const struct node *node);
void trainer_fail(struct node *node, enum status status, const char *text);

/* check_votes.c */
void check_save(struct node *node, const struct votes *votes);
void check_synced(struct node *node); /* `folder.synced` has changed. */
void check_heard(struct node *node, const struct bulletin *bulletin);
void check_bulletin(struct node *node, uint32_t to, const struct bulletin *bulletin);
void check_blobs_held(const struct node *node, const struct decree *decree, const char *doing);
bool decree_has_voter(const struct decree *decree, const struct node *node);
uint32_t decree_voter_count(const struct decree *decree);

/* check_models.c */
void check_decree(struct node *node, const struct decree *before, const struct decree *decree);
void check_order(struct node *node, const struct order *order);
void check_fetch(const struct node *node, const struct blob_ref *ref);
void check_weights(const struct node *node, const struct blob *weights, uint32_t round);

/* check_waits.c */
void check_step(struct node *node, const struct peer_event *event,
                const struct peer_actions *actions);
void check_exit(const struct node *node);

#endif
