#include "tensor/notes.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/text.h"

enum status notes_add(struct notes *notes, const char *key, const char *value, struct error *err)
{
    size_t key_size = strlen(key) + 1;
    size_t value_size = strlen(value) + 1;
    if (!text_is_utf8(key, key_size) || !text_is_utf8(value, value_size)) {
        return FAIL(err, STATUS_INVALID, "note \"%.80s\" is not UTF-8; convert its text", key);
    }
    if (notes->count == LIMIT_HEADER_NOTES) {
        return FAIL(err, STATUS_INVALID, "there are more than %zu notes; remove some",
                    LIMIT_HEADER_NOTES);
    }
    char *text = malloc(key_size + value_size);
    if (text == NULL ||
        !array_reserve(&notes->items, &notes->capacity, notes->count + 1, sizeof *notes->items)) {
        free(text);
        return FAIL_MEMORY(err);
    }
    memcpy(text, key, key_size);
    memcpy(text + key_size, value, value_size);
    notes->items[notes->count++] = (struct note){text, text + key_size};
    return STATUS_OK;
}

static int compare_notes(const void *a, const void *b)
{
    return strcmp(((const struct note *)a)->key, ((const struct note *)b)->key);
}

enum status notes_seal(struct notes *notes, struct error *err)
{
    if (notes->count > 1) {
        qsort(notes->items, notes->count, sizeof *notes->items, compare_notes);
    }
    for (size_t i = 1; i < notes->count; i++) {
        if (compare_notes(&notes->items[i - 1], &notes->items[i]) == 0) {
            return FAIL(err, STATUS_INVALID, "note \"%.80s\" is given twice; keep one",
                        notes->items[i].key);
        }
    }
    return STATUS_OK;
}

const char *notes_find(const struct notes *notes, const char *key)
{
    if (notes->count == 0) {
        return NULL;
    }
    struct note wanted = {.key = (char *)key};
    const struct note *found =
        bsearch(&wanted, notes->items, notes->count, sizeof wanted, compare_notes);
    return found != NULL ? found->value : NULL;
}

void notes_clear(struct notes *notes)
{
    for (size_t i = 0; i < notes->count; i++) {
        free(notes->items[i].key);
    }
    free(notes->items);
    *notes = (struct notes){0};
}
