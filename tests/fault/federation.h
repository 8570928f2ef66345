/* A coordinator and its sites in the world of world.h:
 *
 *   plan.c          the job and the faults that a seed stands for
 *   operator.c      starts, breaks and heals things, and demands the end
 *   hub.c           drives the coordinator core, as src/node/hub*.c do
 *   site.c          drives a site core, as src/node/site_network.c does
 *   program.c       a site's training script
 *   post.c          reports and orders in transit
 *   transfer.c      blobs in transit, through the real intake
 *   check_records.c what may be written and announced
 *   check_privacy.c the draw, the noise and the budget
 *   check_waits.c   how long anybody may wait, and what they must say meanwhile */
#ifndef ROUNDEL_TESTS_FAULT_FEDERATION_H
#define ROUNDEL_TESTS_FAULT_FEDERATION_H

#include "core/coordinator.h"
#include "core/site_core.h"
#include "core/wire.h"
#include "net/intake.h"
#include "world.h"

/* "Place" numbers the sites here, in name order. The core numbers them as it meets them. */
enum { MOST_PLACES = 7, MOST_ROUNDS = 12, MOST_UNDONE = 4, TICK_MS = 400 };

/* What programs and operators do wrong, in thousandths. All zero once healed. */
struct habits {
    unsigned skip;
    unsigned flaw;      /* An update that holds NaN. */
    unsigned rot;       /* A blob that is damaged before it is sent. */
    unsigned raise;     /* An exception. */
    unsigned slow;      /* Also for links. */
    unsigned stuck;     /* Until the world heals. */
    unsigned misfit;    /* A process with another model. */
    unsigned mid_write; /* The coordinator crashes during a write. */
};

enum mishap {
    MISHAP_CRASH_HUB,
    MISHAP_CUT_POWER,
    MISHAP_CRASH_SITE,
    MISHAP_END_SITE,
    MISHAP_REPLACE_SITE,
    MISHAP_PART_SITE,
    MISHAP_PART_HUB,
    MISHAP_FILL_DISK,
    MISHAP_STOP,
    MISHAP_SUSPEND,
    MISHAP_REPAIR, /* `roundel repair` takes the run back by a round or two. */
    MISHAP_REVOKE,
    MISHAP_COUNT
};

struct plan {
    struct rules rules; /* Of the job file, which the operator may edit. */
    uint32_t places;    /* Those invited; at least `rules.sites`. */
    bool calm;          /* Nothing goes wrong. */
    bool supervised;    /* As under `roundel run`. */
    bool from_file;
    bool frozen;
    bool wired;      /* Messages travel as JSON. */
    bool repeatable; /* Training a round twice gives the same bytes. */
    bool extends;    /* The operator raises `rounds` once the run has finished. */
    size_t range_bytes;
    int64_t work_ms;
    int64_t storm_ms;
    int64_t mishap_every_ms;
    int64_t downtime_ms;
    unsigned mishaps; /* A bit for each that can happen. */
    struct habits habits;
    struct {
        bool evaluates;
        uint32_t last_round; /* Then it has run out of data. 0 for never. */
    } scripts[MOST_PLACES];
};

/* The bytes of every blob. */
enum content_kind { CONTENT_LAYOUT = 1, CONTENT_FROZEN, CONTENT_WEIGHTS, CONTENT_RESULT };

struct content {
    uint64_t kind;
    uint64_t flawed;
    uint64_t place;
    uint64_t round;
    uint64_t salt;
    uint64_t value;
};

/* What the run folder holds. */
struct folder {
    enum run_state state;
    uint32_t turn;
    uint32_t job_rounds;
    bool started;
    uint32_t round;
    uint64_t shape; /* The layout's value. */
    uint64_t weights[MOST_ROUNDS + 1];
    struct model_refs model;
    struct standing standing;
    struct selector_memory memory;
    struct privacy_account privacy;
    struct member_record members[MOST_PLACES]; /* Without a name for those who are none. */
    struct receipt included[MOST_PLACES];      /* What the receipts ought to be. */
    uint32_t finished_with;                    /* `job_rounds` when it last finished. */
};

/* What a coordinator's process holds for a name. */
struct slot {
    struct hub *hub;
    uint32_t place;
    uint32_t site;     /* Or NO_SITE. */
    uint64_t admitted; /* The highest instance that has joined. */
    uint64_t instance;
    uint64_t sequence;
    bool shut_out;
    struct process *caller; /* Waits for an answer, in its life `caller_life`. */
    uint32_t caller_life;

    bool receiving; /* Or holding. */
    uint64_t ticket;
    uint32_t round; /* Whose model it began with, as the core has it. */
    struct blob_ref announced;
    struct intake *intake;
    struct content spool;
    bool checked;

    /* For the checks. */
    int64_t heard_ms;
    uint32_t told_round; /* The last committed one, by its last order. */
    bool named_dead;
    bool retired;
    bool said_farewell;
    bool revoked;
    bool exited;
    bool excused; /* One of the last three has been true. */
};

struct hub {
    struct actor actor;
    struct federation *federation;
    struct coordinator *core;
    struct rules rules;
    struct slot slots[MOST_PLACES];
    uint32_t places[MOST_PLACES]; /* By the core's number. */
    uint64_t next_instance;
    struct content model[PART_COUNT];
    struct content proposed_layout;
    bool writing;
    struct coordinator_action write;
    bool repeating; /* The last write failed. */
    struct privacy_secrets secrets;
    bool stop_requested;
    bool ending; /* The ending is on disk. */
    bool exited;
    enum run_state exit_state;

    /* For the checks. */
    struct folder acknowledged; /* The disk as of the last commit that was known to succeed. */
    bool progressed;            /* A commit or the first ending has just been written. */
    int64_t progress_ms;
    int64_t spoke_ms;
    int64_t asked_ms;
    uint32_t asked;
    uint32_t open_round;
    bool interrupted;
    bool attended;       /* A site has been heard from or started. */
    struct secret noise; /* Of the last commit that was begun. */
    bool was_deserted;   /* At some time, too few sites had not left. */
};

enum program_state { PROGRAM_AWAY, PROGRAM_WAITING, PROGRAM_WORKING, PROGRAM_FAILED };

struct process {
    struct actor actor;
    struct federation *federation;
    uint32_t place;
    uint64_t instance;
    uint64_t shape;
    struct site_core core;
    struct content parts[PART_COUNT];
    struct content result;
    int64_t wake_ms;
    int64_t timer_ms;
    int64_t reported_ms;

    enum transfer transfer;
    enum model_part part;
    struct blob_ref blob;
    uint64_t errand; /* Counts ranges, so that a late answer can be told. */
    int64_t range_sent_ms;
    struct intake *partial;
    struct content arena;

    enum program_state program;
    int64_t busy_until_ms;
    enum duty_task task;
    struct content task_weights;
    struct metric metrics[2]; /* Of the result and of the evaluation. */

    /* For the checks. */
    int64_t contact_ms;
    int64_t spoke_ms;
    int64_t burst_ms;
    unsigned burst;
};

struct place {
    char name[2];
    struct host host;
    struct process processes[2]; /* One may replace the other. */
    bool revoked;
    uint64_t revoked_up_to;   /* Instances that joined with an invite that is cancelled. */
    int64_t return_ms;        /* When it is started, or invited, again. */
    struct content last_held; /* The latest weights that it has taken leave with. */
    bool kept_final;          /* In its folder. */
    struct content final;
    bool finished; /* Its last process exited 0. */
};

struct totals {
    uint64_t events;
    uint64_t virtual_ms;
    uint64_t rounds;
    uint64_t hub_starts;
    uint64_t site_starts;
    uint64_t failed_writes;
};

struct federation {
    struct world world;
    struct plan plan;
    struct actor admin; /* The operator. */
    struct host host;
    struct folder cached;
    struct folder synced;
    struct disk disk;
    struct folder snapshots[MOST_ROUNDS + 1]; /* As each round last stood. */
    struct content undone[MOST_UNDONE];       /* Weights that a repair has taken back. */
    size_t undone_count;
    struct hub hub;
    struct place places[MOST_PLACES];
    int64_t hub_return_ms;
    int64_t healed_ms; /* Or TIME_NEVER. */
    bool over;
    struct totals *totals;
};

/* operator.c. Returns a number that depends on all that happened. */
uint64_t federation_run(uint64_t seed, bool tracing, struct totals *totals);
bool place_has_last_model(const struct federation *federation, uint32_t place);
void operator_on_hub_exit(struct federation *federation, const char *reason);
void operator_on_site_done(const struct process *process); /* It has taken leave with a model. */
void operator_on_site_exit(struct process *process, enum status status);

/* plan.c. Updates and metrics are fixed by who makes them, and from which weights. */
void plan_draw(struct plan *plan, struct world *world);
uint64_t plan_update(uint32_t place, uint64_t weights);
uint64_t plan_examples(uint32_t place, uint64_t weights);
double plan_loss(uint32_t place, uint64_t weights);
uint64_t plan_fold(uint64_t sum, uint64_t update, uint64_t examples);

/* hub.c */
void hub_start(struct hub *hub);
void hub_clear(struct hub *hub);
void hub_step(struct hub *hub, struct coordinator_event event);
/* STATUS_OK, or why the transport refuses the process. */
enum status hub_admit(struct hub *hub, uint32_t place, uint64_t instance);
void hub_on_report(struct hub *hub, struct process *caller, uint32_t life, uint64_t instance,
                   const struct report *report);
void hub_on_site_exit(struct hub *hub, uint32_t place);

/* site.c */
void site_start(struct process *process, uint64_t shape);
void site_clear(struct process *process);
enum duty_task site_step(struct process *process, struct site_event event);
void site_abort(struct process *process, enum status status, const char *text);
void site_on_no_answer(struct process *process, uint64_t sequence, enum status status);
void site_on_transferred(struct process *process, enum status status);

/* program.c */
void program_run(struct process *process); /* Gives it its turn. */
void program_fail(struct process *process, enum status status, const char *text);

/* post.c */
void post_report(struct process *process, const struct report *report);
void post_order(struct process *to, uint32_t life, const struct order *order);
void post_failure(struct process *to, uint32_t life, uint64_t sequence, enum status status);

/* transfer.c */
struct blob_ref content_ref(const struct content *content);
struct content content_of_weights(const struct folder *folder, uint32_t round);
void transfer_start(struct process *process);

/* check_records.c */
void check_round(const struct hub *hub, const struct coordinator_action *action);
void check_model(const struct hub *hub, const struct round_record *round, uint64_t weights);
void check_evaluation(const struct hub *hub, const struct evaluation_record *record);
void check_ending(const struct hub *hub, const struct ending_record *ending);
void check_order(const struct hub *hub, uint32_t place, const struct order *order);
void check_weights(const struct process *process, const struct content *weights, uint32_t round);

/* check_privacy.c */
bool hub_is_private(const struct hub *hub);
bool budget_is_spent(const struct hub *hub);
double clip_after(const struct round_record *round); /* What the reduction would make of it. */
void check_release(struct hub *hub, const struct round_record *round);
void check_secrecy(const struct hub *hub, uint32_t place, const struct order *order);

/* check_waits.c */
void check_hub_event(struct hub *hub, const struct coordinator_event *event); /* Before the step. */
void check_hub_step(struct hub *hub, const struct coordinator_event *event,
                    const struct coordinator_actions *actions);
void check_hub_exit(const struct hub *hub);
void check_site_step(struct process *process, const struct site_event *event,
                     const struct site_actions *actions, uint64_t fingerprint_before);

#endif
