#include <unistd.h>

#include "store/names.h"
#include "store/shelf.h"
#include "store/store_state.h"

struct assembly {
    const struct adoption *adoption;
    struct blob *weights;
};

static enum status write_whole(void *context, const struct sink *sink, struct error *err)
{
    const struct assembly *assembly = context;
    const struct adoption *adoption = assembly->adoption;
    return adoption->write_whole(adoption->context, assembly->weights, sink, err);
}

/* With `hash`, or if it has to be written, the model file gets its SHA-256. */
static enum status make_whole(struct store *store, const struct adoption *adoption, bool hash,
                              struct stored_model *model, struct error *err)
{
    struct assembly assembly = {.adoption = adoption};
    TRY(store_blob(store, &model->refs.weights, false, &assembly.weights, err));
    enum status status = STATUS_OK;
    if (adoption->write_whole != NULL) {
        status =
            store_write(store, &(struct blob_source){write_whole, &assembly}, &model->whole, err);
    } else {
        model->whole.ref = model->refs.weights;
        if (hash && !holds_recall(&store->holds, &model->whole)) {
            status = shelf_hash(store->dir, &model->whole, err);
        }
    }
    blob_release(assembly.weights);
    return status;
}

static enum status find_models(struct store *store, const struct adoption *adoption,
                               struct adopted_models *out, struct error *err)
{
    const struct checkpoint *run = adoption->run;
    uint32_t best_round = run->standing.best_round;
    out->last.refs = run->model;
    TRY(ledger_find_model(store->db, run->round, &run->model.weights, &out->last.whole.ref, err));
    if (out->last.whole.ref.size == 0) {
        out->hashed = adoption->updates != NULL;
        TRY(make_whole(store, adoption, out->hashed, &out->last, err));
    }
    if (best_round == 0 || best_round == run->round) {
        return STATUS_OK;
    }
    struct blob_ref kept;
    TRY(ledger_find_model(store->db, best_round, &adoption->best, &kept, err));
    if (kept.size > 0) {
        return STATUS_OK;
    }
    out->best.refs = (struct model_refs){
        .layout = run->model.layout, .frozen = run->model.frozen, .weights = adoption->best};
    return make_whole(store, adoption, false, &out->best, err);
}

static enum status withdraw(const struct store *store, const char *name, struct error *err)
{
    char path[PATH_MAX];
    TRY(path_join(path, store->dir, name, err));
    unlink(path);
    return STATUS_OK;
}

/* A snapshot that is ahead of the record would make it look damaged. */
static enum status prepare_to_go_back(struct store *store, const struct checkpoint *run,
                                      struct error *err)
{
    char snapshots[PATH_MAX];
    TRY(path_join(snapshots, store->dir, RUN_SNAPSHOTS, err));
    TRY(snapshot_keep_only(store->dir, 0, run->round, err));
    TRY(dir_sync(snapshots, err));
    TRY(withdraw(store, RUN_BEST, err));
    return withdraw(store, RUN_MODEL, err);
}

enum status store_adopt(struct store *store, const struct adoption *adoption, struct error *err)
{
    const struct checkpoint *run = adoption->run;
    struct checkpoint before;
    struct adopted_models models = {0};
    TRY(store_checkpoint(store, &before, err));
    if (run->started) {
        TRY(find_models(store, adoption, &models, err));
    }
    if (run->round < before.round || (before.started && !run->started) ||
        run->standing.best_round < before.standing.best_round) {
        TRY(prepare_to_go_back(store, run, err));
    }
    bool round_follows = run->round == before.round + (models.hashed && run->round > 0);
    bool evaluation_follows = run->standing.evaluated_round == before.standing.evaluated_round ||
                              (adoption->evaluation != NULL && run->round == before.round);
    store->gapless &= round_follows && evaluation_follows;
    store->unsure = true;
    TRY(ledger_adopt(store->db, adoption, &models, &store->retention, err));
    store->unsure = false;
    traffic_log_open_round(&store->traffic, store->dir, run->started ? run->round + 1 : 0);
    return store_settle_round(store, err);
}
