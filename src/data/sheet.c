#include "data/sheet.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "data/csv_columns.h"
#include "data/csv_header.h"
#include "data/csv_summary.h"
#include "data/format.h"
#include "data/gzip.h"
#include "data/number.h"

static enum status decode(struct sheet *sheet, const uint8_t *bytes, size_t size, struct error *err)
{
    enum data_format format;
    TRY(format_detect(sheet->name, bytes, size, &format, err));
    if (format == FORMAT_GZIP) {
        TRY(gzip_unpack(sheet->name, bytes, size, LIMIT_DATA_BYTES + 1, &sheet->unpacked, err));
        bytes = (const uint8_t *)sheet->unpacked.bytes;
        size = sheet->unpacked.size;
        TRY(format_detect(sheet->name, bytes, size, &format, err));
    }
    if (format != FORMAT_TEXT || size > LIMIT_DATA_BYTES) {
        return FAIL(err, STATUS_INVALID, "%s is not a table in text; if it is a workbook, %s",
                    sheet->name, SAVE_AS_CSV);
    }
    return encoding_decode(sheet->name, bytes, size, &sheet->text, err);
}

enum status sheet_open(struct sheet *sheet, const char *name, const uint8_t *bytes, size_t size,
                       const char *likely, bool bare, struct error *err)
{
    *sheet = (struct sheet){.name = name};
    TRY(decode(sheet, bytes, size, err));
    sheet->body = (struct csv_position){sheet->text.bytes, 1};
    sheet->row = (struct csv_reader){
        .next = sheet->body, .end = sheet->text.bytes + sheet->text.size, .separator = ';'};
    if (bare) {
        bool found;
        bool plain = sheet_next(sheet, &found, err) == STATUS_OK && found &&
                     number_parses(csv_cell(&sheet->row, 0));
        sheet->row.next = sheet->body;
        if (plain) {
            return STATUS_OK;
        }
    }
    struct data_spec spec = {.label = (char *)likely};
    TRY(csv_find_header(&(struct data_request){.path = name, .spec = &spec}, &sheet->row, err));
    sheet->width = sheet->row.used;
    sheet->body = sheet->row.next;
    return STATUS_OK;
}

void sheet_close(struct sheet *sheet)
{
    csv_reader_clear(&sheet->row);
    free(sheet->text.owned);
    free(sheet->unpacked.bytes);
}

size_t sheet_column(const struct sheet *sheet, const char *key)
{
    for (size_t i = 0; i < sheet->width; i++) {
        if (column_is_named(csv_cell(&sheet->row, i), key)) {
            return i;
        }
    }
    return NO_COLUMN;
}

enum status sheet_columns(const struct sheet *sheet, const char *const *keys, size_t count,
                          size_t *out, struct error *err)
{
    char all[128] = "";
    for (size_t i = 0; i < count; i++) {
        text_append(all, sizeof all, "%s%s", i > 0 ? "," : "", keys[i]);
    }
    for (size_t i = 0; i < count; i++) {
        out[i] = sheet_column(sheet, keys[i]);
        if (out[i] == NO_COLUMN) {
            return FAIL(err, STATUS_INVALID,
                        "%s: line %zu has no column \"%s\"; give the table the header %s",
                        sheet->name, sheet->row.line, keys[i], all);
        }
    }
    return STATUS_OK;
}

enum status sheet_next(struct sheet *sheet, bool *out_found, struct error *err)
{
    struct csv_reader *row = &sheet->row;
    *out_found = false;
    while (!*out_found && !csv_at_end(row)) {
        TRY(csv_read_row(row, err));
        TRY(csv_check_row(row, sheet->name, err));
        const char *first = csv_cell(row, 0);
        *out_found = row->filled > 0 && !(first[0] == '#' && (first[1] == ' ' || row->used == 1));
    }
    if (*out_found && row->used > (sheet->width > 0 ? sheet->width : 1)) {
        return FAIL(err, STATUS_INVALID,
                    "%s: line %zu has more cells than the table has columns; put a cell that holds "
                    "\"%c\" in quotes",
                    sheet->name, row->line, row->separator);
    }
    if (*out_found && (row->count < sheet->width || summary_is_caption(csv_cell(row, 0)))) {
        return FAIL(err, STATUS_INVALID,
                    "%s: line %zu lacks cells, or is a footer or a row of totals; complete or "
                    "delete it",
                    sheet->name, row->line);
    }
    return STATUS_OK;
}

/* For "1.234": any number in the table that can be read only one way decides. */
static enum status settle_mark(struct sheet *sheet, struct error *err)
{
    struct csv_reader row = {
        .next = sheet->body, .end = sheet->row.end, .separator = sheet->row.separator};
    enum status status = STATUS_OK;
    while (status == STATUS_OK && sheet->mark == DECIMAL_AUTO && !csv_at_end(&row)) {
        status = csv_read_row(&row, err);
        for (size_t i = 0; status == STATUS_OK && i < row.used; i++) {
            enum mark_clue clue = number_clue(csv_cell(&row, i));
            if (clue == CLUE_POINT || clue == CLUE_COMMA) {
                sheet->mark = clue == CLUE_POINT ? DECIMAL_POINT : DECIMAL_COMMA;
            }
        }
    }
    csv_reader_clear(&row);
    return status;
}

enum status sheet_number(struct sheet *sheet, size_t column, const char *what, double *out,
                         struct error *err)
{
    const char *cell = csv_cell(&sheet->row, column);
    enum mark_clue clue = number_clue(cell);
    if (clue == CLUE_EITHER && sheet->mark == DECIMAL_AUTO) {
        TRY(settle_mark(sheet, err));
        if (sheet->mark == DECIMAL_AUTO && (sheet->row.separator != ',' || strchr(cell, ','))) {
            return FAIL(err, STATUS_INVALID,
                        "%s: line %zu: the mark in \"%.40s\" may be for decimals or for thousands; "
                        "write numbers without marks for thousands, and 1.234 as 1.2340",
                        sheet->name, sheet->row.line, cell);
        }
        sheet->mark = sheet->mark == DECIMAL_AUTO ? DECIMAL_POINT : sheet->mark;
    }
    bool comma = clue == CLUE_EITHER ? sheet->mark == DECIMAL_COMMA : clue == CLUE_COMMA;
    if (!number_parse(cell, comma ? DECIMAL_COMMA : DECIMAL_POINT, out) || !isfinite(*out) ||
        *out < 0) {
        return FAIL(err, STATUS_INVALID,
                    "%s: line %zu: %s cannot be \"%.40s\"; use a number from 0 up", sheet->name,
                    sheet->row.line, what, cell);
    }
    return STATUS_OK;
}

enum status sheet_identify(const struct sheet *sheet, size_t column, const char *what,
                           json_t *known, uint32_t *out, struct error *err)
{
    const char *cell = csv_cell(&sheet->row, column);
    const json_t *number = json_object_get(known, cell);
    *out =
        (uint32_t)(number != NULL ? (size_t)json_integer_value(number) : json_object_size(known));
    if (cell[0] == '\0') {
        return FAIL(err, STATUS_INVALID, "%s: line %zu names no %s; fill it in", sheet->name,
                    sheet->row.line, what);
    }
    if (*out == LIMIT_SITES) {
        return FAIL(err, STATUS_INVALID, "%s names more than the limit of %d %ss; use fewer",
                    sheet->name, LIMIT_SITES, what);
    }
    return number != NULL || json_object_set_new_nocheck(known, cell, json_integer(*out)) == 0
               ? STATUS_OK
               : FAIL_MEMORY(err);
}
