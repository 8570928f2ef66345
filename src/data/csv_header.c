#include "data/csv_header.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "data/csv_columns.h"
#include "data/number.h"

/* How much a row looks like the header. The fields count in this order; of equals, the first. */
struct likeness {
    size_t expected; /* Names that the job or the model leads us to expect. */
    size_t words;
    bool uncommented;
};

struct search {
    const char *expected[2]; /* The label and one input; the second may be NULL. */
    struct likeness best;
    struct csv_position position;
    char separator;
    bool saw_value; /* Some cell could be an input. */
    bool gave_up;   /* At LIMIT_TITLE_ROWS. */
};

static bool is_word(const char *cell)
{
    for (const char *at = cell; *at != '\0'; at++) {
        unsigned char byte = (unsigned char)*at;
        if (byte >= 0x80 || ((byte | 0x20) >= 'a' && (byte | 0x20) <= 'z')) {
            return !number_parses(cell);
        }
    }
    return false;
}

static struct likeness judge_row(const struct search *search, const struct csv_reader *reader)
{
    struct likeness likeness = {.uncommented = csv_cell(reader, 0)[0] != '#'};
    bool found[COUNT_OF(search->expected)] = {false};
    for (size_t i = 0; i < reader->used; i++) {
        const char *cell = csv_cell(reader, i);
        likeness.words += is_word(cell);
        for (size_t j = 0; j < COUNT_OF(found) && search->expected[j] != NULL; j++) {
            if (!found[j] && column_is_named(cell, search->expected[j])) {
                found[j] = true;
                likeness.expected++;
            }
        }
    }
    return likeness;
}

static bool has_value(const struct csv_reader *reader)
{
    for (size_t i = 0; i < reader->used; i++) {
        double truth;
        if (number_parses(csv_cell(reader, i)) || number_parse_truth(csv_cell(reader, i), &truth)) {
            return true;
        }
    }
    return false;
}

/* Archives and instruments put hundreds of comments above the header, so those are free. */
static bool counts_as_title(const struct csv_reader *reader)
{
    const char *first = csv_cell(reader, 0);
    bool comment = strncmp(first, "# ", 2) == 0 || (first[0] == '#' && reader->count == 1);
    return reader->flaw != FLAW_NONE || (reader->filled > 0 && !comment);
}

static bool is_likelier(struct likeness a, struct likeness b)
{
    if (a.expected != b.expected) {
        return a.expected > b.expected;
    }
    return a.words != b.words ? a.words > b.words : a.words > 0 && a.uncommented && !b.uncommented;
}

static enum status try_separator(struct search *search, struct csv_reader *reader, char separator,
                                 struct error *err)
{
    struct csv_position start = reader->next;
    reader->separator = separator;
    for (size_t rows = 0; rows < LIMIT_TITLE_ROWS && !csv_at_end(reader);) {
        struct csv_position position = reader->next;
        TRY(csv_read_row(reader, err));
        rows += counts_as_title(reader);
        search->saw_value = search->saw_value || has_value(reader);
        struct likeness likeness = judge_row(search, reader);
        if (is_likelier(likeness, search->best)) {
            search->best = likeness;
            search->position = position;
            search->separator = separator;
        }
    }
    search->gave_up = search->gave_up || !csv_at_end(reader);
    reader->next = start;
    return STATUS_OK;
}

/* Takes Excel's first line "sep=;", and returns its separator; else NUL. */
static char take_declared_separator(struct csv_reader *reader)
{
    const char *at = reader->next.at;
    at += at < reader->end && *at == '"';
    if (reader->end - at < 5 || (memcmp(at, "sep=", 4) != 0 && memcmp(at, "SEP=", 4) != 0) ||
        strchr("\"\r\n", at[4]) != NULL || (unsigned char)at[4] >= 0x80) {
        return '\0';
    }
    const char *after = at + 5;
    while (after < reader->end && (*after == '"' || *after == at[4])) {
        after++;
    }
    if (after < reader->end && *after != '\r' && *after != '\n') {
        return '\0';
    }
    reader->next.at = after;
    return at[4];
}

/* Reads up to the header. What stands above it is left out, so it must not be data. */
static enum status skip_titles(const char *name, struct csv_reader *reader, const char *header_at,
                               struct error *err)
{
    size_t most_numbers = 0;
    size_t line = 0;
    while (reader->next.at != header_at) {
        TRY(csv_read_row(reader, err));
        size_t numbers = 0;
        for (size_t i = 0; i < reader->used; i++) {
            numbers += number_parses(csv_cell(reader, i));
        }
        if (numbers > most_numbers && csv_cell(reader, 0)[0] != '#') {
            most_numbers = numbers;
            line = reader->line;
        }
    }
    TRY(csv_read_row(reader, err));
    if (2 * most_numbers > reader->filled) {
        return FAIL(err, STATUS_INVALID,
                    "%s: line %zu looks like data, but no header stands above it; put a row that "
                    "names the columns first",
                    name, line);
    }
    return csv_check_row(reader, name, err);
}

/* Explains why no row can be the header. */
static enum status fail_headless(const char *name, struct csv_reader *reader, struct error *err)
{
    reader->separator = ',';
    while (!csv_at_end(reader)) {
        TRY(csv_read_row(reader, err));
        TRY(csv_check_row(reader, name, err));
        if (reader->filled > 0) {
            return FAIL(err, STATUS_INVALID,
                        "%s has no header; above line %zu, add a row that names the columns", name,
                        reader->line);
        }
    }
    return FAIL(err, STATUS_INVALID, "%s is empty; check that it is the right file", name);
}

enum status csv_find_header(const struct data_request *request, struct csv_reader *reader,
                            struct error *err)
{
    const struct name_list *inputs = columns_wanted(request);
    char *label = column_key_create(columns_label(request));
    char *input = inputs->count > 0 ? column_key_create(inputs->names[0]) : NULL;
    enum status status =
        label == NULL || (inputs->count > 0 && input == NULL) ? FAIL_MEMORY(err) : STATUS_OK;
    struct search search = {.expected = {label, input}};
    char declared[] = {take_declared_separator(reader), '\0'};
    const char *separators = declared[0] != '\0' ? declared : ",;\t|";
    for (const char *at = separators; status == STATUS_OK && *at != '\0'; at++) {
        if (at == separators ||
            memchr(reader->next.at, *at, (size_t)(reader->end - reader->next.at)) != NULL) {
            status = try_separator(&search, reader, *at, err);
        }
    }
    free(label);
    free(input);
    TRY(status);
    if (search.gave_up && !search.saw_value && search.best.expected == 0) {
        return FAIL(err, STATUS_INVALID,
                    "%s has no table in its first %d rows with text; delete what stands above the "
                    "header",
                    request->path, LIMIT_TITLE_ROWS);
    }
    if (search.separator == '\0') {
        return fail_headless(request->path, reader, err);
    }
    reader->separator = search.separator;
    return skip_titles(request->path, reader, search.position.at, err);
}
