#include "tensor/layout.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/text.h"
#include "tensor/gather.h"
#include "tensor/layout_private.h"

enum status layout_create(struct layout **out, struct error *err)
{
    *out = calloc(1, sizeof **out);
    return *out == NULL ? FAIL_MEMORY(err) : STATUS_OK;
}

enum status layout_add(struct layout *layout, const char *name, enum dtype dtype,
                       const uint64_t *shape, size_t rank, enum role role, const char *tied_to,
                       struct error *err)
{
    assert(layout->weights == NULL);
    if (tensor_name_is_extra(name)) {
        return FAIL(err, STATUS_INVALID,
                    "tensor %.200s has a name that starts with the reserved \"" EXTRA_PREFIX
                    "\"; rename it",
                    name);
    }
    if ((unsigned)role > ROLE_SLOT) {
        return FAIL(err, STATUS_INVALID,
                    "tensor %.200s has the unknown role %d; use one that roundel.h lists", name,
                    (int)role);
    }
    if (layout->count == LIMIT_TENSORS) {
        return FAIL(err, STATUS_INVALID, "the model has more than %d tensors; join small ones",
                    LIMIT_TENSORS);
    }
    if (!array_reserve(&layout->entries, &layout->capacity, layout->count + 1,
                       sizeof *layout->entries)) {
        return FAIL_MEMORY(err);
    }
    struct layout_entry entry = {.role = role};
    TRY(tensor_init(&entry.tensor, name, dtype, shape, rank, err));
    entry.tied_to = tied_to != NULL ? strdup(tied_to) : NULL;
    if (tied_to != NULL && entry.tied_to == NULL) {
        tensor_clear(&entry.tensor);
        return FAIL_MEMORY(err);
    }
    layout->entries[layout->count++] = entry;
    layout->slot_count += role == ROLE_SLOT;
    return STATUS_OK;
}

enum status layout_add_note(struct layout *layout, const char *key, const char *value,
                            struct error *err)
{
    assert(layout->weights == NULL);
    if (layout->notes.count == LIMIT_NOTES) {
        return FAIL(err, STATUS_INVALID, "the model has more than %d notes; remove some",
                    LIMIT_NOTES);
    }
    if (strlen(key) + strlen(value) > LIMIT_NOTE_BYTES) {
        char limit[BYTES_TEXT_SIZE];
        return FAIL(err, STATUS_INVALID,
                    "the model's note \"%.80s\" is longer than the limit of %s; shorten it", key,
                    text_from_bytes(LIMIT_NOTE_BYTES, limit));
    }
    return notes_add(&layout->notes, key, value, err);
}

static int compare_entries(const void *a, const void *b)
{
    return strcmp(((const struct layout_entry *)a)->tensor.name,
                  ((const struct layout_entry *)b)->tensor.name);
}

const struct layout_entry *layout_find(const struct layout *layout, const char *name)
{
    struct layout_entry wanted = {.tensor.name = name};
    return bsearch(&wanted, layout->entries, layout->count, sizeof wanted, compare_entries);
}

static enum status sort_entries(struct layout *layout, struct error *err)
{
    qsort(layout->entries, layout->count, sizeof *layout->entries, compare_entries);
    for (size_t i = 0; i < layout->count; i++) {
        layout->entries[i].leader = i;
        if (i > 0 && compare_entries(&layout->entries[i - 1], &layout->entries[i]) == 0) {
            return FAIL(err, STATUS_INVALID,
                        "tensor %.200s is given twice; give each tensor a name of its own",
                        layout->entries[i].tensor.name);
        }
    }
    return STATUS_OK;
}

/* Union-find, so that chains and rings of ties end in one group as well. */
static size_t find_leader(struct layout_entry *entries, size_t index)
{
    while (entries[index].leader != index) {
        entries[index].leader = entries[entries[index].leader].leader;
        index = entries[index].leader;
    }
    return index;
}

static enum status tie(struct layout *layout, size_t index, struct error *err)
{
    const struct layout_entry *entry = &layout->entries[index];
    const struct layout_entry *other = layout_find(layout, entry->tied_to);
    const char *name = entry->tensor.name;
    if (other == NULL || other == entry) {
        return FAIL(err, STATUS_INVALID,
                    "tensor %.200s is tied to %.200s, which is no other tensor of the model; check "
                    "the name",
                    name, entry->tied_to);
    }
    if (!tensor_is_like(&entry->tensor, &other->tensor)) {
        char texts[2][TENSOR_TEXT_SIZE];
        return FAIL(err, STATUS_INVALID,
                    "tensors %.200s and %.200s are tied, but one is %s and the other %s; give each "
                    "its own memory",
                    name, entry->tied_to, tensor_describe(&entry->tensor, texts[0]),
                    tensor_describe(&other->tensor, texts[1]));
    }
    if (entry->role != other->role) {
        return FAIL(err, STATUS_INVALID,
                    "tensors %.200s and %.200s are tied, but only one is local, frozen or a "
                    "buffer; treat both alike",
                    name, entry->tied_to);
    }
    size_t a = find_leader(layout->entries, index);
    size_t b = find_leader(layout->entries, (size_t)(other - layout->entries));
    layout->entries[a > b ? a : b].leader = a > b ? b : a;
    return STATUS_OK;
}

enum part { PART_WEIGHTS, PART_FROZEN, PART_WHOLE };

static bool is_in_part(const struct layout *layout, size_t index, enum part part)
{
    const struct layout_entry *entry = &layout->entries[index];
    if (entry->role == ROLE_LOCAL || (entry->role == ROLE_SLOT && part == PART_WHOLE)) {
        return false;
    }
    return part == PART_WHOLE ||
           (entry->leader == index && (entry->role == ROLE_FROZEN) == (part == PART_FROZEN));
}

static size_t count_part(const struct layout *layout, enum part part)
{
    size_t count = 0;
    for (size_t i = 0; i < layout->count; i++) {
        count += is_in_part(layout, i, part);
    }
    return count;
}

/* Leaves `*out` to be destroyed with the layout, also if it fails. */
static enum status build_part(const struct layout *layout, enum part part, struct manifest **out,
                              struct error *err)
{
    TRY(manifest_create(out, err));
    for (size_t i = 0; i < layout->count; i++) {
        const struct tensor *tensor = &layout->entries[i].tensor;
        if (is_in_part(layout, i, part)) {
            TRY(manifest_add_like(*out, tensor, err));
        }
    }
    for (size_t i = 0; part != PART_FROZEN && i < layout->notes.count; i++) {
        TRY(manifest_add_note(*out, layout->notes.items[i].key, layout->notes.items[i].value, err));
    }
    return manifest_seal(*out, err);
}

static void destroy_parts(struct layout *layout)
{
    manifest_destroy(layout->weights);
    manifest_destroy(layout->frozen);
    manifest_destroy(layout->whole);
    layout->weights = layout->frozen = layout->whole = NULL;
}

static enum status build_parts(struct layout *layout, struct error *err)
{
    size_t trained = count_part(layout, PART_WEIGHTS);
    if (trained <= layout->slot_count) {
        return FAIL(err, STATUS_INVALID,
                    "the model has nothing to train, since every tensor is frozen or local; "
                    "unfreeze one, or keep fewer local");
    }
    TRY(build_part(layout, PART_WEIGHTS, &layout->weights, err));
    if (count_part(layout, PART_FROZEN) > 0) {
        TRY(build_part(layout, PART_FROZEN, &layout->frozen, err));
    }
    if (count_part(layout, PART_WHOLE) > trained || layout->slot_count > 0) {
        TRY(build_part(layout, PART_WHOLE, &layout->whole, err));
    }
    return STATUS_OK;
}

enum status layout_seal(struct layout *layout, struct error *err)
{
    assert(layout->weights == NULL);
    if (layout->count == 0) {
        return FAIL(err, STATUS_INVALID,
                    "the model has nothing to train, since it has no tensors; add at least one");
    }
    TRY(sort_entries(layout, err));
    TRY(notes_seal(&layout->notes, err));
    for (size_t i = 0; i < layout->count; i++) {
        if (layout->entries[i].tied_to != NULL) {
            TRY(tie(layout, i, err));
        }
    }
    for (size_t i = 0; i < layout->count; i++) {
        layout->entries[i].leader = find_leader(layout->entries, i);
    }
    enum status status = build_parts(layout, err);
    if (status != STATUS_OK) {
        destroy_parts(layout); /* So that the caller may add what is missing, and seal again. */
    }
    return status;
}

void layout_destroy(struct layout *layout)
{
    if (layout == NULL) {
        return;
    }
    for (size_t i = 0; i < layout->count; i++) {
        tensor_clear(&layout->entries[i].tensor);
        free(layout->entries[i].tied_to);
    }
    destroy_parts(layout);
    notes_clear(&layout->notes);
    free(layout->entries);
    free(layout);
}

const struct manifest *layout_weights(const struct layout *layout)
{
    return layout->weights;
}

const struct manifest *layout_frozen(const struct layout *layout)
{
    return layout->frozen;
}

const struct manifest *layout_whole(const struct layout *layout)
{
    return layout->whole != NULL ? layout->whole : layout->weights;
}

bool layout_weights_are_whole(const struct layout *layout)
{
    return layout->whole == NULL;
}

bool layout_is_parameter(const struct layout *layout, const struct tensor *tensor)
{
    return dtype_is_float(tensor->dtype) &&
           layout_find(layout, tensor->name)->role == ROLE_PARAMETER;
}

static enum status gather_whole(const struct layout *layout, const struct blob *const *blobs,
                                struct gather *parts, struct error *err)
{
    TRY(gather_match_own(&parts[PART_WEIGHTS], blobs[PART_WEIGHTS], err));
    if (layout->frozen != NULL) {
        assert(blobs[PART_FROZEN] != NULL);
        TRY(gather_match_own(&parts[PART_FROZEN], blobs[PART_FROZEN], err));
    }
    const struct manifest *whole = parts[PART_WHOLE].manifest;
    for (size_t i = 0; i < manifest_count(whole); i++) {
        const struct layout_entry *entry = layout_find(layout, manifest_at(whole, i)->name);
        enum part part = entry->role == ROLE_FROZEN ? PART_FROZEN : PART_WEIGHTS;
        const struct tensor *stored =
            manifest_find(parts[part].manifest, layout->entries[entry->leader].tensor.name);
        if (stored->bytes > 0) {
            TRY(gather_add(&parts[PART_WHOLE], stored->bytes, blobs[part],
                           gather_locate(&parts[part], stored->offset), err));
        }
    }
    return STATUS_OK;
}

enum status layout_assemble(const struct layout *layout, const struct blob *frozen,
                            const struct blob *weights, const struct sink *sink, struct error *err)
{
    const struct blob *blobs[] = {[PART_WEIGHTS] = weights, [PART_FROZEN] = frozen};
    struct gather parts[] = {[PART_WEIGHTS] = {.manifest = layout->weights},
                             [PART_FROZEN] = {.manifest = layout->frozen},
                             [PART_WHOLE] = {.manifest = layout_whole(layout)}};
    enum status status = gather_whole(layout, blobs, parts, err);
    if (status == STATUS_OK) {
        status = gather_write(&parts[PART_WHOLE], sink, err);
    }
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        gather_clear(&parts[i]);
    }
    return status;
}
