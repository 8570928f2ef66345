/* What a simulation keeps beside the run's record, in RUN_SIMULATION: a page for each round, and
 * the clients' own states.
 *
 * Both are durable before their round is committed, and count only if it is. So a crash or a repair
 * needs nothing but the number of the last round. Pages belong to one thread at a time; states to
 * any. */
#ifndef ROUNDEL_SIM_LOGBOOK_H
#define ROUNDEL_SIM_LOGBOOK_H

#include "base/blob.h"
#include "core/crowd.h"

struct logbook;

/* What a round has changed about one client. It has no padding, and is stored as it is. */
struct client_note {
    uint32_t client;
    uint16_t included;
    uint16_t learnt;      /* `experience` counts. */
    uint64_t state_round; /* If it was included: names its state from now on; 0 for none. */
    struct experience experience;
};

struct logbook_page {
    uint32_t round;
    int64_t clock_ms;
    const struct client_note *notes;
    size_t note_count;
    const struct engagement *engagements; /* Of those who are still at work. */
    size_t engagement_count;
};

typedef enum status logbook_visit(void *context, const struct logbook_page *page,
                                  struct error *err);

/* Visits the pages of rounds 1 to `committed`, and drops any later ones. For the run's owner. */
enum status logbook_open(const char *dir, uint32_t committed, logbook_visit *visit, void *context,
                         struct logbook **out, struct error *err);
void logbook_close(struct logbook *logbook); /* NULL is fine. */

/* Also makes the names of the saved states durable. */
enum status logbook_append(struct logbook *logbook, const struct logbook_page *page,
                           struct error *err);

/* A state is named by its client and the round that its update was made for. */
enum status logbook_save_state(const struct logbook *logbook, uint32_t client, uint32_t round,
                               const struct blob *state, struct error *err);
enum status logbook_load_state(const struct logbook *logbook, uint32_t client, uint32_t round,
                               struct blob **out, struct error *err);
void logbook_drop_state(const struct logbook *logbook, uint32_t client, uint32_t round);

/* Drops what a crash has left: every state for which `is_kept` says no. */
enum status logbook_sweep(const struct logbook *logbook,
                          bool (*is_kept)(void *context, uint32_t client, uint32_t round),
                          void *context, struct error *err);

#endif
