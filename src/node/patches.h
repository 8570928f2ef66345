/* The way down, compressed. A commit rounds the next weights to what the codec can express as a
 * change of the last ones. So whoever holds those and fetches that patch gets the committed bytes,
 * and the model does not depend on who fetched what. Patches only save time, and die with the
 * process. Any thread. */
#ifndef ROUNDEL_NODE_PATCHES_H
#define ROUNDEL_NODE_PATCHES_H

#include <jansson.h>
#include <pthread.h>

#include "node/global_model.h"

struct patch {
    struct digest from; /* Weights. */
    struct digest to;
    struct blob_ref ref;
};

/* Oldest first. */
struct patch_list {
    struct patch items[LIMIT_PATCHES];
    size_t count;
};

/* Takes an order's "patches". What cannot be read is an empty list. */
void patch_list_from_json(const json_t *json, struct patch_list *out);

/* The patches that lead from `from` to `to`, in order. None unless together they are smaller. */
void patch_list_find_path(const struct patch_list *list, const struct digest *from,
                          const struct blob_ref *to, struct patch_list *out);

/* The latest patches, which together are smaller than the weights. */
struct patches {
    struct codec codec;
    struct space space;

    pthread_mutex_t lock;
    struct patch_list list;
    struct blob *blobs[LIMIT_PATCHES];
};

void patches_init(struct patches *patches, struct codec codec, struct space space);
void patches_clear(struct patches *patches); /* All zero is fine. */

/* Keeps the weights that follow `model`, as `next` writes them but rounded, and their patch.
 * Without a codec they are kept as they are. */
enum status patches_keep_weights(struct patches *patches, const struct global_model *model,
                                 const struct blob_keeper *keeper, const struct blob_source *next,
                                 struct stored_blob *out, struct error *err);

/* For a relay: copies a patch that it has fetched, if there is room. */
void patches_pass_on(struct patches *patches, const struct patch *patch, const struct blob *blob,
                     uint64_t weights_bytes);

/* A new reference, or NULL. */
struct blob *patches_find(struct patches *patches, const struct digest *digest);

/* Lists them in an order, if there are any. False if memory is short. */
bool patches_offer(struct patches *patches, json_t *order);

#endif
