#include "store/store.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/array.h"
#include "base/clock.h"
#include "base/json_text.h"
#include "store/folder.h"
#include "store/listing.h"
#include "store/lock.h"
#include "store/names.h"
#include "store/shelf.h"
#include "store/store_state.h"

/* Longer than the coarsest time stamp of a file system. */
enum { SETTLE_MS = 2500 };

static enum status loose_reserve(struct store *store, struct error *err)
{
    return array_reserve(&store->loose, &store->loose_capacity, store->loose_count + 1,
                         sizeof *store->loose)
               ? STATUS_OK
               : FAIL_MEMORY(err);
}

static enum status loose_add(void *context, const struct digest *digest, struct error *err)
{
    struct store *store = context;
    TRY(loose_reserve(store, err));
    store->loose[store->loose_count++] = (struct loose_blob){.digest = *digest};
    return STATUS_OK;
}

static bool is_fresh(const struct store *store, const struct digest *digest)
{
    for (size_t i = 0; i < store->loose_count && store->loose[i].fresh; i++) {
        if (digest_equal(&store->loose[i].digest, digest)) {
            return true;
        }
    }
    return false;
}

/* Only ever after a transaction that succeeded: one that failed may yet be found whole after a
 * crash, and would need its blobs. What cannot be removed now is left to the next owner. */
static void remove_if_unused(struct store *store, const struct digest *digest)
{
    char path[PATH_MAX];
    struct error ignored;
    bool used;
    if (!is_fresh(store, digest) &&
        ledger_uses_blob(store->db, digest, &used, &ignored) == STATUS_OK && !used &&
        shelf_path(path, store->dir, digest, &ignored) == STATUS_OK) {
        holds_unlink(&store->holds, digest, path);
    }
}

void store_tidy(struct store *store)
{
    for (struct digest digest; !store->unsure && holds_take_dropped(&store->holds, &digest);) {
        remove_if_unused(store, &digest);
    }
}

/* Fresh blobs stand first in the list, and stay. */
static void collect(struct store *store)
{
    while (store->loose_count > 0 && !store->loose[store->loose_count - 1].fresh) {
        remove_if_unused(store, &store->loose[--store->loose_count].digest);
    }
    store_tidy(store);
}

static enum status store_attach(struct store *store, const char *dir, struct error *err)
{
    TRY(folder_check(dir, err));
    TRY(path_join(store->dir, "", dir, err));
    TRY(lock_take(dir, &store->lock_fd, &store->ticket, err));
    TRY(folder_check(dir, err)); /* A removal may have come between the check and the lock. */
    TRY(path_join(store->live_path, dir, RUN_LIVE, err));
    TRY(path_join(store->invites_path, dir, RUN_INVITES, err));
    TRY(path_join(store->lock_path, dir, RUN_LOCK, err));
    TRY(lock_request_path(store->stop_path, dir, RUN_STOP_PREFIX, store->ticket, err));
    TRY(lock_request_path(store->yield_path, dir, RUN_YIELD_PREFIX, store->ticket, err));
    TRY(spool_create(dir, &store->spool, err));
    return ledger_open(dir, &store->db, err);
}

enum status store_open(const char *dir, uint32_t keep, struct store **out, struct error *err)
{
    struct store *store = calloc(1, sizeof *store);
    if (store == NULL) {
        return FAIL_MEMORY(err);
    }
    store->lock_fd = -1;
    holds_init(&store->holds);
    traffic_log_init(&store->traffic);
    store->retention = (struct retention){keep > 0 ? keep : 1, loose_add, store};
    enum status status = store_attach(store, dir, err);
    if (status != STATUS_OK) {
        store_close(store);
        return status;
    }
    *out = store;
    return STATUS_OK;
}

void store_close(struct store *store)
{
    if (store == NULL) {
        return;
    }
    spool_destroy(store->spool);
    if (store->db != NULL) {
        traffic_log_flush(&store->traffic, store->dir);
        db_close(store->db);
        unlink(store->live_path);
        unlink(store->stop_path);
    }
    if (store->lock_fd >= 0) {
        lock_release(store->lock_fd);
    }
    snapshot_clear(&store->latest);
    holds_clear(&store->holds);
    free(store->loose);
    free(store);
}

enum status store_checkpoint(struct store *store, struct checkpoint *out, struct error *err)
{
    snapshot_clear(&store->latest);
    TRY(ledger_snapshot(store->db, &store->latest, err));
    *out = store->latest.run;
    traffic_log_open_round(&store->traffic, store->dir, out->started ? out->round + 1 : 0);
    return STATUS_OK;
}

enum status store_kept_weights(struct store *store, uint32_t round, struct blob_ref *out,
                               struct error *err)
{
    return ledger_find_weights(store->db, round, out, err);
}

static enum status check_blob(struct store *store, const struct blob_ref *ref, bool verify,
                              struct error *err)
{
    struct blob *blob = NULL;
    if (ref->size > 0) {
        TRY(shelf_open(store->dir, ref, verify, &blob, err));
    }
    blob_release(blob);
    return STATUS_OK;
}

/* A failure costs only a way back, and must not stop a run that is otherwise sound. */
static void take_snapshot(struct store *store)
{
    struct error ignored;
    struct snapshot now;
    if (ledger_snapshot(store->db, &now, &ignored) == STATUS_OK &&
        snapshot_write(store->dir, &now, &ignored) == STATUS_OK) {
        uint32_t round = now.run.round;
        uint32_t older = store->retention.keep - 1;
        (void)snapshot_keep_only(store->dir, round > older ? round - older : 0, round, &ignored);
    }
    snapshot_clear(&now);
}

/* What follows every transaction that may have changed which models are kept. */
static enum status settle(struct store *store, struct error *err)
{
    struct blob_ref last;
    struct blob_ref best;
    TRY(ledger_models(store->db, &last, &best, err));
    take_snapshot(store);
    enum status status = STATUS_OK;
    if (last.size > 0) {
        status = shelf_publish(store->dir, &last, RUN_MODEL, &store->copied_model, err);
    }
    if (status == STATUS_OK && best.size > 0) {
        status = shelf_publish(store->dir, &best, RUN_BEST, &store->copied_best, err);
    }
    collect(store); /* Also after a failure, which may be for want of this very space. */
    return status;
}

static bool is_old_request(const struct store *store, const char *name, const char *prefix)
{
    uint64_t ticket;
    return text_starts_with(name, prefix) && text_to_u64(name + strlen(prefix), &ticket) &&
           ticket != store->ticket;
}

static enum status sweep_entry(void *context, const char *name, struct error *err)
{
    struct store *store = context;
    char path[PATH_MAX];
    TRY(path_join(path, store->dir, name, err));
    const char *suffix = strrchr(name, '.');
    bool draft = (text_starts_with(name, RUN_LIVE ".") || text_starts_with(name, RUN_JOB ".") ||
                  text_starts_with(name, RUN_VOTES ".")) &&
                 suffix != NULL && strcmp(suffix, ".tmp") == 0;
    if (draft || is_old_request(store, name, RUN_STOP_PREFIX) ||
        is_old_request(store, name, RUN_YIELD_PREFIX)) {
        unlink(path);
    }
    return STATUS_OK;
}

static enum status sweep_file(void *dir, const char *name, struct error *err)
{
    char path[PATH_MAX];
    TRY(path_join(path, dir, name, err));
    unlink(path);
    return STATUS_OK;
}

static enum status sweep_blob(void *context, const char *name, struct error *err)
{
    struct store *store = context;
    struct digest digest;
    if (text_starts_with(name, SHELF_DRAFT)) {
        char blobs[PATH_MAX];
        TRY(path_join(blobs, store->dir, RUN_BLOBS, err));
        return sweep_file(blobs, name, err);
    }
    return digest_parse(name, &digest) ? loose_add(store, &digest, err) : STATUS_OK;
}

static enum status sweep(struct store *store, struct error *err)
{
    char blobs[PATH_MAX];
    char spool[PATH_MAX];
    TRY(path_join(blobs, store->dir, RUN_BLOBS, err));
    TRY(path_join(spool, store->dir, RUN_SPOOL, err));
    folder_restore_subfolders(store->dir);
    TRY(listing_each(store->dir, sweep_entry, store, err));
    TRY(listing_each(spool, sweep_file, spool, err));
    return listing_each(blobs, sweep_blob, store, err);
}

static enum status replace_job(struct store *store, const char *job, struct error *err)
{
    char *stored;
    if (folder_read_job(store->dir, &stored, err) == STATUS_OK) {
        bool same = strcmp(stored, job) == 0;
        free(stored);
        if (same) {
            return STATUS_OK;
        }
    }
    char path[PATH_MAX];
    TRY(path_join(path, store->dir, RUN_JOB, err));
    return file_replace(path, job, strlen(job), 0600, FILE_DURABLE, err);
}

enum status store_reopen(struct store *store, uint32_t patience, struct error *err)
{
    return ledger_reopen(store->db, patience, err);
}

enum status store_begin(struct store *store, const char *job, uint32_t *out_turn, struct error *err)
{
    /* Damage is found before anything is published or pruned: the older models may be all that is
     * left of the run. */
    struct blob_ref last;
    struct blob_ref best;
    TRY(ledger_models(store->db, &last, &best, err));
    TRY(check_blob(store, &last, true, err));
    if (!blob_ref_equal(&best, &last)) {
        TRY(check_blob(store, &best, true, err));
    }
    TRY(sweep(store, err));
    TRY(replace_job(store, job, err));
    TRY(ledger_begin(store->db, store->ticket, &store->retention, out_turn, err));
    return settle(store, err);
}

enum status store_blob(struct store *store, const struct blob_ref *ref, bool verify,
                       struct blob **out, struct error *err)
{
    return shelf_open(store->dir, ref, verify, out, err);
}

enum status store_write(struct store *store, const struct blob_source *source,
                        struct stored_blob *out, struct error *err)
{
    TRY(loose_reserve(store, err));
    TRY(shelf_write(store->dir, source, out, err));
    if (!is_fresh(store, &out->ref.digest)) {
        memmove(store->loose + 1, store->loose, store->loose_count++ * sizeof *store->loose);
        store->loose[0] = (struct loose_blob){out->ref.digest, true};
    }
    return STATUS_OK;
}

enum status store_settle_round(struct store *store, struct error *err)
{
    for (size_t i = 0; i < store->loose_count; i++) {
        store->loose[i].fresh = false;
    }
    return settle(store, err);
}

enum status store_commit(struct store *store, const struct round_record *round,
                         const struct stored_model *model, struct error *err)
{
    TRY(check_blob(store, &model->refs.layout, false, err));
    TRY(check_blob(store, &model->refs.frozen, false, err));
    TRY(check_blob(store, &model->refs.weights, false, err));
    TRY(check_blob(store, &model->refs.state, false, err));
    TRY(check_blob(store, &model->whole.ref, false, err));
    traffic_log_flush(&store->traffic, store->dir);
    TRY(ledger_commit(store->db, round, model, &store->retention, err));
    traffic_log_open_round(&store->traffic, store->dir, round->number + 1);
    return store_settle_round(store, err);
}

enum status store_evaluate(struct store *store, const struct evaluation_record *evaluation,
                           struct error *err)
{
    TRY(ledger_evaluate(store->db, evaluation, &store->retention, err));
    return settle(store, err);
}

enum status store_end(struct store *store, const struct ending_record *ending, struct error *err)
{
    /* Nobody resumes a finished run, so its model files must be right before it says so. Any other
     * ending is worth recording all the more if they cannot be. */
    enum status status = settle(store, err);
    if (status == STATUS_OK) {
        status = dir_sync(store->dir, err);
    }
    if (status != STATUS_OK && ending->state == RUN_FINISHED) {
        return status;
    }
    TRY(ledger_end(store->db, ending, err));
    take_snapshot(store);
    return status;
}

static char *live_to_text(const struct store *store, const struct live_status *status)
{
    char why[LIMIT_LOG_LINE_BYTES];
    text_clean(why, sizeof why, status->why != NULL ? status->why : "");
    json_t *json = json_pack("{sI sI ss s[]}", "ticket", (json_int_t)store->ticket, "open_round",
                             (json_int_t)status->open_round, "why", why, "waiting_for");
    json_t *names = json_object_get(json, "waiting_for");
    bool whole = names != NULL;
    for (size_t i = 0; whole && i < status->waiting_count; i++) {
        whole = json_array_append_new(names, json_string(status->waiting_for[i])) == 0;
    }
    char *text = whole ? json_print(json, JSON_COMPACT) : NULL;
    json_decref(json);
    return text;
}

void store_publish(struct store *store, const struct live_status *status)
{
    traffic_log_flush(&store->traffic, store->dir);
    char *text = live_to_text(store, status);
    if (text == NULL) {
        return;
    }
    struct error ignored;
    struct digest digest = digest_of(text, strlen(text));
    if (!digest_equal(&digest, &store->published) &&
        file_replace(store->live_path, text, strlen(text), 0600, FILE_ATOMIC, &ignored) ==
            STATUS_OK) {
        store->published = digest;
    }
    free(text);
}

struct folder_news store_poll(struct store *store)
{
    struct folder_news news = {.stop = access(store->stop_path, F_OK) == 0,
                               .yield = access(store->yield_path, F_OK) == 0,
                               .lost = !lock_is_at(store->lock_fd, store->lock_path)};
    struct stat info;
    if (stat(store->invites_path, &info) != 0) {
        info.st_ctim = (struct timespec){0};
    }
    /* A second change within one tick of the file system's clock leaves the time stamp as it was,
     * so each change is announced again once that tick is surely over. */
    if (info.st_ctim.tv_sec != store->invites_changed.tv_sec ||
        info.st_ctim.tv_nsec != store->invites_changed.tv_nsec) {
        store->invites_changed = info.st_ctim;
        store->invites_settle_ms = clock_now_ms() + SETTLE_MS;
        news.invites = true;
    } else if (clock_now_ms() >= store->invites_settle_ms) {
        store->invites_settle_ms = TIME_NEVER;
        news.invites = true;
    }
    return news;
}

enum status store_spool(struct store *store, const struct blob_ref *ref, const char *name,
                        struct blob_parts *out, struct error *err)
{
    return spool_take(store->spool, ref, name, out, err);
}

static enum status take_from_spool(void *store, const struct blob_ref *ref, const char *name,
                                   struct blob_parts *out, struct error *err)
{
    return store_spool(store, ref, name, out, err);
}

struct space store_space(struct store *store)
{
    return (struct space){take_from_spool, store};
}

void store_count_traffic(struct store *store, uint64_t up_bytes, uint64_t down_bytes)
{
    store->traffic.up_bytes += up_bytes;
    store->traffic.down_bytes += down_bytes;
}
