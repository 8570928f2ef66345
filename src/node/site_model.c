#include "node/site_model.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/bulk.h"
#include "tensor/founding.h"

/* One name. The second name of a tied tensor has the first one's `index` and `data`. */
struct declared {
    char *name;
    size_t index;
    void *data;
    enum dtype dtype;
    enum role role;
    uint64_t *shape;
    size_t rank;
};

enum status site_model_init(struct site_model *model, const struct site_hooks *hooks,
                            struct error *err)
{
    *model = (struct site_model){.hooks = hooks};
    return layout_create(&model->layout, err);
}

void site_model_clear(struct site_model *model)
{
    for (size_t i = 0; i < model->name_count; i++) {
        free(model->names[i].name);
        free(model->names[i].shape);
    }
    free(model->names);
    free(model->rows);
    free(model->controls);
    site_descent_close(&model->descent);
    layout_destroy(model->layout);
    *model = (struct site_model){0};
}

/* `entry` borrows its shape, and has no name yet. */
static enum status declare(struct site_model *model, const char *name, struct declared entry,
                           const char *tied_to, struct error *err)
{
    const uint64_t *shape = entry.shape;
    entry.name = strdup(name);
    entry.shape = calloc(entry.rank + 1, sizeof *shape);
    bool room = array_reserve(&model->names, &model->name_capacity, model->name_count + 1,
                              sizeof *model->names);
    enum status status = room && entry.name != NULL && entry.shape != NULL
                             ? layout_add(model->layout, name, entry.dtype, shape, entry.rank,
                                          entry.role, tied_to, err)
                             : FAIL_MEMORY(err);
    if (status != STATUS_OK) {
        free(entry.name);
        free(entry.shape);
        return status;
    }
    for (size_t i = 0; i < entry.rank; i++) {
        entry.shape[i] = shape[i];
    }
    model->names[model->name_count++] = entry;
    return STATUS_OK;
}

enum status site_model_add(struct site_model *model, const struct named_array *array,
                           enum role role, struct error *err)
{
    struct declared entry = {.index = model->tensor_count,
                             .data = (void *)array->data,
                             .dtype = array->dtype,
                             .role = role,
                             .shape = (uint64_t *)array->shape,
                             .rank = array->rank};
    TRY(declare(model, array->name, entry, NULL, err));
    model->tensor_count++;
    model->role_counts[role]++;
    return STATUS_OK;
}

enum status site_model_tie(struct site_model *model, const char *name, const char *original,
                           struct error *err)
{
    for (size_t i = model->name_count; i-- > 0;) {
        if (strcmp(model->names[i].name, original) == 0) {
            return declare(model, name, model->names[i], original, err);
        }
    }
    return FAIL(err, STATUS_INVALID, "cannot tie %s to %s, which is unknown; add that tensor first",
                name, original);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const struct declared *)a)->name, ((const struct declared *)b)->name);
}

static const struct declared *find(const struct site_model *model, const struct tensor *tensor)
{
    struct declared key = {.name = (char *)tensor->name};
    return bsearch(&key, model->names, model->name_count, sizeof key, compare_names);
}

void *site_model_data(const struct site_model *model, const struct tensor *tensor)
{
    return find(model, tensor)->data;
}

/* Rounded up, so that the next one is aligned. */
static size_t control_bytes(const struct declared *parameter)
{
    size_t bytes = parameter->dtype == DTYPE_F64 ? sizeof(double) : sizeof(float);
    for (size_t i = 0; i < parameter->rank; i++) {
        bytes *= parameter->shape[i];
    }
    return bytes + bytes % sizeof(double);
}

/* Of tied names the first stands for all, as in the layout. `leaders` gets each one's place,
 * from 1.
 */
static enum status declare_controls(struct site_model *model, size_t *leaders, struct error *err)
{
    size_t total = 1;
    qsort(model->names, model->name_count, sizeof *model->names, compare_names);
    for (size_t i = 0; i < model->name_count; i++) {
        const struct declared *entry = &model->names[i];
        if (entry->role == ROLE_PARAMETER && dtype_is_float(entry->dtype) &&
            leaders[entry->index] == 0) {
            leaders[entry->index] = i + 1;
            total += control_bytes(entry);
        }
    }
    char *next = model->controls = calloc(total, 1);
    if (next == NULL) {
        return FAIL_MEMORY(err);
    }
    for (size_t index = 0; index < model->tensor_count; index++) {
        if (leaders[index] > 0) {
            struct declared entry = model->names[leaders[index] - 1];
            char name[sizeof CONTROL_PREFIX + LIMIT_TENSOR_NAME_BYTES] = "";
            text_append(name, sizeof name, CONTROL_PREFIX "%s", entry.name);
            entry.dtype = entry.dtype == DTYPE_F64 ? DTYPE_F64 : DTYPE_F32;
            entry.role = ROLE_SLOT;
            entry.data = next;
            next += control_bytes(&entry);
            TRY(declare(model, name, entry, NULL, err));
        }
    }
    model->controlled_count = model->name_count;
    return STATUS_OK;
}

enum status site_model_add_controls(struct site_model *model, struct error *err)
{
    if (model->controls != NULL) {
        return model->controlled_count == model->name_count
                   ? STATUS_OK
                   : FAIL(err, STATUS_INVALID,
                          "this site's model cannot be mended after a failed join; create a new "
                          "site");
    }
    if (model->role_counts[ROLE_PARAMETER] == 0) {
        return FAIL(err, STATUS_INVALID,
                    "the job's strategy corrects parameters, but the model has none; add one");
    }
    size_t *leaders = calloc(model->tensor_count, sizeof *leaders);
    enum status status = leaders != NULL ? declare_controls(model, leaders, err) : FAIL_MEMORY(err);
    free(leaders);
    return status;
}

static enum status check_averaging(const struct site_model *model, const struct job *job,
                                   struct error *err)
{
    bool has_slots = model->role_counts[ROLE_SLOT] > 0;
    if (job->method.gradients != (model->descent.optimizer != NULL)) {
        return FAIL(err, STATUS_INVALID, "%s",
                    job->method.gradients
                        ? "the job averages gradients, but this site names no optimizer; give it "
                          "one before it joins"
                        : "this site would send gradients, but the job averages weights; add "
                          "`sync: {average: gradients}` to it");
    }
    if (has_slots != (job->optimizer_state == OPTIMIZER_STATE_AVERAGE)) {
        return FAIL(err, STATUS_INVALID, "%s",
                    has_slots ? "this site would send its optimizer's state, but the job does not "
                                "ask for it; add `optimizer_state: average` to it"
                              : "the job has `optimizer_state: average`, but this site has no "
                                "optimizer state to send; give it some before it joins");
    }
    return STATUS_OK;
}

static enum status declare_table(struct site_model *model, struct error *err)
{
    struct site_descent *descent = &model->descent;
    uint64_t shape[] = {model->role_counts[ROLE_PARAMETER] + model->role_counts[ROLE_BUFFER] + 1,
                        DESCENT_COLUMNS};
    char name[sizeof DESCENT_PREFIX + NAME_SIZE] = "";
    text_append(name, sizeof name, DESCENT_PREFIX "%s", descent->optimizer->name);
    size_t *rows = calloc(model->tensor_count, sizeof *rows);
    enum status status =
        rows != NULL ? site_descent_open(descent, shape[0], err) : FAIL_MEMORY(err);
    if (status == STATUS_OK) {
        status = declare(model, name,
                         (struct declared){.data = descent->table,
                                           .dtype = DTYPE_F64,
                                           .role = ROLE_SLOT,
                                           .shape = shape,
                                           .rank = 2},
                         NULL, err);
    }
    if (status == STATUS_OK) {
        model->rows = rows;
    } else {
        free(rows);
    }
    return status;
}

enum status site_model_seal(struct site_model *model, const struct job *job, struct error *err)
{
    TRY(check_averaging(model, job, err));
    if (job->method.gradients && model->role_counts[ROLE_PARAMETER] == 0) {
        return FAIL(err, STATUS_INVALID,
                    "the job averages gradients, but the model has no parameter; add one");
    }
    if (job->method.gradients && model->rows == NULL) {
        TRY(declare_table(model, err));
    }
    TRY(layout_seal(model->layout, err));
    qsort(model->names, model->name_count, sizeof *model->names, compare_names);
    const struct manifest *weights = layout_weights(model->layout);
    for (size_t i = 0; model->rows != NULL && i < manifest_count(weights); i++) {
        if (layout_is_parameter(model->layout, manifest_at(weights, i))) {
            model->rows[find(model, manifest_at(weights, i))->index] = i + 1;
        }
    }
    return STATUS_OK;
}

enum status site_model_give_gradient(struct site_model *model, size_t index, const void *data,
                                     const struct metrics *settings, struct error *err)
{
    if (model->rows == NULL) {
        return FAIL(err, STATUS_INVALID, "the job averages weights, so it takes no gradients");
    }
    if (index >= model->tensor_count || model->rows[index] == 0) {
        return FAIL(err, STATUS_INVALID,
                    "tensor number %zu is no shared floating-point parameter, so it can have no "
                    "gradient; leave it out",
                    index);
    }
    size_t row = model->rows[index] - 1;
    const char *name = manifest_at(layout_weights(model->layout), row)->name;
    if (data == NULL && model->hooks->copy == NULL) {
        return FAIL(err, STATUS_INVALID,
                    "the gradient of %s has no data; pass its address, or set a copy callback",
                    name);
    }
    return site_descent_give(&model->descent, row, name, data, settings, err);
}

/* `data` is where the program keeps it, or NULL. */
static enum status copy_at(const struct site_model *model, const struct tensor *tensor, void *data,
                           bool load, void *bytes, struct error *err)
{
    const struct site_hooks *hooks = model->hooks;
    if (data != NULL) {
        bulk_store(load ? data : bytes, load ? bytes : data, tensor->bytes, tensor->offset);
    } else if (hooks->copy != NULL) {
        if (!hooks->copy(hooks->copy_context, find(model, tensor)->index, load, bytes,
                         tensor->bytes)) {
            return FAIL(err, STATUS_CANCELLED, "the copy of tensor %s was broken off",
                        tensor->name);
        }
    } else if (tensor->bytes > 0) {
        return FAIL(err, STATUS_INVALID,
                    "tensor %s has no data; pass its address, or set a copy callback",
                    tensor->name);
    }
    return STATUS_OK;
}

enum status site_model_copy_out(const struct site_model *model, const struct tensor *tensor,
                                void *bytes, struct error *err)
{
    return copy_at(model, tensor, find(model, tensor)->data, false, bytes, err);
}

/* 0 also for one that the program has only named. */
static size_t local_bytes(const struct site_model *model, const struct declared *entry)
{
    bool reached = entry->data != NULL || model->hooks->copy != NULL;
    size_t bytes = entry->role == ROLE_LOCAL && reached ? dtype_width(entry->dtype) : 0;
    for (size_t i = 0; i < entry->rank; i++) {
        bytes *= entry->shape[i];
    }
    return bytes;
}

size_t site_model_local_bytes(const struct site_model *model)
{
    size_t total = 0;
    for (size_t i = 0; i < model->name_count; i++) {
        total += local_bytes(model, &model->names[i]);
    }
    return total;
}

enum status site_model_copy_locals(const struct site_model *model, bool load, void *bytes,
                                   struct error *err)
{
    for (size_t i = 0; i < model->name_count; i++) {
        const struct declared *entry = &model->names[i];
        struct tensor tensor = {.name = entry->name, .bytes = local_bytes(model, entry)};
        if (tensor.bytes > 0) {
            TRY(copy_at(model, &tensor, entry->data, load, bytes, err));
        }
        bytes = (char *)bytes + tensor.bytes;
    }
    return STATUS_OK;
}

/* Where gradients are averaged, they take the parameters' place in an update. */
static enum status copy_to_update(const struct site_model *model, const struct tensor *tensor,
                                  void *bytes, struct error *err)
{
    const struct declared *entry = find(model, tensor);
    if (model->rows != NULL && entry->role == ROLE_SLOT) {
        site_descent_write(&model->descent, bytes);
        return STATUS_OK;
    }
    if (model->rows == NULL || model->rows[entry->index] == 0) {
        return copy_at(model, tensor, entry->data, false, bytes, err);
    }
    const struct gradient *gradient = &model->descent.gradients[model->rows[entry->index] - 1];
    if (!gradient->given) {
        memset(bytes, 0, tensor->bytes);
        return STATUS_OK;
    }
    return copy_at(model, tensor, (void *)gradient->data, false, bytes, err);
}

enum status site_model_hash_frozen(const struct site_model *model, struct blob_ref *out,
                                   struct error *err)
{
    const struct manifest *frozen = layout_frozen(model->layout);
    *out = (struct blob_ref){0};
    if (frozen == NULL) {
        return STATUS_OK;
    }
    uint64_t largest = 1;
    for (size_t i = 0; i < manifest_count(frozen); i++) {
        uint64_t bytes = manifest_at(frozen, i)->bytes;
        largest = bytes > largest ? bytes : largest;
    }
    void *scratch = malloc(largest);
    struct hasher *hasher = hasher_create();
    enum status status = scratch != NULL && hasher != NULL ? STATUS_OK : FAIL_MEMORY(err);
    if (status == STATUS_OK) {
        size_t header_size;
        const void *header = manifest_header(frozen, &header_size);
        hasher_add(hasher, header, header_size);
    }
    for (size_t i = 0; status == STATUS_OK && i < manifest_count(frozen); i++) {
        status = site_model_copy_out(model, manifest_at(frozen, i), scratch, err);
        if (status == STATUS_OK) {
            hasher_add(hasher, scratch, manifest_at(frozen, i)->bytes);
        }
    }
    if (status == STATUS_OK) {
        *out = (struct blob_ref){hasher_digest(hasher), manifest_blob_bytes(frozen)};
    }
    hasher_destroy(hasher);
    free(scratch);
    return status;
}

/* The blob's own manifest, which has every tensor of `part`, or NULL if `part` describes it. */
static enum status read_contents(const struct manifest *part, const struct blob *blob,
                                 struct manifest **out, struct error *err)
{
    *out = NULL;
    bool canonical;
    TRY(manifest_describes(part, blob, &canonical, err));
    if (canonical) {
        return STATUS_OK;
    }
    TRY(manifest_read(blob, out, err));
    for (size_t i = 0; i < manifest_count(part); i++) {
        const struct tensor *mine = manifest_at(part, i);
        const struct tensor *theirs = manifest_find(*out, mine->name);
        if (theirs == NULL || theirs->dtype != mine->dtype || theirs->bytes != mine->bytes) {
            char text[TENSOR_TEXT_SIZE];
            manifest_destroy(*out);
            *out = NULL;
            return FAIL(err, STATUS_MISMATCH,
                        "%s lacks this site's tensor %s %s; use the run's model", blob_name(blob),
                        mine->name, tensor_describe(mine, text));
        }
    }
    return STATUS_OK;
}

enum status site_model_check(const struct manifest *part, const struct blob *blob,
                             struct error *err)
{
    struct manifest *contents;
    TRY(read_contents(part, blob, &contents, err));
    manifest_destroy(contents);
    return STATUS_OK;
}

/* A blob in a file is read straight into the tensor, or else through `scratch`. */
static enum status load_tensor(const struct site_model *model, const struct tensor *tensor,
                               const struct blob *blob, uint64_t offset, struct buffer *scratch,
                               struct error *err)
{
    void *data = find(model, tensor)->data;
    const void *bytes;
    if (data != NULL && blob_memory(blob) == NULL) {
        return blob_read(blob, offset, data, tensor->bytes, err);
    }
    if (blob_memory(blob) == NULL &&
        !array_reserve(&scratch->bytes, &scratch->capacity, tensor->bytes + 1, 1)) {
        return FAIL_MEMORY(err);
    }
    TRY(blob_view(blob, offset, tensor->bytes, scratch->bytes, &bytes, err));
    return copy_at(model, tensor, data, true, (void *)bytes, err);
}

enum status site_model_load(const struct site_model *model, const struct manifest *part,
                            const struct blob *blob, struct error *err)
{
    struct manifest *contents;
    TRY(read_contents(part, blob, &contents, err));
    struct buffer scratch = {0};
    enum status status = STATUS_OK;
    for (size_t i = 0; status == STATUS_OK && i < manifest_count(part); i++) {
        const struct tensor *tensor = manifest_at(part, i);
        uint64_t offset =
            contents != NULL ? manifest_find(contents, tensor->name)->offset : tensor->offset;
        status = load_tensor(model, tensor, blob, offset, &scratch, err);
    }
    free(scratch.bytes);
    manifest_destroy(contents);
    return status;
}

/* `extra` is NULL for a founding. */
static enum status pack(const struct site_model *model, const struct manifest *manifest,
                        const struct bundle *extra, struct arena *arena, struct blob **out,
                        struct error *err)
{
    struct blob_parts parts = {.ref.size = manifest_blob_bytes(manifest), .name = "the update"};
    TRY(arena_take(arena, extra != NULL, &parts, err));
    char *bytes = (char *)parts.memory;
    size_t header_size;
    const void *header = manifest_header(manifest, &header_size);
    memcpy(bytes, header, header_size);
    for (size_t i = 0; i < manifest_count(manifest); i++) {
        const struct tensor *tensor = manifest_at(manifest, i);
        const struct tensor *shelved =
            extra != NULL && extra->count > 0 ? manifest_find(extra->manifest, tensor->name) : NULL;
        enum status status = shelved != NULL
                                 ? blob_read(extra->blob, shelved->offset, bytes + tensor->offset,
                                             tensor->bytes, err)
                                 : (extra != NULL ? copy_to_update : site_model_copy_out)(
                                       model, tensor, bytes + tensor->offset, err);
        if (status != STATUS_OK) {
            parts.release(parts.context);
            return status;
        }
    }
    parts.ref.digest = bulk_digest(bytes, parts.ref.size);
    return blob_create(&parts, out, err);
}

static enum status add_all(struct manifest *to, const struct manifest *from, struct error *err)
{
    for (size_t i = 0; i < manifest_count(from); i++) {
        const struct tensor *tensor = manifest_at(from, i);
        TRY(manifest_add_like(to, tensor, err));
    }
    return STATUS_OK;
}

static enum status join_manifests(struct manifest *joined, const struct manifest *first,
                                  const struct manifest *second, struct error *err)
{
    TRY(add_all(joined, first, err));
    TRY(add_all(joined, second, err));
    return manifest_seal(joined, err);
}

enum status site_model_pack_update(const struct site_model *model, const struct bundle *extra,
                                   struct arena *arena, struct blob **out, struct error *err)
{
    const struct manifest *weights = layout_weights(model->layout);
    if (extra->count == 0) {
        return pack(model, weights, extra, arena, out, err);
    }
    struct manifest *joined;
    TRY(manifest_create(&joined, err));
    enum status status = join_manifests(joined, weights, extra->manifest, err);
    if (status == STATUS_OK) {
        status = pack(model, joined, extra, arena, out, err);
    }
    manifest_destroy(joined);
    return status;
}

enum status site_model_pack_founding(const struct site_model *model, bool with_values,
                                     struct arena *arena, struct blob **out, struct error *err)
{
    struct manifest *manifest;
    TRY(founding_manifest(model->layout, with_values, &manifest, err));
    enum status status = pack(model, manifest, NULL, arena, out, err);
    manifest_destroy(manifest);
    return status;
}
