/* Strings by key, as in a safetensors file's `__metadata__`. */
#ifndef ROUNDEL_TENSOR_NOTES_H
#define ROUNDEL_TENSOR_NOTES_H

#include <stddef.h>

#include "base/error.h"

struct note {
    char *key;
    const char *value;
};

/* Owns its strings. All zero is empty. */
struct notes {
    struct note *items;
    size_t count;
    size_t capacity;
};

/* Refuses text that is not UTF-8. */
enum status notes_add(struct notes *notes, const char *key, const char *value, struct error *err);

/* Sorts by key, and refuses a key given twice. */
enum status notes_seal(struct notes *notes, struct error *err);

/* Among sealed notes; NULL if there is none. */
const char *notes_find(const struct notes *notes, const char *key);

void notes_clear(struct notes *notes);

#endif
