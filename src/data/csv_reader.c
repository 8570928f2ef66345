#include "data/csv_reader.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/text.h"
#include "data/spelling.h"

/* Where a cell lies in the text. */
struct span {
    const char *from;
    const char *to;
    bool quoted;
};

static bool ends_cell(const struct csv_reader *reader, const char *at)
{
    return at == reader->end || *at == reader->separator || *at == '\n' || *at == '\r';
}

static size_t blank_bytes(const char *at, const char *end)
{
    bool plain = at == end || (*at > ' ' && (unsigned char)*at < 0x80);
    return plain ? 0 : spelling_blank_bytes(at, (size_t)(end - at));
}

static const char *skip_padding(const struct csv_reader *reader, const char *at)
{
    while (!ends_cell(reader, at) && blank_bytes(at, reader->end) > 0) {
        at += blank_bytes(at, reader->end);
    }
    return at;
}

static void trim(struct span *span)
{
    while (blank_bytes(span->from, span->to) > 0) {
        span->from += blank_bytes(span->from, span->to);
    }
    while (span->to > span->from) {
        const char *last = span->to - 1;
        while (last > span->from && ((unsigned char)*last & 0xC0) == 0x80) {
            last--;
        }
        if (blank_bytes(last, span->to) == 0) {
            break;
        }
        span->to = last;
    }
}

/* Takes the cell whose opening quote is at `quote`, if its closing quote ends it. */
static bool take_quoted(struct csv_reader *reader, const char *quote, struct span *span)
{
    size_t breaks = 0;
    const char *at = quote + 1;
    for (; at < reader->end; at++) {
        if (*at == '"' && (at + 1 == reader->end || at[1] != '"')) {
            break;
        }
        breaks += *at == '\r' || (*at == '\n' && at[-1] != '\r');
        at += *at == '"';
    }
    const char *after = at < reader->end ? skip_padding(reader, at + 1) : NULL;
    if (after != NULL && ends_cell(reader, after)) {
        *span = (struct span){quote + 1, at, true};
        reader->next.at = after;
        reader->next.line += breaks;
        return true;
    }
    /* Within one line, as in `"big" one`, the quotes are just text. */
    if (after == NULL || breaks > 0) {
        reader->flaw = FLAW_OPEN_QUOTE;
    }
    return false;
}

static struct span take_cell(struct csv_reader *reader)
{
    const char *at = skip_padding(reader, reader->next.at);
    struct span span = {at, at, false};
    /* A flawed row is of no use, and searching on from each of its quotes could take long. */
    bool quoted = at < reader->end && *at == '"' && reader->flaw == FLAW_NONE;
    if (!quoted || !take_quoted(reader, at, &span)) {
        while (!ends_cell(reader, span.to)) {
            span.to++;
        }
        reader->next.at = span.to;
    }
    trim(&span);
    return span;
}

static bool keep_cell(struct csv_reader *reader, struct span span)
{
    size_t length = (size_t)(span.to - span.from);
    if (reader->count == LIMIT_ROW_CELLS) {
        reader->flaw = length > 0 ? FLAW_MANY_CELLS : reader->flaw;
        return true;
    }
    if (length > LIMIT_CELL_BYTES) {
        reader->flaw = FLAW_LONG_CELL;
        span.to = span.from;
        length = 0;
    }
    struct buffer *text = &reader->text;
    if (!array_reserve(&text->bytes, &text->capacity, text->size + length + 1, 1) ||
        !array_reserve(&reader->offsets, &reader->offsets_capacity, reader->count + 1,
                       sizeof *reader->offsets)) {
        return false;
    }
    reader->offsets[reader->count++] = text->size;
    char *out = text->bytes + text->size;
    for (const char *at = span.from; at < span.to; at++) {
        *out++ = *at;
        at += span.quoted && *at == '"';
    }
    *out++ = '\0';
    text->size = (size_t)(out - text->bytes);
    if (length > 0) {
        reader->filled++;
        reader->used = reader->count;
    }
    return true;
}

enum status csv_read_row(struct csv_reader *reader, struct error *err)
{
    reader->line = reader->next.line;
    reader->count = reader->filled = reader->used = reader->text.size = 0;
    reader->flaw = FLAW_NONE;
    for (;;) {
        if (!keep_cell(reader, take_cell(reader))) {
            return FAIL_MEMORY(err);
        }
        if (csv_at_end(reader)) {
            return STATUS_OK;
        }
        char ending = *reader->next.at++;
        if (ending != reader->separator) {
            reader->next.at += ending == '\r' && !csv_at_end(reader) && *reader->next.at == '\n';
            reader->next.line++;
            return STATUS_OK;
        }
    }
}

enum status csv_check_row(const struct csv_reader *reader, const char *name, struct error *err)
{
    char limit[BYTES_TEXT_SIZE];
    switch (reader->flaw) {
    case FLAW_OPEN_QUOTE:
        return FAIL(err, STATUS_INVALID,
                    "%s: line %zu opens a quote that does not close at the end of a cell; close "
                    "or remove it",
                    name, reader->line);
    case FLAW_LONG_CELL:
        return FAIL(err, STATUS_INVALID,
                    "%s: line %zu has a cell longer than the limit of %s; shorten it", name,
                    reader->line, text_from_bytes(LIMIT_CELL_BYTES, limit));
    case FLAW_MANY_CELLS:
        return FAIL(err, STATUS_INVALID,
                    "%s: line %zu has more than the limit of %d cells; use fewer columns, or npz",
                    name, reader->line, LIMIT_ROW_CELLS);
    default:
        return STATUS_OK;
    }
}

void csv_reader_clear(struct csv_reader *reader)
{
    free(reader->text.bytes);
    free(reader->offsets);
    *reader = (struct csv_reader){0};
}
