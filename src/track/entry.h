/* One logged value as bytes, in a queue or on the wire; docs/protocol.md gives the layout. */
#ifndef ROUNDEL_TRACK_ENTRY_H
#define ROUNDEL_TRACK_ENTRY_H

#include <stddef.h>

#include "base/piece.h"
#include "track/values.h"

/* Below these come the kinds of enum value_kind. */
enum entry_kind {
    ENTRY_PIXELS = 16, /* The body is a struct picture and its rows. */
    ENTRY_SAMPLES,     /* The body is doubles. */
    ENTRY_DROPPED,     /* The step says how many values did not fit. */
    /* The body is further entries, all of this site. The name identifies the queue that they come
     * from, and the step is the position there of the first. */
    ENTRY_BATCH,
};

/* Everything is borrowed, and nothing is aligned. */
struct entry {
    unsigned kind;
    const char *name; /* Both at most 255 bytes, */
    const char *site; /* and empty if there is none. */
    struct point point;
    struct piece lead; /* Written before `body`, and read as part of it. */
    struct piece body;
};

size_t entry_size(const struct entry *entry);
void entry_write(const struct entry *entry, void *out);

/* Takes the first entry off `from`. False at the end, or if what is left is not an entry. */
bool entry_take(struct piece *from, struct entry *out);

/* Whether a series may have this name. */
bool entry_name_is_valid(const char *name);

#endif
