/* Equal contents are one blob, as in a real store. A blob lives until its seed ends; whether a peer
 * has it is a matter of that peer's shelves. */
#include <stdlib.h>

#include "swarm.h"

enum { HEADER_BYTES = 100 };

const struct blob *blob_find(const struct swarm *swarm, const struct digest *digest)
{
    const struct blob *blob = swarm->blobs[digest->bytes[0]];
    while (blob != NULL && !digest_equal(&blob->ref.digest, digest)) {
        blob = blob->next;
    }
    return blob;
}

const struct blob *blob_make(struct swarm *swarm, struct content content)
{
    struct digest digest = digest_of(&content, sizeof content);
    const struct blob *known = blob_find(swarm, &digest);
    if (known != NULL) {
        return known;
    }
    struct blob *blob = malloc(sizeof *blob);
    CHECK(&swarm->admin, blob != NULL, "out of memory");
    uint64_t size = HEADER_BYTES + swarm->scenario.model_bytes / WIDTH * content.count;
    *blob = (struct blob){{digest, size}, content, swarm->blobs[digest.bytes[0]]};
    swarm->blobs[digest.bytes[0]] = blob;
    return blob;
}

void blobs_clear(struct swarm *swarm)
{
    for (size_t i = 0; i < COUNT_OF(swarm->blobs); i++) {
        while (swarm->blobs[i] != NULL) {
            struct blob *blob = swarm->blobs[i];
            swarm->blobs[i] = blob->next;
            free(blob);
        }
    }
}

/* With a state, the strategy adds the mean of the round before. */
struct model_refs model_step(struct swarm *swarm, const struct model_refs *last,
                             const struct content *mean)
{
    struct model_refs model = *last;
    struct content weights = *mean;
    weights.kind = CONTENT_WEIGHTS;
    if (swarm->scenario.stateful) {
        const struct blob *before = blob_find(swarm, &last->state.digest);
        for (size_t i = 0; before != NULL && i < WIDTH; i++) {
            weights.values[i] += before->content.values[i];
        }
        struct content state = *mean;
        state.kind = CONTENT_STATE;
        model.state = blob_make(swarm, state)->ref;
    }
    model.weights = blob_make(swarm, weights)->ref;
    return model;
}

static size_t shelf_index(const struct shelf *shelf, const struct blob_ref *ref)
{
    size_t i = 0;
    while (i < shelf->count && !blob_ref_equal(&shelf->items[i].blob->ref, ref)) {
        i++;
    }
    return i;
}

const struct blob *shelf_find(const struct shelf *shelf, const struct blob_ref *ref)
{
    size_t i = shelf_index(shelf, ref);
    return i < shelf->count ? shelf->items[i].blob : NULL;
}

void shelf_hold(const struct node *node, struct shelf *shelf, const struct blob *blob)
{
    size_t i = shelf_index(shelf, &blob->ref);
    if (i == shelf->count) {
        CHECK(&node->actor, i < MOST_SHELVED, "piles up blobs");
        shelf->items[i].blob = blob;
        shelf->items[i].holds = 0;
        shelf->count++;
    }
    shelf->items[i].holds++;
}

static bool decree_names_blob(const struct decree *decree, const struct blob_ref *ref)
{
    struct blob_ref refs[DECREE_BLOBS];
    for (size_t i = decree != NULL ? decree_blobs(decree, refs) : 0; i-- > 0;) {
        if (blob_ref_equal(&refs[i], ref)) {
            return true;
        }
    }
    return false;
}

bool votes_name_blob(const struct votes *votes, const struct blob_ref *ref)
{
    return decree_names_blob(votes->decided, ref) || decree_names_blob(votes->value, ref);
}

void node_let_go(struct node *node, const struct blob_ref *ref)
{
    struct folder *folder = &node->folder;
    struct shelf *shelf = &folder->stored;
    size_t i = shelf_index(shelf, ref);
    CHECK(&node->actor, i < shelf->count, "lets go of a blob that it does not hold");
    if (--shelf->items[i].holds > 0) {
        return;
    }
    CHECK(&node->actor,
          !votes_name_blob(&folder->synced, ref) && !votes_name_blob(&folder->cached, ref) &&
              !votes_name_blob(&node->life.saving, ref),
          "lets go of a blob that the votes on its disk name");
    shelf->items[i] = shelf->items[--shelf->count];
}
