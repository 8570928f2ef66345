/* Cuts text into rows of cells. One thread at a time. */
#ifndef ROUNDEL_DATA_CSV_READER_H
#define ROUNDEL_DATA_CSV_READER_H

#include <stdbool.h>

#include "base/blob.h"
#include "base/limits.h"

struct csv_position {
    const char *at;
    size_t line;
};

enum csv_flaw { FLAW_NONE, FLAW_OPEN_QUOTE, FLAW_LONG_CELL, FLAW_MANY_CELLS };

/* Set the first three, and zero the rest. `next` and `separator` may change between rows. */
struct csv_reader {
    struct csv_position next;
    const char *end;
    char separator;

    /* The row last read. */
    size_t line;
    size_t count;
    size_t filled; /* Cells that are not empty. */
    size_t used;   /* Cells up to the last of those. */
    enum csv_flaw flaw;

    struct buffer text;
    size_t *offsets;
    size_t offsets_capacity;
};

static inline bool csv_at_end(const struct csv_reader *reader)
{
    return reader->next.at == reader->end;
}

/* Fails only if memory is short: a flaw is no error while the separator is a guess. */
enum status csv_read_row(struct csv_reader *reader, struct error *err);

/* Turns the row's flaw, if it has one, into an error. */
enum status csv_check_row(const struct csv_reader *reader, const char *name, struct error *err);

/* Without quotes and padding; empty beyond the row's end. Lasts until the next row is read. */
static inline const char *csv_cell(const struct csv_reader *reader, size_t index)
{
    return index < reader->count ? reader->text.bytes + reader->offsets[index] : "";
}

void csv_reader_clear(struct csv_reader *reader);

#endif
