/* Local privacy at a site, by the job or because the site insists. Without it, these calls change
 * nothing. One thread at a time. */
#ifndef ROUNDEL_NODE_SITE_PRIVACY_H
#define ROUNDEL_NODE_SITE_PRIVACY_H

#include "base/blob.h"

struct site;

bool site_privacy_is_local(const struct site *site);

/* Before the model is sealed. Refuses a job that needs what local privacy keeps at the site. */
enum status site_privacy_check_job(const struct site *site, struct error *err);

/* Once the model is sealed: says what privacy of either kind will do to it. */
void site_privacy_explain(const struct site *site);

/* Refuses to found a run with weights that the site has trained. */
enum status site_privacy_check_founding(const struct site *site, struct error *err);

/* Once a training task's weights are loaded, and when the task is over. */
void site_privacy_begin(struct site *site);
void site_privacy_end(struct site *site);

/* Replaces the update with the one that may leave the site; a failure releases it. STATUS_MISMATCH,
 * with a short reason, if it is not finite. */
enum status site_privacy_protect(struct site *site, struct blob **update, struct error *err);

#endif
