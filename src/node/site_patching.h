/* Fetching the next weights as patches to the last ones; see node/patches.h. For the thread that
 * moves a site's blobs. */
#ifndef ROUNDEL_NODE_SITE_PATCHING_H
#define ROUNDEL_NODE_SITE_PATCHING_H

#include "node/patches.h"
#include "node/site_uplink.h"

/* All zero holds nothing. */
struct site_patching {
    struct blob *base;         /* The latest weights that it has, kept while a fetch breaks off; */
    struct blob *layout;       /* the run's layout; */
    struct patch_list offered; /* and what the latest order lists. */
    struct patches *relayed;   /* Where a relay keeps patches for its own sites, or NULL. */
};

/* Like uplink_get. Fetches the weights whole unless patches lead to them. */
enum status site_patching_get(struct site_patching *patching, struct uplink *uplink,
                              const struct blob_ref *ref, struct arena *arena, struct blob **out,
                              struct error *err);

void site_patching_clear(struct site_patching *patching);

#endif
