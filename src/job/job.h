/* A checked job, with every default filled in. Immutable; any thread. */
#ifndef ROUNDEL_JOB_JOB_H
#define ROUNDEL_JOB_JOB_H

#include <jansson.h>

#include "base/address.h"
#include "base/text.h"
#include "data/devices.h"
#include "data/spec.h"
#include "nn/spec.h"
#include "policy/method.h"
#include "policy/rules.h"

enum optimizer_state {
    OPTIMIZER_STATE_DEFAULT,
    OPTIMIZER_STATE_RESET,
    OPTIMIZER_STATE_KEEP,
    OPTIMIZER_STATE_AVERAGE
};

enum mode { MODE_COORDINATOR, MODE_SWARM };

struct founder {
    char name[NAME_SIZE];
    struct endpoint endpoint;
};

/* A class in Python that stands for the strategy or the selector. All NULL if there is none. */
struct own_class {
    char *label;      /* "FILE:CLASS", as it was written. */
    char *path;       /* Of that file; NULL unless the job comes from a job file. */
    json_t *settings; /* Its arguments, or NULL. */
};

enum evaluation_place { EVALUATE_DEFAULT, EVALUATE_CENTRALLY, EVALUATE_AT_CLIENTS, EVALUATE_BOTH };

/* Only `roundel simulate` goes by it, and a site's view lacks it. Each is 0 if left out. */
struct simulation_spec {
    bool given;
    struct devices_spec devices;
    double overcommit;
    uint32_t work; /* The examples that a script trains on in a round. */
    enum evaluation_place evaluate;
    uint32_t candidates; /* The most that a selector chooses among. */

    /* The clients that carry the selector's tags: a share of all, or these, in rising order. */
    double tagged_share;
    uint32_t *tagged;
    size_t tagged_count;
};

struct job {
    char name[NAME_SIZE];
    enum mode mode;
    struct founder *founders; /* From `swarm.peers`, in name order. `roundel run` needs none. */
    size_t founder_count;
    struct rules rules;
    char address[ADDRESS_SIZE];
    struct endpoint endpoint; /* Of `address`. */
    uint32_t keep;
    struct method method;
    struct own_class own_strategy;
    struct own_class own_selector;
    json_t *config; /* Always an object. */
    enum optimizer_state optimizer_state;

    /* Paths are resolved against the job file's folder, and are absent from a site's view. */
    char *model_path; /* Or NULL. */

    /* For the built-in trainer, which `network.layer_count` being positive selects. */
    struct network_spec network;
    struct train_spec train;
    struct data_spec data;
    char **data_paths; /* For `roundel run`: none, one for all sites, or one for each. */
    size_t data_path_count;
    char **test_paths; /* Likewise. */
    size_t test_path_count;

    struct simulation_spec simulation;

    struct error caution; /* Something valid that may be a slip; empty if there is none. */

    /* Private to this folder. */
    json_t *canonical;
    bool sites_left_out;
};

/* Errors are STATUS_INVALID and start with "PATH:LINE: ", unless the file cannot be read. Files
 * that the job names are not opened, except to count the clients in one if `sites` is left out.
 * Each KEY=VALUE of `changes`, up to a NULL, is applied in turn; `changes` may be NULL. */
enum status job_read(const char *path, const char *const *changes, struct job **out,
                     struct error *err);
void job_destroy(struct job *job); /* NULL is fine. */

/* Canonical JSON with the job's own key names and paths as they were written, for the run folder.
 * The caller frees `*out`. Reading it back leaves paths as they were written, and gives keys that
 * the text lacks their defaults, so a run outlives the release that made it. */
enum status job_to_text(const struct job *job, char **out, struct error *err);
enum status job_from_text(const char *text, const char *name, struct job **out, struct error *err);

/* STATUS_INVALID, naming the key and both values, unless a run made with `stored` may carry on with
 * `job`. Spelling out a default is no change. */
enum status job_check_resume(const struct job *stored, const struct job *job, struct error *err);

/* What to call on resume: job_check_resume, after a `job` that leaves `sites` out has taken the
 * run's number. That default follows `quorum`, which may change while `sites` may not. Afterwards
 * the quorum can be above `sites`, as more sites may have been invited. No other thread may have
 * `job` yet. */
enum status job_resume(const struct job *stored, struct job *job, struct error *err);

/* The job as an invite carries it: no paths and no `config`, which may change and so comes with
 * each welcome. Returns a new reference. */
enum status job_to_site_view(const struct job *job, json_t **out, struct error *err);
enum status job_from_site_view(json_t *view, const char *name, struct job **out, struct error *err);

#endif
