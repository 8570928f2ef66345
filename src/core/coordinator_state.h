/* The inside of the coordinator core, shared by its files:
 *
 *   coordinator.c  the step, the writes, and the orders
 *   roster.c       who is there
 *   seat.c         what one site owes, and receiving it
 *   gathering.c    before round 1
 *   round.c        collecting updates
 *   selecting.c    whom to ask
 *   sampling.c     whom to ask under central privacy, and its budget
 *   buffering.c    collecting them asynchronously
 *   deadline.c     how long to wait for a live site
 *   evaluating.c   collecting evaluations, and `best`
 *   syncing.c      when steps make a round
 *   relaying.c     being the lower half of a relay
 *   crowd.c        making members of a simulation's clients
 *   ledger.c       the records that are being written
 *   ending.c       finishing, stopping and failing
 *   waiting.c      saying for whom and why */
#ifndef ROUNDEL_CORE_COORDINATOR_STATE_H
#define ROUNDEL_CORE_COORDINATOR_STATE_H

#include "core/coordinator.h"
#include "policy/accountant.h"

#define NO_SEAT UINT32_MAX
#define WHY_SIZE 1024

enum presence {
    PRESENCE_UNKNOWN,  /* Only its name is known. */
    PRESENCE_EXPECTED, /* From the checkpoint, or started by the driver; not yet heard from. */
    PRESENCE_ALIVE,
    PRESENCE_SILENT,
    PRESENCE_GONE, /* It said so, or its process ended. */
    PRESENCE_REVOKED,
};

/* The small record that every site costs. */
struct member {
    struct member_record record;
    bool dirty;      /* `record` differs from what is stored. */
    bool admitted;   /* Its model has matched the run's, so rounds count on it. */
    bool supervised; /* See coordinator_expect. */
    bool exited;
    bool has_reported; /* To this core; only an asynchronous run keeps track. */
    enum presence presence;
    int64_t heard_ms;
    char *absence; /* Why it has gone. */
    bool relay;
    char *note; /* For whom that relay waits. */

    /* Its current process, as of the last report. */
    uint64_t instance;
    uint64_t sequence;
    uint64_t seen;
    enum activity activity;
    uint32_t working_on;
    struct headway progress;
    struct digest layout;
    bool evaluates;
    bool owed_answer;
    bool told_ending;
    uint64_t spent;
    char *rejection;

    uint32_t seat;
    uint32_t timed_round; /* It was asked for this round at `timed_since_ms`, and owes a result. */
    int64_t timed_since_ms;

    uint32_t client; /* In a simulation, */
    bool summoned;   /* and whether the open draw may take it. */
    bool listed;     /* It has its place among the first `listed_count` by name. */
    uint64_t told;   /* The fingerprint of its last order. */
};

enum duty {
    DUTY_NONE,
    DUTY_ASKED,
    DUTY_RECEIVING, /* Announced; on its way or being checked. */
    DUTY_DONE,
    DUTY_SKIPPED,
    DUTY_EXCLUDED,
};

/* What one site owes to the open round: an update, or an evaluation of the last model. */
struct share {
    enum duty duty;
    uint64_t examples;
    int64_t took_ms;
    struct metrics metrics;
    char *reason;
};

struct seat {
    uint32_t site;
    struct share update;
    struct share evaluation;
    int64_t asked_ms;
    int64_t clock_ms; /* The deadline counts from here. */
    bool overdue;
    uint32_t base;            /* See seat_base. */
    bool stays;               /* It has no part in the buffer that is being committed. */
    struct forecast forecast; /* Its part of the coordinator's. */

    /* The result that is being received or is held. */
    uint64_t serial;
    uint64_t ticket;
    struct blob_ref blob;
    int64_t receive_after_ms; /* There was no room for it. */
};

enum phase {
    PHASE_GATHERING,
    PHASE_RESTING, /* A relay between tasks. */
    PHASE_ROUND,
    PHASE_LAST_EVALUATION,
    PHASE_ENDING, /* The ending is being written, */
    PHASE_LINGERING,
    PHASE_LEAVING, /* and again, with who has heard it. */
    PHASE_EXITED,
};

/* A copy of a record, because seats and members change while a driver writes it. */
struct ledger {
    struct ledger_entry *entries;
    struct contribution *items;
    uint32_t *included;
    size_t count;
    size_t included_count;
    struct metrics means;
    struct member_record *members;
    size_t member_count;
    struct round_record round;
    struct release release;
    struct evaluation_record evaluation;
    struct ending_record ending;
};

struct relaying {
    bool on;
    struct lead lead; /* Without its string. */
    char why[WHY_SIZE];
    bool why_is_quoted; /* The core's `why` is the lead's. */
    bool gathered;      /* Enough sites have matched the layout. */
    uint64_t ticket;    /* Of the task that the seats are for. */
    bool answered;
    bool has_delivery;
    int64_t due_ms; /* When that task is due above, or TIME_NEVER. */
    struct handover handover;
};

struct sampling {
    struct privacy_secrets secrets;
    struct accountant accountant;
    struct privacy_account account; /* As committed. */
    struct keystream *draw;         /* Of the open round. */
    bool stalled;                   /* It waits because no site is there, drawn or not. */
};

struct coordinator {
    struct rules rules;
    struct relaying relay;
    struct crowd crowd;
    uint32_t listed_count;
    bool retried; /* A crowd's round, since the last news of a client. */
    int64_t now_ms;
    bool ticked;
    bool out_of_memory;
    struct coordinator_action *actions;
    size_t action_count;
    size_t action_capacity;

    struct member *members;
    uint32_t *by_name;
    uint32_t member_count;
    size_t member_capacity;
    size_t by_name_capacity;
    bool orders_changed; /* For more sites than the event's own. */

    enum phase phase;
    bool started;
    uint32_t committed;
    struct model_refs model;
    struct blob_ref *versions; /* A ring of earlier weights, if the run is asynchronous. */
    struct standing standing;
    struct selector_memory memory;
    struct sampling sampling;
    int64_t progress_ms; /* `give_up` counts from here. */
    uint64_t tickets;

    struct blob_ref file_layout;

    struct seat *seats;
    uint32_t seat_count;
    size_t seat_capacity;
    uint32_t seat_cursor; /* Where the last search for a pending seat ended. */
    int64_t opened_ms;
    uint32_t attempt;
    struct own_draw draw; /* The last that the job's own selector was asked for. */
    uint32_t unfilled;    /* Places of `per_round` that it chose to leave empty. */
    uint32_t draws;       /* That have filled free places of an asynchronous run. */
    int64_t retry_ms;     /* TIME_NEVER unless the round is below quorum. */
    int64_t typical_ms;   /* The others' time; -1 without evidence. */
    bool evaluating;      /* The last model's evaluation is open. */
    bool warned_of_best;
    bool warned_of_sync;
    bool warned_of_utility;
    struct forecast forecast; /* Over all seats. */
    int64_t forecast_until_ms;

    bool writing;
    struct coordinator_action write;
    int64_t rewrite_ms; /* TIME_NEVER unless the write has failed. */
    bool abandoned;     /* A write was given up, so the disk may know more than we do. */
    struct ledger ledger;
    char trouble[WHY_SIZE]; /* With this machine's disk. */

    /* Once asked for, the run ends as soon as no write is under way. */
    bool must_end;
    bool tell_sites;
    enum run_state end_state;
    char end_reason[WHY_SIZE];
    int64_t linger_until_ms;

    const char **waiting_for;
    size_t waiting_count;
    size_t waiting_capacity;
    uint32_t answered;
    char why[WHY_SIZE];
    int64_t remind_ms;
};

/* coordinator.c. For want of memory these note it and do nothing, and the step fails at its end. */
void core_act(struct coordinator *core, const struct coordinator_action *action);
void core_log(struct coordinator *core, enum log_level level, uint32_t site, const char *format,
              ...) PRINTF_LIKE(4, 5);
void core_set_text(struct coordinator *core, char **slot, const char *text);
void *core_allocate(struct coordinator *core, size_t count, size_t item_bytes);
void core_write(struct coordinator *core, const struct coordinator_action *action);
bool core_is_committing(const struct coordinator *core);
void core_note_progress(struct coordinator *core);

/* roster.c */
bool member_is_reachable(const struct member *member);
const struct member *roster_first_exited(const struct coordinator *core); /* Or NULL. */
const char *member_exit_reason(const struct member *member);
int64_t roster_pause_ms(const struct coordinator *core);
enum status roster_restore(struct coordinator *core, const struct coordinator_setup *setup,
                           struct error *err);
/* False for a report that is out of date. */
bool roster_hear(struct coordinator *core, const struct coordinator_event *event);
void roster_on_event(struct coordinator *core, const struct coordinator_event *event);
void roster_tick(struct coordinator *core);

/* seat.c */
struct seat *seat_of(const struct coordinator *core, uint32_t site);
struct seat *seat_add(struct coordinator *core, uint32_t site);
void seat_ask(struct coordinator *core, struct seat *seat);
void seat_receive(struct coordinator *core, struct seat *seat, const struct result *result);
void seat_on_checked(struct coordinator *core, const struct coordinator_event *event);
void seat_on_restart(struct coordinator *core, uint32_t site);
void seat_settle(struct coordinator *core, struct seat *seat, enum duty duty, const char *reason);
void seat_reject(struct coordinator *core, struct seat *seat, const char *reason);
uint32_t seat_base(const struct coordinator *core, const struct seat *seat);  /* NULL is fine. */
bool seat_is_frozen(const struct coordinator *core, const struct seat *seat); /* Likewise. */
bool seat_is_behind(const struct coordinator *core, const struct seat *seat);
bool seat_is_pending(const struct coordinator *core, const struct seat *seat);
bool seats_any_pending(struct coordinator *core);
void seats_clear(struct coordinator *core);
void seats_end_round(struct coordinator *core); /* Keeps those that stay. */

/* gathering.c */
void gathering_on_report(struct coordinator *core, uint32_t site, const struct report *report);
void gathering_seat_founder(struct coordinator *core);
void gathering_advance(struct coordinator *core);
uint32_t gathering_count_present(const struct coordinator *core);

/* round.c */
void round_begin_next(struct coordinator *core);
void round_invite(struct coordinator *core, uint32_t site);
void round_open(struct coordinator *core);
void round_commit(struct coordinator *core);
void round_on_report(struct coordinator *core, uint32_t site, const struct report *report);
void round_advance(struct coordinator *core);
void round_on_drawn(struct coordinator *core);
void round_on_committed(struct coordinator *core, const struct model_refs *model);

struct headcount {
    uint32_t quorum;
    uint32_t delivered;
    uint32_t left;      /* In good order. */
    uint32_t remaining; /* Sites that have delivered, or have neither left nor been revoked. */
    uint32_t possible;  /* Those of them that have not exited for good. */
};

struct headcount round_count(const struct coordinator *core);

/* selecting.c */
void selecting_on_tags(struct coordinator *core, uint32_t site, const struct tags *tags);
/* Seats up to `wanted` more sites, and returns how many; or starts a write, to ask the job's own
 * selector. selecting_take_answer then does that. */
uint32_t selecting_draw(struct coordinator *core, uint32_t wanted, uint32_t attempt);
uint32_t selecting_take_answer(struct coordinator *core);
void selecting_learn(struct coordinator *core);

/* sampling.c */
bool sampling_is_on(const struct coordinator *core);
void sampling_restore(struct coordinator *core, const struct coordinator_setup *setup);
bool sampling_is_spent(const struct coordinator *core, char out_reason[WHY_SIZE]);
void sampling_open(struct coordinator *core);
uint32_t sampling_quorum(const struct coordinator *core);
bool sampling_includes(const struct coordinator *core, uint32_t site); /* True unless it is on. */
void sampling_on_report(struct coordinator *core, uint32_t site);
void sampling_charge(struct coordinator *core); /* Adds to the ledger's round. */
void sampling_on_committed(struct coordinator *core, double clip);
const char *sampling_why(const struct coordinator *core); /* What sites may know of the wait. */

/* buffering.c */
bool buffering_is_on(const struct coordinator *core);
enum status buffering_restore(struct coordinator *core, const struct coordinator_setup *setup,
                              struct error *err);
const struct blob_ref *buffering_weights(const struct coordinator *core, uint32_t round);
/* Gives a seat to work that began under an earlier process. */
void buffering_adopt(struct coordinator *core, uint32_t site, const struct report *report);
void buffering_fill(struct coordinator *core);
/* False if the buffer is not full and nobody is awaited. */
bool buffering_advance(struct coordinator *core);

/* deadline.c */
int64_t deadline_of(const struct coordinator *core, const struct seat *seat);
void deadline_on_report(struct coordinator *core, uint32_t site, const struct report *report,
                        int64_t since_heard_ms);
void deadline_update_typical(struct coordinator *core);
void deadline_tick(struct coordinator *core);

/* evaluating.c */
bool evaluation_is_due(const struct coordinator *core, uint32_t round);
void evaluation_ask(struct coordinator *core, struct seat *seat);
void evaluation_on_report(struct coordinator *core, uint32_t site, const struct report *report);
bool evaluation_is_complete(const struct coordinator *core);
void evaluation_close(struct coordinator *core);
bool evaluation_lost_patience(const struct coordinator *core);
void evaluation_begin_last(struct coordinator *core);

/* syncing.c */
struct schedule syncing_schedule(struct coordinator *core, const struct seat *seat);
void syncing_adapt(struct coordinator *core, const struct metrics *means,
                   struct standing *standing);

/* relaying.c */
void relaying_begin(struct coordinator *core);
void relaying_on_lead(struct coordinator *core, const struct lead *lead);
void relaying_on_followed(struct coordinator *core, const struct checkpoint *run);
void relaying_tick(struct coordinator *core);
void relaying_advance(struct coordinator *core);
int64_t relaying_deadline(const struct coordinator *core); /* Or TIME_NEVER. */
bool relaying_awaits_strangers(const struct coordinator *core);
bool relaying_waits_above(const struct coordinator *core);

/* crowd.c. The first four are for any core, and leave one without a crowd as it is. */
bool crowd_is_on(const struct coordinator *core);
uint32_t crowd_asks(const struct coordinator *core, uint32_t places);
void crowd_seat_evaluators(struct coordinator *core);
void crowd_release(struct coordinator *core); /* Those who have no seat. */
enum status crowd_begin(struct coordinator *core, const struct crowd *crowd, struct error *err);
void crowd_summon(struct coordinator *core, uint32_t wanted);
void crowd_draw_sample(struct coordinator *core); /* For central privacy. */
void crowd_on_invited(struct coordinator *core, struct seat *seat);
void crowd_on_lost(struct coordinator *core, const struct coordinator_event *event);
void crowd_drop_stragglers(struct coordinator *core);

/* ledger.c */
struct tally ledger_take_tally(struct coordinator *core, bool evaluations);
struct member_changes ledger_take_members(struct coordinator *core);
void ledger_clear(struct ledger *ledger);

/* ending.c */
void ending_request(struct coordinator *core, enum run_state state, const char *format, ...)
    PRINTF_LIKE(3, 4);
void ending_give_up(struct coordinator *core);
void ending_abandon(struct coordinator *core, const char *reason);
void ending_advance(struct coordinator *core);
void ending_on_written(struct coordinator *core);
bool ending_awaits(const struct coordinator *core, const struct member *member);

/* waiting.c */
void waiting_explain_seat(const struct coordinator *core, const struct seat *seat,
                          char out[REASON_SIZE]);
void waiting_update(struct coordinator *core);

#endif
