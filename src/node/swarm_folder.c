#include "node/swarm_folder.h"

#include <stdlib.h>

#include "core/peer_wire.h"
#include "node/run_setup.h"
#include "store/folder.h"
#include "store/names.h"
#include "store/peer_files.h"
#include "store/site_folder.h"
#include "tensor/layout.h"

_Static_assert(2 * DECREE_BLOBS <= BALLOT_BOX_BLOBS, "votes name the blobs of two decrees");

enum { YIELD_WITHIN_MS = 10000 };

struct swarm_folder {
    const char *dir;
    struct store *store;
    struct process process;
    bool begun;
    struct digest followed; /* The id of the decree that the record stands at. */

    /* What the model files of a run have in common. */
    struct blob_ref layout_ref;
    struct layout *layout;
    struct blob *frozen;
};

static enum status make_folder(const char *dir, const struct swarm_terms *terms, struct error *err)
{
    json_t *job;
    bool created;
    enum status status = folder_check(dir, err);
    if (status == STATUS_INVALID &&
        site_folder_read_job(dir, &job, &(struct error){0}) == STATUS_OK) {
        json_decref(job);
        return FAIL(err, STATUS_INVALID,
                    "%s is the folder of a site under a coordinator, and a peer needs one of its "
                    "own; name another (--dir, or dir=), or move that one away",
                    dir);
    }
    if (status == STATUS_INVALID) {
        return FAIL(err, status, "a peer needs a folder of its own (--dir, or dir=): %s",
                    err->message);
    }
    return status == STATUS_NOT_FOUND ? folder_create(dir, terms->record, NULL, &created, err)
                                      : status;
}

static enum status check_job(const char *dir, const struct swarm_terms *terms, struct error *err)
{
    struct job *job;
    uint32_t rounds;
    TRY(job_from_text(terms->record, dir, &job, err));
    enum status status = run_adopt_job(job, dir, &rounds, err);
    job_destroy(job);
    return status;
}

enum status swarm_folder_vacate(const char *dir, const struct invite *invite,
                                const struct swarm_terms *terms, struct error *err)
{
    if (terms->observer || folder_check(dir, err) != STATUS_OK ||
        peer_files_check(dir, invite_run_id(invite), invite_terms(invite)->name, err) !=
            STATUS_OK) {
        return STATUS_OK;
    }
    TRY(check_job(dir, terms, err));
    return folder_displace_owner(dir, YIELD_WITHIN_MS, err);
}

static enum status take(struct swarm_folder *folder, const struct invite *invite,
                        const struct swarm_terms *terms, struct error *err)
{
    const char *dir = folder->dir;
    const char *name = invite_terms(invite)->name;
    TRY(make_folder(dir, terms, err));
    if (!terms->observer && folder_has_key(dir)) {
        return FAIL(err, STATUS_INVALID,
                    "%s is the folder that makes a run's invites; give the peer %s a folder of its "
                    "own (--dir, or dir=)",
                    dir, name);
    }
    enum status claimed = peer_files_check(dir, invite_run_id(invite), name, err);
    TRY(claimed == STATUS_NOT_FOUND ? STATUS_OK : claimed);
    TRY(store_open(dir, terms->job->keep, &folder->store, err));
    TRY(check_job(dir, terms, err));
    /* Again, now that nobody else can claim it. */
    claimed = peer_files_check(dir, invite_run_id(invite), name, err);
    return claimed == STATUS_NOT_FOUND ? peer_files_create(dir, invite_run_id(invite), name, err)
                                       : claimed;
}

static void add_blobs(struct ballot_box *box, const struct decree *decree)
{
    struct blob_ref blobs[DECREE_BLOBS];
    size_t count = decree != NULL ? decree_blobs(decree, blobs) : 0;
    for (size_t i = 0; i < count; i++) {
        size_t at = 0;
        while (at < box->blob_count && !blob_ref_equal(&box->blobs[at], &blobs[i])) {
            at++;
        }
        box->blobs[at] = blobs[i];
        box->blob_count += at == box->blob_count;
    }
}

static enum status begin(struct swarm_folder *folder, const struct swarm_terms *terms,
                         struct ballot_box *box, struct votes *votes, struct error *err)
{
    enum status status = box->votes != NULL ? votes_from_json(box->votes, votes, err) : STATUS_OK;
    if (status == STATUS_INVALID) {
        return FAIL(err, status, "%s/" RUN_VOTES " is of another version of Roundel (%s); use that",
                    folder->dir, err->message);
    }
    TRY(status);
    if (votes->decided != NULL && votes->decided->run.round > terms->job->rules.rounds) {
        return FAIL(err, STATUS_INVALID,
                    "%s has already committed %u rounds; set \"rounds\" to at least that%s",
                    folder->dir, votes->decided->run.round,
                    terms->observer ? ", or use another --dir" : ", and invite the peers again");
    }
    for (size_t i = 0; i < box->blob_count; i++) {
        TRY(store_hold(folder->store, &box->blobs[i], true, err));
    }
    /* The record counts turns too, but a repair may have to guess that number. */
    uint32_t unused;
    TRY(store_begin(folder->store, terms->record, &unused, err));
    folder->begun = true;
    box->turn++;
    TRY(ballot_box_write(folder->dir, box, err));
    folder->process = (struct process){box->folder, box->turn};
    return swarm_folder_follow(folder, votes->decided, err);
}

enum status swarm_folder_open(const char *dir, const struct invite *invite,
                              const struct swarm_terms *terms, struct swarm_folder **out,
                              struct votes *out_votes, struct error *err)
{
    struct ballot_box box = {0};
    struct swarm_folder *folder = calloc(1, sizeof *folder);
    *out_votes = (struct votes){0};
    if (folder == NULL) {
        return FAIL_MEMORY(err);
    }
    folder->dir = dir;
    enum status status = take(folder, invite, terms, err);
    if (status == STATUS_OK) {
        status = ballot_box_read(dir, &box, err);
    }
    if (status == STATUS_OK) {
        status = begin(folder, terms, &box, out_votes, err);
    }
    json_decref(box.votes);
    if (status != STATUS_OK) {
        votes_release(out_votes);
        swarm_folder_close(folder);
        return status;
    }
    *out = folder;
    return STATUS_OK;
}

static void forget_layout(struct swarm_folder *folder)
{
    layout_destroy(folder->layout);
    blob_release(folder->frozen);
    folder->layout = NULL;
    folder->frozen = NULL;
    folder->layout_ref = (struct blob_ref){0};
}

void swarm_folder_close(struct swarm_folder *folder)
{
    if (folder == NULL) {
        return;
    }
    if (folder->begun) {
        store_tidy(folder->store);
    }
    forget_layout(folder);
    store_close(folder->store);
    free(folder);
}

struct store *swarm_folder_store(const struct swarm_folder *folder)
{
    return folder->store;
}

struct process swarm_folder_process(const struct swarm_folder *folder)
{
    return folder->process;
}

enum status swarm_folder_save(struct swarm_folder *folder, const struct votes *votes,
                              struct error *err)
{
    struct ballot_box box = {.folder = folder->process.folder,
                             .turn = folder->process.turn,
                             .votes = votes_to_json(votes)};
    if (box.votes == NULL) {
        return FAIL_MEMORY(err);
    }
    add_blobs(&box, votes->decided);
    add_blobs(&box, votes->value);
    enum status status = ballot_box_write(folder->dir, &box, err);
    json_decref(box.votes);
    return status;
}

static enum status open_layout(struct swarm_folder *folder, const struct model_refs *model,
                               struct error *err)
{
    if (blob_ref_equal(&folder->layout_ref, &model->layout) &&
        blob_ref_equal(blob_ref(folder->frozen), &model->frozen)) {
        return STATUS_OK;
    }
    struct blob *blob;
    forget_layout(folder);
    TRY(store_blob(folder->store, &model->layout, false, &blob, err));
    enum status status = layout_decode(blob, &folder->layout, err);
    blob_release(blob);
    TRY(status);
    if (model->frozen.size > 0) {
        TRY(store_blob(folder->store, &model->frozen, false, &folder->frozen, err));
    }
    folder->layout_ref = model->layout;
    return STATUS_OK;
}

static enum status write_whole(void *context, const struct blob *weights, const struct sink *sink,
                               struct error *err)
{
    const struct swarm_folder *folder = context;
    return layout_assemble(folder->layout, folder->frozen, weights, sink, err);
}

enum status swarm_folder_follow(struct swarm_folder *folder, const struct decree *decided,
                                struct error *err)
{
    if (decided == NULL || digest_equal(&decided->id, &folder->followed)) {
        store_tidy(folder->store);
        return STATUS_OK;
    }
    struct adoption adoption = {.run = &decided->run,
                                .best = decided->best,
                                .updates = decided->kind == DECREE_ROUND ? &decided->tally : NULL,
                                .evaluation =
                                    decided->kind == DECREE_EVALUATION ? &decided->tally : NULL,
                                .took_ms = decided->took_ms,
                                .context = folder};
    if (decided->run.started) {
        TRY(open_layout(folder, &decided->run.model, err));
        adoption.write_whole = layout_weights_are_whole(folder->layout) ? NULL : write_whole;
    }
    TRY(store_adopt(folder->store, &adoption, err));
    folder->followed = decided->id;
    return STATUS_OK;
}

enum status swarm_folder_peek(const char *dir, struct votes *out, struct error *err)
{
    struct ballot_box box;
    *out = (struct votes){0};
    TRY(ballot_box_read(dir, &box, err));
    enum status status = box.votes != NULL ? votes_from_json(box.votes, out, err) : STATUS_OK;
    json_decref(box.votes);
    return status;
}
