/* Compression at a site. Without it, these calls do nothing. One thread at a time.
 *
 * What top-k has not sent lies on the site's state shelf, out of the program's sight, and so counts
 * only if the update is included. */
#ifndef ROUNDEL_NODE_SITE_CODEC_H
#define ROUNDEL_NODE_SITE_CODEC_H

#include "base/blob.h"

struct site;

struct site_codec {
    struct blob *layout; /* The run's, for the open task; NULL if the site's own is that. */
    struct blob *start;  /* The weights that the open training task began with. */
};

/* Whether the site needs the weights beyond its update: the next come as a patch to them. */
bool site_codec_keeps_weights(const struct site *site);

/* Once the task's weights and state are loaded. */
void site_codec_begin(struct site *site, bool training);

/* Replaces `*update` by its packed form, or releases it on failure, and adds to the written state.
 * May be repeated. */
enum status site_codec_pack(struct site *site, struct blob **update, struct error *err);

/* When the task is over. */
void site_codec_end(struct site *site);

#endif
