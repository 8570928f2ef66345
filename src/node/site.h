/* A site, as the program that trains sees it. roundel.h is the public face of these calls and gives
 * their contracts; only the differences stand here. One thread at a time. */
#ifndef ROUNDEL_NODE_SITE_H
#define ROUNDEL_NODE_SITE_H

#include "base/log.h"
#include "base/metrics.h"
#include "job/job.h"
#include "node/bundle.h"
#include "tensor/layout.h"
#include "track/tracker.h"

struct site;

/* Makes no folder and dials nobody until site_join. `dir` may be NULL. */
enum status site_create(const char *invite_path, const char *dir, struct site **out,
                        struct error *err);
void site_destroy(struct site *site);

/* All optional, and called on the caller's thread. */
struct site_hooks {
    struct logger logger;
    struct logger tracker_logger; /* On any thread that logs; set it before joining. */
    bool (*copy)(void *context, size_t index, bool load, void *bytes, size_t size);
    void *copy_context;
    bool (*keep_waiting)(void *context); /* False gives STATUS_CANCELLED. */
    void *wait_context;
};

/* For the caller to fill in. */
struct site_hooks *site_hooks(struct site *site);

enum status site_add_tensor(struct site *site, const char *name, enum dtype dtype,
                            const uint64_t *shape, size_t rank, enum role role, void *data,
                            struct error *err);
enum status site_add_tie(struct site *site, const char *name, const char *original,
                         struct error *err);
enum status site_add_note(struct site *site, const char *key, const char *value, struct error *err);
enum status site_use_optimizer(struct site *site, const char *name, struct error *err);
void site_offer_evaluation(struct site *site);
void site_offer_chore(struct site *site);

/* Where a peer of a swarm listens, and what the others dial. NULL leaves either as it is. */
enum status site_set_addresses(struct site *site, const char *listen, const char *advertise,
                               struct error *err);

enum status site_insist_on_privacy(struct site *site, double clip, double noise, struct error *err);

enum status site_join(struct site *site, struct error *err);

/* For what the program logs, until site_destroy; NULL before site_join. */
struct tracker *site_tracker(const struct site *site);

enum site_task { SITE_DONE, SITE_TRAIN, SITE_EVALUATE };

/* By SITE_DONE the final weights are also in the site's folder; see store/site_folder.h. */
enum status site_next(struct site *site, enum site_task *out, struct error *err);

enum status site_submit(struct site *site, uint64_t examples, const struct metrics *metrics,
                        struct error *err);
enum status site_set_gradient(struct site *site, size_t index, const void *data,
                              const struct metrics *settings, struct error *err);
enum status site_set_effort(struct site *site, const struct step_tally *effort, struct error *err);
uint32_t site_steps_left(struct site *site, uint64_t steps, uint64_t examples);
uint32_t site_sync_steps(const struct site *site);
enum status site_skip(struct site *site, const char *reason, struct error *err);
void site_fail(struct site *site, const char *kind, const char *text, const char *trace);
void site_retire(struct site *site);
bool site_is_wanted(struct site *site);

uint32_t site_round(const struct site *site);
uint32_t site_seed(const struct site *site);
const char *site_config(const struct site *site);

enum status site_read(struct site *site, enum shelf_kind shelf, const struct named_array **out,
                      size_t *out_count, struct error *err);
enum status site_write(struct site *site, enum shelf_kind shelf, const struct named_array *arrays,
                       size_t count, struct error *err);

/* The job as the invite has it, without paths. */
const struct job *site_job(const struct site *site);
const char *site_name(const struct site *site);
bool site_is_simulated(const struct site *site);
const char *site_dir(const struct site *site);
int64_t site_index(const struct site *site);
enum status site_indices(struct site *site, const uint32_t **out, size_t *out_count,
                         struct error *err);

#endif
