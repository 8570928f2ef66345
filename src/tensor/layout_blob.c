/* Layouts from model files, and as blobs. A layout blob is a safetensors file with only notes:
 *
 *     "roundel.layout": "1"                          or "1 provisional"
 *     "note/columns": "..."
 *     "tensor/embed.weight": "parameter F32 10 784"
 *     "tensor/head.weight": "parameter F32 10 784 =embed.weight"
 */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "tensor/layout_private.h"

#define FORMAT_KEY "roundel.layout"
#define FORMAT_FOUNDED "1"
#define FORMAT_PROVISIONAL "1 provisional"
#define NOTE_PREFIX "note/"
#define TENSOR_PREFIX "tensor/"

enum { WORD_SIZE = 24 };

static const char *const role_names[] = {[ROLE_PARAMETER] = "parameter",
                                         [ROLE_BUFFER] = "buffer",
                                         [ROLE_FROZEN] = "frozen",
                                         [ROLE_LOCAL] = "local",
                                         [ROLE_SLOT] = "slot"};

const char *role_name(enum role role)
{
    return role_names[role];
}

/* Seals `layout` and hands it over, or destroys it if that or an earlier step has failed. */
static enum status finish(struct layout *layout, enum status status, struct layout **out,
                          struct error *err)
{
    if (status == STATUS_OK) {
        status = layout_seal(layout, err);
    }
    if (status != STATUS_OK) {
        layout_destroy(layout);
        return status;
    }
    *out = layout;
    return STATUS_OK;
}

enum status layout_from_manifest(const struct manifest *manifest, struct layout **out,
                                 struct error *err)
{
    struct layout *layout;
    TRY(layout_create(&layout, err));
    layout->provisional = true;
    enum status status = STATUS_OK;
    for (size_t i = 0; status == STATUS_OK && i < manifest_count(manifest); i++) {
        const struct tensor *tensor = manifest_at(manifest, i);
        status = layout_add(layout, tensor->name, tensor->dtype, tensor->shape, tensor->rank,
                            ROLE_PARAMETER, NULL, err);
    }
    return finish(layout, status, out, err);
}

enum status layout_from_file(const struct blob *file, struct layout **out, struct error *err)
{
    struct manifest *manifest;
    TRY(manifest_read(file, &manifest, err));
    enum status status = layout_from_manifest(manifest, out, err);
    manifest_destroy(manifest);
    return status == STATUS_INVALID ? FAIL(err, status, "%s: %s", blob_name(file), err->message)
                                    : status;
}

static enum status add_prefixed(struct manifest *manifest, const char *prefix, const char *name,
                                const char *value, struct error *err)
{
    char *key = malloc(strlen(prefix) + strlen(name) + 1);
    if (key == NULL) {
        return FAIL_MEMORY(err);
    }
    (void)stpcpy(stpcpy(key, prefix), name);
    enum status status = manifest_add_note(manifest, key, value, err);
    free(key);
    return status;
}

enum status layout_to_notes(const struct layout *layout, enum locals locals,
                            struct manifest *manifest, struct error *err)
{
    TRY(manifest_add_note(manifest, FORMAT_KEY,
                          layout->provisional ? FORMAT_PROVISIONAL : FORMAT_FOUNDED, err));
    for (size_t i = 0; i < layout->notes.count; i++) {
        const struct note *note = &layout->notes.items[i];
        TRY(add_prefixed(manifest, NOTE_PREFIX, note->key, note->value, err));
    }
    for (size_t i = 0; i < layout->count; i++) {
        const struct layout_entry *entry = &layout->entries[i];
        if (entry->role == ROLE_LOCAL && locals == WITHOUT_LOCALS) {
            continue;
        }
        char line[(LIMIT_TENSOR_RANK + 2) * WORD_SIZE + LIMIT_TENSOR_NAME_BYTES];
        line[0] = '\0';
        text_append(line, sizeof line, "%s %s", role_names[entry->role],
                    dtype_name(entry->tensor.dtype));
        for (size_t axis = 0; axis < entry->tensor.rank; axis++) {
            text_append(line, sizeof line, " %" PRIu64, entry->tensor.shape[axis]);
        }
        if (entry->leader != i) {
            text_append(line, sizeof line, " =%s", layout->entries[entry->leader].tensor.name);
        }
        TRY(add_prefixed(manifest, TENSOR_PREFIX, entry->tensor.name, line, err));
    }
    return STATUS_OK;
}

/* Takes a word and the space after it off `*line`. An overlong word comes back empty. */
static const char *take_word(const char **line, char out[WORD_SIZE])
{
    size_t length = strcspn(*line, " ");
    text_copy(out, length < WORD_SIZE ? length + 1 : 1, *line);
    *line += length + ((*line)[length] == ' ');
    return out;
}

static bool role_parse(const char *name, enum role *out)
{
    for (enum role role = 0; role < COUNT_OF(role_names); role++) {
        if (strcmp(name, role_names[role]) == 0) {
            *out = role;
            return true;
        }
    }
    return false;
}

static enum status add_spelled(struct layout *layout, const char *name, const char *line,
                               enum locals locals, struct error *err)
{
    char word[WORD_SIZE];
    enum role role;
    enum dtype dtype;
    uint64_t shape[LIMIT_TENSOR_RANK];
    size_t rank = 0;
    bool readable =
        role_parse(take_word(&line, word), &role) && dtype_parse(take_word(&line, word), &dtype);
    while (readable && *line != '\0' && *line != '=') {
        readable = rank < COUNT_OF(shape) && text_to_u64(take_word(&line, word), &shape[rank]);
        rank++;
    }
    if (!readable) {
        return FAIL(err, STATUS_INVALID,
                    "the description of tensor %.200s is unreadable; use the same version of "
                    "Roundel everywhere",
                    name);
    }
    if (role == ROLE_LOCAL && locals == WITHOUT_LOCALS) {
        return STATUS_OK;
    }
    return layout_add(layout, name, dtype, shape, rank, role, *line == '=' ? line + 1 : NULL, err);
}

enum status layout_from_notes(const struct manifest *manifest, enum locals locals,
                              struct layout **out, struct error *err)
{
    const char *format = manifest_note(manifest, FORMAT_KEY);
    bool provisional = format != NULL && strcmp(format, FORMAT_PROVISIONAL) == 0;
    if (!provisional && (format == NULL || strcmp(format, FORMAT_FOUNDED) != 0)) {
        return FAIL(err, STATUS_INVALID,
                    "the model's layout is missing or of an unknown format; use the same version "
                    "of Roundel everywhere");
    }
    struct layout *layout;
    TRY(layout_create(&layout, err));
    layout->provisional = provisional;
    enum status status = STATUS_OK;
    for (size_t i = 0; status == STATUS_OK && i < manifest->notes.count; i++) {
        const struct note *note = &manifest->notes.items[i];
        if (text_starts_with(note->key, TENSOR_PREFIX)) {
            status =
                add_spelled(layout, note->key + strlen(TENSOR_PREFIX), note->value, locals, err);
        } else if (text_starts_with(note->key, NOTE_PREFIX)) {
            status = layout_add_note(layout, note->key + strlen(NOTE_PREFIX), note->value, err);
        }
    }
    return finish(layout, status, out, err);
}

static enum status encode_into(const struct layout *layout, struct manifest *manifest,
                               struct blob **out, struct error *err)
{
    TRY(layout_to_notes(layout, WITHOUT_LOCALS, manifest, err));
    TRY(manifest_seal(manifest, err));
    char *header = manifest->header;
    manifest->header = NULL;
    return blob_adopt(header, manifest->blob_bytes, "the model's layout", out, err);
}

enum status layout_encode(const struct layout *layout, struct blob **out, struct error *err)
{
    struct manifest *manifest;
    TRY(manifest_create(&manifest, err));
    enum status status = encode_into(layout, manifest, out, err);
    manifest_destroy(manifest);
    return status;
}

enum status layout_decode(const struct blob *blob, struct layout **out, struct error *err)
{
    struct manifest *manifest;
    TRY(manifest_read(blob, &manifest, err));
    enum status status = layout_from_notes(manifest, WITHOUT_LOCALS, out, err);
    manifest_destroy(manifest);
    return status;
}
