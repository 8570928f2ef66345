/* The inside of a simulation, shared by its files:
 *
 *   simulation.c  opening, closing, and the page that goes with each commit
 *   flights.c     turning the core's orders into tasks
 *   playing.c     the clock: turning results into the core's events, in simulated order
 *   troubles.c    saying for whom it waits, and when to give up
 *
 * Everything is under the hub's lock. */
#ifndef ROUNDEL_SIM_SIMULATION_STATE_H
#define ROUNDEL_SIM_SIMULATION_STATE_H

#include "sim/desk_state.h"
#include "sim/population.h"
#include "sim/simulation.h"
#include "sim/tracing.h"

enum { NAMES_AWAITED = 8 };

/* What one site of the core is doing. Its fate is known from the start, so only those who will
 * count are trained. */
struct flight {
    bool open;
    bool listed; /* On the agenda. */
    struct engagement engagement;
    enum fate fate;
    int64_t end_ms;
    uint64_t lot; /* Orders those that end together. */
    uint32_t sync_steps;
    struct assignment *assignment; /* NULL until it is needed. */
    uint32_t saved_round;          /* Names the state of an update that the core holds; or 0. */
};

/* A founding, an evaluation or a slice of one. These take no simulated time. */
struct errand {
    uint32_t site;
    bool last; /* Of the site's. */
    struct assignment *assignment;
};

/* Since the last good update. */
struct drought {
    uint64_t failed;
    uint64_t skipped;
    uint64_t offline;
    uint64_t late;
    char first_name[NAME_SIZE];
    char first_reason[REASON_SIZE];
    char *first_trace;
};

struct simulation {
    struct job *job;
    struct hub *hub;
    struct hub_driver driver;
    struct crowd crowd;
    struct privacy_secrets secrets;
    struct population population;
    struct logbook *logbook;
    struct timeline *timeline;
    int64_t flush_ms; /* In real time: when the timeline is next written. */
    struct desk desk;
    struct workforce workforce;
    pthread_t thread;
    bool running;
    bool bad_input;
    bool out_of_memory;
    bool nobody_evaluates;
    struct engagement *restored;

    struct flight *flights; /* By site. */
    size_t flight_count;
    size_t flight_capacity;
    uint32_t *agenda; /* The sites of open flights, in the order of their ends; and some closed. */
    size_t agenda_first;
    size_t agenda_count;
    size_t agenda_capacity;
    bool must_plan;
    uint32_t delivered;  /* To the open round. */
    uint64_t sent_bytes; /* By the flights that have ended in it, as is the next. */
    uint64_t fetched_bytes;
    struct blob *weights; /* The last that a task was given, in memory. */

    struct errand *errands;
    size_t errand_first;
    size_t errand_count;
    size_t errand_capacity;
    struct evaluation slices; /* Sums over those so far. */

    uint64_t serial;
    uint64_t ticket; /* Of the last ACTION_RECEIVE. */
    struct metrics means;

    struct drought drought;
    bool has_shown_trace;
    int64_t round_began_ms; /* In real time, as is the next. */
    int64_t remind_ms;
    char names[NAMES_AWAITED][NAME_SIZE];
    const char *waiting_for[NAMES_AWAITED];
    char why[512];
};

/* flights.c */
bool flights_act(void *simulation, const struct coordinator_action *action);
enum status flights_plan(struct simulation *sim, struct error *err);
struct flight *flights_next(struct simulation *sim);                          /* Or NULL. */
struct assignment *flight_end(struct simulation *sim, struct flight *flight); /* Gives it up. */
void flights_close_all(struct simulation *sim);
void errands_close_all(struct simulation *sim);

/* playing.c */
void *playing_main(void *simulation);

/* troubles.c */
void troubles_explain(void *simulation, struct coordinator_view *view);
void troubles_note_failure(struct simulation *sim, const struct assignment *assignment);
void troubles_forget(struct simulation *sim);
/* These fail once it is time to give up: for clients that are of no use; likewise under central
 * privacy; with nobody left to ask; and for real time, of which the last also reminds. */
enum status troubles_check_drought(struct simulation *sim, struct error *err);
enum status troubles_check_empty_round(struct simulation *sim, struct error *err);
enum status troubles_fail_deserted(struct simulation *sim, struct error *err);
enum status troubles_check_wait(struct simulation *sim, struct error *err);

#endif
