/* Python's pickles, protocols 0 to 5, read as plain data. Nothing is imported or called: the few
 * names that spell bytes, sets and NumPy's scalars are recognised, and any other is refused.
 * Immutable once read; any thread. */
#ifndef ROUNDEL_DATA_PICKLE_H
#define ROUNDEL_DATA_PICKLE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

enum pickle_kind {
    PICKLE_OTHER, /* None, a set, an integer beyond 64 bits, or a scalar that is no real number. */
    PICKLE_INTEGER, /* Also a bool. */
    PICKLE_REAL,
    PICKLE_TEXT, /* Also bytes. */
    PICKLE_LIST, /* Also a tuple. */
    PICKLE_DICT, /* Its items are key, value, key, value... */
    PICKLE_CALLABLE,
    PICKLE_DTYPE,
};

struct pickle_value {
    uint8_t kind;
    uint8_t form;   /* Private. */
    uint32_t count; /* Of items, or of bytes as the file spells them. */
    union {
        int64_t integer;
        double real;
        const uint8_t *text;
        struct {
            uint32_t first;
            uint32_t last;
        } items; /* Private. */
    };
};

struct pickle;

/* Whether the bytes are more likely a pickle than a table. */
bool pickle_is_likely(const uint8_t *bytes, size_t size);

/* The bytes must outlive the result. `name` is for messages. */
enum status pickle_parse(const char *name, const uint8_t *bytes, size_t size, struct pickle **out,
                         struct error *err);
void pickle_destroy(struct pickle *pickle); /* NULL is fine. */

/* Containers may be shared and may hold themselves, so a walk has to bound its own work. */
const struct pickle_value *pickle_root(const struct pickle *pickle);

struct pickle_cursor {
    const struct pickle *pickle;
    uint32_t next;
};

struct pickle_cursor pickle_items(const struct pickle *pickle,
                                  const struct pickle_value *container);
const struct pickle_value *pickle_next(struct pickle_cursor *cursor); /* NULL at the end. */

/* The value under a key of plain ASCII, or NULL. Looks at every key. */
const struct pickle_value *pickle_find(const struct pickle *pickle, const struct pickle_value *dict,
                                       const char *key);

/* False unless `value`, which may be NULL, is an integer or a real. */
bool pickle_number(const struct pickle_value *value, double *out);

#endif
