/* What is said to own_host.py, whose first lines give the order. */
#include "node/own_code.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/json_text.h"
#include "base/space.h"
#include "base/text.h"
#include "node/own_child.h"

/* The numbers equal those of own_host.py. */
enum frame_kind {
    FRAME_BYTES,
    FRAME_DONE,
    FRAME_FAILED,
    FRAME_FACTS,
    FRAME_WEIGHTS,
    FRAME_EXTRA,
};

struct frame {
    uint64_t kind;
    uint64_t number; /* Of the bytes that follow; for the last three kinds, of an update. */
};

struct candidate_record {
    char name[NAME_SIZE];
    struct experience experience;
};

static_assert(sizeof(struct candidate_record) == 88, "own_host.py unpacks it as 64sdqII");

enum { PIECE_BYTES = 256 * KIB, RECORDS_AT_ONCE = PIECE_BYTES / sizeof(struct candidate_record) };

/* Imports can take longer than a short `give_up`, which is meant for rounds. */
enum { LEAST_LOAD_MS = 60000 };

struct own_code {
    const struct job *job;
    struct own_child child;
    struct sink line;
    union {
        char bytes[PIECE_BYTES];
        struct candidate_record records[RECORDS_AT_ONCE];
    } scratch;
};

static enum status announce(struct own_code *code, uint64_t size, struct error *err)
{
    struct frame frame = {FRAME_BYTES, size};
    return code->line.write(code->line.context, &frame, sizeof frame, err);
}

/* Takes over `json`, which is NULL if memory was short. */
static enum status send_json(struct own_code *code, json_t *json, struct error *err)
{
    char *text = json_print(json, JSON_COMPACT | JSON_SORT_KEYS);
    json_decref(json);
    if (text == NULL) {
        return FAIL_MEMORY(err);
    }
    enum status status = announce(code, strlen(text), err);
    if (status == STATUS_OK) {
        status = code->line.write(code->line.context, text, strlen(text), err);
    }
    free(text);
    return status;
}

/* NULL is sent as no bytes. */
static enum status send_blob(struct own_code *code, const struct blob *blob, struct error *err)
{
    TRY(announce(code, blob_ref(blob)->size, err));
    return blob != NULL ? blob_copy(blob, 0, blob_ref(blob)->size, &code->line, err) : STATUS_OK;
}

static enum status send_header(struct own_code *code, const struct manifest *manifest,
                               struct error *err)
{
    TRY(announce(code, manifest_blob_bytes(manifest), err));
    return manifest_write_header(manifest, &code->line, err);
}

static enum status send_weights(struct own_code *code, const struct layout *layout,
                                const struct update *update, struct error *err)
{
    const struct manifest *manifest = layout_weights(layout);
    uint64_t end = manifest_blob_bytes(manifest);
    TRY(send_header(code, manifest, err));
    for (uint64_t offset = manifest_data_offset(manifest); offset < end;) {
        struct block block = manifest_block(manifest, offset, end, PIECE_BYTES / sizeof(double));
        const void *bytes;
        TRY(update_view(update, &block, code->scratch.bytes, &bytes, err));
        TRY(code->line.write(code->line.context, bytes, block.bytes, err));
        offset += block.bytes;
    }
    return STATUS_OK;
}

static enum status send_extras_as(struct own_code *code, const struct update *update,
                                  struct manifest *extras, struct error *err)
{
    const struct blob *blob;
    const struct manifest *all = update_contents(update, &blob);
    for (size_t i = 0; i < manifest_count(all); i++) {
        const struct tensor *tensor = manifest_at(all, i);
        if (text_starts_with(tensor->name, EXTRA_PREFIX)) {
            TRY(manifest_add_like(extras, tensor, err));
        }
    }
    TRY(manifest_seal(extras, err));
    TRY(send_header(code, extras, err));
    for (size_t i = 0; i < manifest_count(extras); i++) {
        const struct tensor *tensor = manifest_find(all, manifest_at(extras, i)->name);
        TRY(blob_copy(blob, tensor->offset, tensor->bytes, &code->line, err));
    }
    return STATUS_OK;
}

static enum status send_extras(struct own_code *code, const struct update *update,
                               struct error *err)
{
    const struct blob *unused;
    struct manifest *extras;
    if (update_contents(update, &unused) == NULL) {
        return announce(code, 0, err);
    }
    TRY(manifest_create(&extras, err));
    enum status status = send_extras_as(code, update, extras, err);
    manifest_destroy(extras);
    return status;
}

static enum status fail_garbled(const struct own_code *code, struct error *err)
{
    return FAIL(err, STATUS_FAILED,
                "%s garbled its line to Roundel; leave file descriptor 3 alone, and use updates "
                "only in the process that gets them",
                code->child.task);
}

/* One line for the error, and after it the traceback. */
static enum status take_failure(struct own_code *code, uint64_t size, struct error *err)
{
    char *text = code->scratch.bytes;
    if (size > LIMIT_TRACEBACK_BYTES) {
        return fail_garbled(code, err);
    }
    TRY(own_child_read(&code->child, text, size, err));
    text[size] = '\0';
    size_t length = strcspn(text, "\n");
    if (length < size) {
        log_write_lines(&code->child.logger, LOG_ERROR, NULL, text + length + 1);
    }
    return FAIL(err, STATUS_FAILED, "%s %.*s", code->child.task, (int)length, text);
}

static enum status take_frame(struct own_code *code, struct frame *out, struct error *err)
{
    TRY(own_child_read(&code->child, out, sizeof *out, err));
    if (out->kind == FRAME_DONE || out->kind == FRAME_FAILED) {
        own_child_flush(&code->child);
    }
    return out->kind == FRAME_FAILED ? take_failure(code, out->number, err) : STATUS_OK;
}

static enum status expect(struct own_code *code, enum frame_kind kind, uint64_t *out_number,
                          struct error *err)
{
    struct frame frame;
    TRY(take_frame(code, &frame, err));
    *out_number = frame.number;
    return frame.kind == kind ? STATUS_OK : fail_garbled(code, err);
}

/* Into the spool; NULL for no bytes. The caller releases `*out` also after a failure. */
static enum status take_blob(struct own_code *code, struct store *store, const char *what,
                             uint64_t most_bytes, struct blob **out, struct error *err)
{
    struct filling filling = {0};
    uint64_t size;
    TRY(expect(code, FRAME_BYTES, &size, err));
    if (size > most_bytes) {
        char texts[2][BYTES_TEXT_SIZE];
        return FAIL(err, STATUS_FAILED, "%s made %s of %s, above the limit of %s; make it smaller",
                    code->child.task, what, text_from_bytes(size, texts[0]),
                    text_from_bytes(most_bytes, texts[1]));
    }
    if (size == 0) {
        return STATUS_OK;
    }
    TRY(store_spool(store, &(struct blob_ref){.size = size}, what, &filling.place, err));
    TRY(blob_create(&filling.place, out, err));
    while (filling.filled < size) {
        size_t piece = size - filling.filled < PIECE_BYTES ? size - filling.filled : PIECE_BYTES;
        TRY(own_child_read(&code->child, code->scratch.bytes, piece, err));
        TRY(filling_write(&filling, code->scratch.bytes, piece, err));
    }
    return STATUS_OK;
}

/* Blames the code for a blob that is refused. */
static enum status judge(const struct own_code *code, enum status status, const char *what,
                         struct error *err)
{
    return status == STATUS_INVALID || status == STATUS_MISMATCH
               ? FAIL(err, STATUS_FAILED, "%s made %s that cannot be used: %s", code->child.task,
                      what, err->message)
               : status;
}

/* Size 0 for an empty state. */
static enum status take_state(struct own_code *code, struct store *store, struct blob_ref *out,
                              struct error *err)
{
    struct blob *blob = NULL;
    struct manifest *manifest = NULL;
    struct stored_blob stored = {0};
    enum status status = take_blob(code, store, "a state", LIMIT_MODEL_BYTES, &blob, err);
    if (status == STATUS_OK && blob != NULL) {
        status = judge(code, manifest_read(blob, &manifest, err), "a state", err);
    }
    if (status == STATUS_OK && blob != NULL) {
        struct blob_source source = blob_as_source(blob);
        status = store_write(store, &source, &stored, err);
    }
    manifest_destroy(manifest);
    blob_release(blob);
    *out = stored.ref;
    return status;
}

static enum status load(struct own_code *code, const char *role, const struct own_class *own,
                        struct error *err)
{
    uint64_t unused;
    if (own->label == NULL) {
        return STATUS_OK;
    }
    own_child_begin(&code->child, "the %s %.300s", role, own->label);
    TRY(send_json(code,
                  json_pack("{s:s, s:s, s:s, s:O?}", "call", "load", "role", role, "name",
                            strrchr(own->label, ':') + 1, "settings", own->settings),
                  err));
    /* A path need not be UTF-8. */
    TRY(announce(code, strlen(own->path), err));
    TRY(code->line.write(code->line.context, own->path, strlen(own->path), err));
    return expect(code, FRAME_DONE, &unused, err);
}

static enum status start_if_need_be(struct own_code *code, struct error *err)
{
    if (code->child.pid != 0) {
        return STATUS_OK;
    }
    TRY(own_child_start(&code->child, err));
    TRY(load(code, "strategy", &code->job->own_strategy, err));
    return load(code, "selector", &code->job->own_selector, err);
}

/* A failure can leave half a message on the line. If the core tries again, as it does once a full
 * disk has room, it gets a new process. */
static enum status conclude(struct own_code *code, enum status status)
{
    if (status != STATUS_OK) {
        own_child_stop(&code->child, false);
    }
    return status;
}

enum status own_code_open(const struct job *job, const struct logger *logger, struct own_code **out,
                          struct error *err)
{
    *out = NULL;
    if (job->own_strategy.label == NULL && job->own_selector.label == NULL) {
        return STATUS_OK;
    }
    if (job->own_strategy.path == NULL && job->own_selector.path == NULL) {
        return FAIL(
            err, STATUS_INVALID,
            "own code in Python runs only from a job file on this machine; start from that");
    }
    struct own_code *code = calloc(1, sizeof *code);
    if (code == NULL) {
        return FAIL_MEMORY(err);
    }
    code->job = job;
    code->child.logger = *logger;
    code->child.patience_ms =
        job->rules.give_up_ms > LEAST_LOAD_MS ? job->rules.give_up_ms : LEAST_LOAD_MS;
    code->line = own_child_sink(&code->child);
    enum status status = conclude(code, start_if_need_be(code, err));
    if (status != STATUS_OK) {
        own_code_close(code);
        return status == STATUS_FAILED ? STATUS_INVALID : status;
    }
    code->child.patience_ms = job->rules.give_up_ms;
    *out = code;
    return STATUS_OK;
}

void own_code_close(struct own_code *code)
{
    if (code != NULL) {
        own_child_stop(&code->child, true);
        free(code);
    }
}

void own_code_set_logger(struct own_code *code, const struct logger *logger)
{
    if (code != NULL) {
        code->child.logger = *logger;
    }
}

void own_code_cancel(struct own_code *code)
{
    if (code != NULL) {
        code->child.cancelled = true;
    }
}

struct aggregating {
    struct store *store;
    const struct global_model *model;
    const struct weighted_update *updates;
    size_t count;
    const struct round_record *round;

    /* The answer, as far as it has come. */
    struct blob *weights;
    struct update *checked;
    struct blob *state;
};

static json_t *list_parameters(const struct layout *layout)
{
    const struct manifest *manifest = layout_weights(layout);
    json_t *names = json_array();
    for (size_t i = 0; names != NULL && i < manifest_count(manifest); i++) {
        const struct tensor *tensor = manifest_at(manifest, i);
        if (layout_is_parameter(layout, tensor) &&
            json_array_append_new(names, json_string(tensor->name)) != 0) {
            json_decref(names);
            names = NULL;
        }
    }
    return names;
}

static int compare_to_site(const void *name, const void *item)
{
    return strcmp(name, ((const struct contribution *)item)->site);
}

static enum status send_facts(struct own_code *code, const struct tally *tally,
                              const struct weighted_update *update, struct error *err)
{
    const struct contribution *item =
        bsearch(update->site, tally->items, tally->count, sizeof *item, compare_to_site);
    assert(item != NULL);
    return send_json(code,
                     json_pack("[s, I, o]", update->site, (json_int_t)update->examples,
                               metrics_to_json(item->metrics)),
                     err);
}

static enum status serve_updates(struct own_code *code, const struct aggregating *work,
                                 struct error *err)
{
    for (;;) {
        struct frame frame;
        TRY(take_frame(code, &frame, err));
        if (frame.kind == FRAME_DONE) {
            return STATUS_OK;
        }
        if (frame.kind < FRAME_FACTS || frame.kind > FRAME_EXTRA || frame.number >= work->count) {
            return fail_garbled(code, err);
        }
        const struct weighted_update *update = &work->updates[frame.number];
        if (frame.kind == FRAME_FACTS) {
            TRY(send_facts(code, &work->round->updates, update, err));
        } else if (frame.kind == FRAME_WEIGHTS) {
            TRY(send_weights(code, work->model->layout, update->update, err));
        } else {
            TRY(send_extras(code, update->update, err));
        }
    }
}

static enum status aggregate(struct own_code *code, struct aggregating *work, struct error *err)
{
    const struct global_model *model = work->model;
    TRY(start_if_need_be(code, err));
    own_child_begin(&code->child, "the strategy %.300s in round %u", code->job->own_strategy.label,
                    work->round->number);
    TRY(send_json(code,
                  json_pack("{s:s, s:I, s:o}", "call", "aggregate", "count",
                            (json_int_t)work->count, "parameters", list_parameters(model->layout)),
                  err));
    TRY(send_blob(code, model->weights, err));
    TRY(send_blob(code, model->state, err));
    TRY(serve_updates(code, work, err));

    /* The next model has to pass what a site's update has to. */
    uint64_t most_bytes =
        3 * manifest_blob_bytes(layout_weights(model->layout)) + LIMIT_EXTRA_BYTES;
    TRY(take_blob(code, work->store, "a model", most_bytes, &work->weights, err));
    if (work->weights == NULL) {
        return fail_garbled(code, err);
    }
    TRY(judge(code, update_open(work->weights, model->layout, model->weights, &work->checked, err),
              "a model", err));
    struct blob_ref state;
    TRY(take_state(code, work->store, &state, err));
    return state.size > 0 ? store_blob(work->store, &state, false, &work->state, err) : STATUS_OK;
}

static enum status write_next_weights(void *context, const struct sink *sink, struct error *err)
{
    const struct aggregating *work = context;
    const struct blob *unused;
    return update_contents(work->checked, &unused) != NULL
               ? blob_copy(work->weights, 0, blob_ref(work->weights)->size, sink, err)
               : update_write(work->checked, sink, err);
}

enum status own_code_advance(struct own_code *code, struct store *store,
                             const struct global_model *model,
                             const struct weighted_update *updates, size_t count,
                             struct round_record *round, struct blob **out_weights,
                             struct blob **out_state, struct error *err)
{
    struct aggregating work = {
        .store = store, .model = model, .updates = updates, .count = count, .round = round};
    int64_t began_ms = clock_now_ms();
    enum status status = conclude(code, aggregate(code, &work, err));
    if (status == STATUS_OK) {
        struct global_model with_state = *model;
        with_state.state = work.state;
        round->took_ms += clock_now_ms() - began_ms;
        status = global_model_replace(store, &with_state,
                                      &(struct blob_source){write_next_weights, &work}, round,
                                      out_weights, err);
    }
    if (status == STATUS_OK) {
        *out_state = blob_retain(work.state);
    }
    update_close(work.checked);
    blob_release(work.weights);
    blob_release(work.state);
    return status;
}

static enum status send_candidates(struct own_code *code, const struct own_draw *draw,
                                   struct error *err)
{
    struct candidate_record *records = code->scratch.records;
    TRY(announce(code, draw->count * sizeof *records, err));
    for (size_t done = 0; done < draw->count;) {
        size_t count = 0;
        for (; count < RECORDS_AT_ONCE && done < draw->count; count++, done++) {
            records[count] =
                (struct candidate_record){.experience = draw->candidates[done].experience};
            text_copy(records[count].name, NAME_SIZE, draw->candidates[done].name);
        }
        TRY(code->line.write(code->line.context, records, count * sizeof *records, err));
    }
    return STATUS_OK;
}

static enum status take_choice(struct own_code *code, struct own_draw *draw, struct error *err)
{
    uint64_t size;
    TRY(expect(code, FRAME_DONE, &size, err));
    TRY(expect(code, FRAME_BYTES, &size, err));
    if (size % sizeof(uint32_t) != 0 || size / sizeof(uint32_t) > draw->wanted) {
        return fail_garbled(code, err);
    }
    for (size_t i = 0; i < draw->count; i++) {
        draw->candidates[i].chosen = false;
    }
    for (uint32_t place; size > 0; size -= sizeof place) {
        TRY(own_child_read(&code->child, &place, sizeof place, err));
        if (place >= draw->count) {
            return fail_garbled(code, err);
        }
        draw->candidates[place].chosen = true;
    }
    return STATUS_OK;
}

static enum status select_with(struct own_code *code, struct store *store, struct own_draw *draw,
                               const struct blob *state, struct error *err)
{
    TRY(start_if_need_be(code, err));
    own_child_begin(&code->child, "the selector %.300s in round %u", code->job->own_selector.label,
                    draw->round);
    TRY(send_json(code,
                  json_pack("{s:s, s:I, s:I}", "call", "select", "count", (json_int_t)draw->wanted,
                            "seed", (json_int_t)draw->seed),
                  err));
    TRY(send_candidates(code, draw, err));
    TRY(send_blob(code, state, err));
    TRY(take_choice(code, draw, err));
    return take_state(code, store, &draw->next_state, err);
}

enum status own_code_select(struct own_code *code, struct store *store, struct own_draw *draw,
                            struct error *err)
{
    struct blob *state = NULL;
    if (draw->state.size > 0) {
        TRY(store_blob(store, &draw->state, true, &state, err));
    }
    enum status status = conclude(code, select_with(code, store, draw, state, err));
    blob_release(state);
    return status;
}
