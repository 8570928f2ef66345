#include "core/decree.h"

#include <string.h>

#include "core/counted.h"

bool process_equal(const struct process *a, const struct process *b)
{
    return a->folder == b->folder && a->turn == b->turn;
}

static const struct metrics *add_metrics(void *root, const struct metrics *metrics)
{
    static const struct metrics none;
    struct metrics copy = counted_add_metrics(root, metrics);
    return copy.count > 0 ? counted_add(root, &copy, sizeof copy) : &none;
}

const struct decree *decree_create(const struct decree *draft)
{
    struct decree *decree = counted_create(draft, sizeof *draft);
    if (decree == NULL) {
        return NULL;
    }
    const struct member_changes *members = &draft->run.members;
    decree->run.members.items =
        counted_add(decree, members->items, members->count * sizeof *members->items);
    decree->peers = counted_add(decree, draft->peers, draft->peer_count * sizeof *draft->peers);
    decree->reason = draft->reason != NULL ? counted_add_text(decree, draft->reason) : "";
    struct contribution *items =
        counted_add(decree, draft->tally.items, draft->tally.count * sizeof *items);
    for (size_t i = 0; items != NULL && i < draft->tally.count; i++) {
        items[i].site = counted_add_text(decree, items[i].site);
        items[i].excluded = counted_add_text(decree, items[i].excluded);
        items[i].metrics = add_metrics(decree, items[i].metrics);
    }
    decree->tally.items = items;
    decree->tally.means = add_metrics(decree, draft->tally.means);
    return counted_seal(decree);
}

const struct decree *decree_retain(const struct decree *decree)
{
    return counted_retain(decree);
}

void decree_release(const struct decree *decree)
{
    counted_release(decree);
}

size_t decree_blobs(const struct decree *decree, struct blob_ref out[DECREE_BLOBS])
{
    if (decree == NULL) {
        return 0;
    }
    /* What changes with each round comes first, as the others may let go of it meanwhile. */
    const struct model_refs *model = &decree->run.model;
    const struct blob_ref *const all[DECREE_BLOBS] = {&model->weights, &model->state, &decree->best,
                                                      &model->layout, &model->frozen};
    size_t count = 0;
    for (size_t i = 0; i < DECREE_BLOBS; i++) {
        bool is_new = all[i]->size > 0;
        for (size_t k = 0; is_new && k < count; k++) {
            is_new = !blob_ref_equal(all[i], &out[k]);
        }
        if (is_new) {
            out[count++] = *all[i];
        }
    }
    return count;
}

const struct member_record *decree_member(const struct decree *decree, const char *name)
{
    for (size_t i = 0; i < decree->run.members.count; i++) {
        if (strcmp(decree->run.members.items[i].name, name) == 0) {
            return &decree->run.members.items[i];
        }
    }
    return NULL;
}

const struct decree_peer *decree_find(const struct decree *decree, const char *name)
{
    for (size_t i = 0; decree != NULL && i < decree->peer_count; i++) {
        if (strcmp(decree->peers[i].name, name) == 0) {
            return &decree->peers[i];
        }
    }
    return NULL;
}

struct votes votes_retain(const struct votes *votes)
{
    decree_retain(votes->decided);
    decree_retain(votes->value);
    return *votes;
}

void votes_release(struct votes *votes)
{
    decree_release(votes->decided);
    decree_release(votes->value);
    *votes = (struct votes){0};
}
