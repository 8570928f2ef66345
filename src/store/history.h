/* Reading a run from outside: live, after a crash, or from a read-only copy. Nothing here changes
 * the run or holds up its owner. Any thread of any process but the owner. */
#ifndef ROUNDEL_STORE_HISTORY_H
#define ROUNDEL_STORE_HISTORY_H

#include <jansson.h>

#include "base/blob.h"
#include "base/record.h"
#include "store/lock.h"

/* How `roundel status` and the database spell a state. */
const char *run_state_name(enum run_state state);

enum folder_kind {
    FOLDER_COORDINATOR,
    FOLDER_PEER,    /* A swarm's run, as one peer or `roundel run` keeps it. */
    FOLDER_INVITER, /* It has a swarm's key, and no part in its run. */
};

enum status history_folder_kind(const char *dir, enum folder_kind *out, struct error *err);

/* Says where to look for the run of a FOLDER_INVITER. */
#define INVITER_ADVICE                                                                             \
    "this folder only makes the swarm's invites; each peer keeps the run in its own, by default "  \
    "runs/JOB-PEER"

/* How central privacy stands. All zero for a run without it. */
struct privacy_summary {
    struct privacy_account spent;
    double delta;
    double budget; /* 0 for none. */
};

struct run_summary {
    enum folder_kind kind;
    enum run_state state;
    struct owner owner;
    char reason[LIMIT_LOG_LINE_BYTES]; /* Why it waits, or why it ended. Clean; may be empty. */
    bool started;                      /* There is a model. */
    uint32_t round;
    uint32_t best_round; /* 0 if none. */
    double best_value;
    struct privacy_summary privacy;
    json_t *waiting_for; /* An array of names, or NULL for nobody. */
};

/* Fails as folder_check does, or with STATUS_DAMAGED. After success, call run_summary_clear. */
enum status history_summary(const char *dir, struct run_summary *out, struct error *err);
void run_summary_clear(struct run_summary *summary);

/* Whether `roundel simulate` has made the run. */
bool history_is_simulation(const char *dir);

/* The stored job; NULL if it is not JSON. The caller releases it. */
enum status history_read_job(const char *dir, json_t **out, struct error *err);

/* From the stored job. */
enum status history_job(const char *dir, char out_name[NAME_SIZE], uint32_t *out_rounds,
                        struct error *err);

/* Opens RUN_MODEL or RUN_BEST. STATUS_DAMAGED unless it holds a model that the run committed. */
enum status history_open_model(const char *dir, const char *name, struct blob **out,
                               struct error *err);

/* One site's update or evaluation in a committed round, or their means. */
struct past_result {
    uint32_t round;
    int64_t round_took_ms;
    const char *sha256; /* Of the round's model. */
    bool evaluation;
    const char *site;     /* NULL for the means. */
    const char *excluded; /* Why it does not count, or NULL. */
    double time_s;        /* When it was committed, in Unix seconds. */
    double simulated_s;   /* The same on a simulation's clock; NAN for a real run. */
    const struct metrics *metrics;
};

typedef enum status history_visit(void *context, const struct past_result *result,
                                  struct error *err);

/* Visits rounds `first` to `last`, never round 0, until `visit` fails. Each round gives the means
 * of its updates, then the updates in name order, then the same for its evaluation if it has one.
 */
enum status history_results(const char *dir, uint32_t first, uint32_t last, history_visit *visit,
                            void *context, struct error *err);

/* Likewise, but of all rounds, and only the means and the results of `site`, which may be NULL. */
enum status history_results_of(const char *dir, const char *site, history_visit *visit,
                               void *context, struct error *err);

/* Visits the means of `round`, and those of the last evaluation. */
enum status history_last_means(const char *dir, uint32_t round, history_visit *visit, void *context,
                               struct error *err);

#endif
