/* What the invite of a swarm's peer says of the swarm. Immutable; any thread.
 *
 * Beside a site's details, such an invite has "swarm": {"config": {...}, "founders": {NAME:
 * "HOST:PORT"}, "model": {"name", "digest", "size"} or null}. */
#ifndef ROUNDEL_NODE_SWARM_TERMS_H
#define ROUNDEL_NODE_SWARM_TERMS_H

#include "base/blob.h"
#include "base/file.h"
#include "core/decree.h"
#include "job/job.h"
#include "net/invite.h"

struct swarm_terms {
    struct job *job; /* With its `config`, and without paths. */
    /* What all peers must have alike: the job less `address`, and the founders' names. */
    json_t *view;
    struct digest digest;         /* Of `view`. */
    struct decree_peer *founders; /* Names and addresses, in name order. Not always the job's. */
    size_t founder_count;
    struct blob_ref model; /* The job's model file; size 0 if it has none. */
    char model_path[PATH_MAX];
    char *record;  /* The job for the peer's folder. */
    bool observer; /* The invite is that of `roundel run` itself. */
};

/* `invite_path` may be NULL if the invite has no file. A failure leaves nothing to clear. */
enum status swarm_terms_read(const struct invite *invite, const char *invite_path,
                             struct swarm_terms *out, struct error *err);
void swarm_terms_clear(struct swarm_terms *terms);

/* The model file, verified; NULL if the job has none. Only needed until the run has started. */
enum status swarm_terms_open_model(const struct swarm_terms *terms, struct blob **out,
                                   struct error *err);

/* Says how another peer's `view` differs, as in `"rounds" is 20 there and 10 here`. */
void swarm_terms_difference(const struct swarm_terms *terms, json_t *view, struct error *out);

#endif
