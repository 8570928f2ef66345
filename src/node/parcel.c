#include "node/parcel.h"

#include <stdlib.h>
#include <string.h>

#include "base/json_text.h"
#include "core/message.h"

struct parcel parcel_of_bytes(enum note_kind kind, uint32_t code, const void *body, size_t size)
{
    return (struct parcel){.note = {.kind = kind, .code = code, .cargo[CARGO_BODY].size = size},
                           .cargo[CARGO_BODY] = body};
}

static void load(struct parcel *parcel, size_t place, const struct blob *blob)
{
    parcel->note.cargo[place] = *blob_ref(blob);
    parcel->cargo[place] = blob != NULL ? blob_memory(blob) : NULL;
}

struct parcel parcel_of_task(const struct client_task *task)
{
    struct parcel parcel = parcel_of_bytes(NOTE_TASK, task->duty, task->indices,
                                           task->index_count * sizeof *task->indices);
    parcel.note.client = task->client;
    parcel.note.committed = task->committed;
    parcel.note.sync_steps = task->sync_steps;
    parcel.note.examples = task->sync_examples;
    parcel.note.slice = task->slice;
    parcel.note.simulated_ms = task->simulated_ms;
    parcel.note.frozen = *blob_ref(task->frozen);
    parcel.note.weights = *blob_ref(task->weights);
    load(&parcel, CARGO_STATE, task->state);
    return parcel;
}

enum status parcel_of_result(const struct client_result *result, struct parcel *out,
                             char **out_body, struct error *err)
{
    char reason[REASON_SIZE];
    text_clean(reason, sizeof reason, result->reason != NULL ? result->reason : "");
    bool has_trace = result->trace != NULL && text_is_utf8(result->trace, strlen(result->trace));
    json_t *body = json_pack("{s:o,s:s?,s:s?}", "metrics", metrics_to_json(&result->metrics),
                             "reason", result->reason != NULL ? reason : NULL, "trace",
                             has_trace ? result->trace : NULL);
    *out_body = json_print(body, JSON_COMPACT);
    json_decref(body);
    if (*out_body == NULL) {
        return FAIL_MEMORY(err);
    }
    *out = parcel_of_bytes(NOTE_RESULT, result->answer, *out_body, strlen(*out_body));
    out->note.examples = result->examples;
    load(out, CARGO_BLOB, result->blob);
    load(out, CARGO_STATE, result->state);
    return STATUS_OK;
}

/* Into `arena`, or without one to the heap. */
static enum status unload(const struct parcel *parcel, size_t place, struct arena *arena,
                          struct blob **out, struct error *err)
{
    struct blob_parts parts = {.ref = parcel->note.cargo[place],
                               .name = place == CARGO_BLOB ? "the update" : "the client's state",
                               .fd = -1,
                               .release = free};
    if (parts.ref.size == 0) {
        return STATUS_OK;
    }
    if (arena != NULL) {
        TRY(arena_take(arena, true, &parts, err));
    } else {
        parts.memory = parts.context = malloc(parts.ref.size);
    }
    if (parts.memory == NULL) {
        return FAIL_MEMORY(err);
    }
    memcpy((void *)parts.memory, parcel->cargo[place], parts.ref.size);
    return blob_create(&parts, out, err);
}

static enum status refuse(struct error *err)
{
    return FAIL(err, STATUS_DAMAGED,
                "cannot read a message between the simulation and a worker; use one release of "
                "Roundel for both");
}

enum status parcel_open_task(const struct parcel *parcel, struct client_task *out,
                             struct error *err)
{
    const struct parcel_note *note = &parcel->note;
    *out = (struct client_task){.duty = (enum client_duty)note->code,
                                .client = note->client,
                                .committed = note->committed,
                                .sync_steps = note->sync_steps,
                                .sync_examples = note->examples,
                                .slice = note->slice,
                                .simulated_ms = note->simulated_ms,
                                .index_count = note->cargo[CARGO_BODY].size / sizeof(uint32_t)};
    if (note->code > CLIENT_EVALUATE) {
        return refuse(err);
    }
    if (out->index_count > 0) {
        size_t size = out->index_count * sizeof *out->indices;
        void *indices = malloc(size);
        if (indices == NULL) {
            return FAIL_MEMORY(err);
        }
        out->indices = memcpy(indices, parcel->cargo[CARGO_BODY], size);
    }
    return unload(parcel, CARGO_STATE, NULL, &out->state, err);
}

void parcel_drop_task(struct client_task *task)
{
    blob_release(task->state);
    free((void *)task->indices);
    *task = (struct client_task){0};
}

enum status parcel_open_result(const struct parcel *parcel, struct arena *arena,
                               struct opened_result *out, struct error *err)
{
    const struct parcel_note *note = &parcel->note;
    json_t *texts =
        note->cargo[CARGO_BODY].size > 0
            ? json_parse(parcel->cargo[CARGO_BODY], note->cargo[CARGO_BODY].size, 0, NULL)
            : NULL;
    *out = (struct opened_result){{.answer = (enum client_answer)note->code,
                                   .examples = note->examples,
                                   .reason = json_string_value(json_object_get(texts, "reason")),
                                   .trace = json_string_value(json_object_get(texts, "trace"))},
                                  texts};
    if (texts == NULL || note->code > ANSWER_UNABLE || note->examples > LIMIT_EXAMPLES) {
        return refuse(err);
    }
    TRY(metrics_from_json(json_object_get(texts, "metrics"), &out->result.metrics, err));
    TRY(unload(parcel, CARGO_BLOB, arena, &out->result.blob, err));
    return unload(parcel, CARGO_STATE, NULL, &out->result.state, err);
}

void parcel_drop_result(struct opened_result *opened)
{
    blob_release(opened->result.blob);
    blob_release(opened->result.state);
    metrics_clear(&opened->result.metrics);
    json_decref(opened->texts);
    *opened = (struct opened_result){0};
}
