/* A CSV table that describes clients or devices, read row by row. One thread at a time. */
#ifndef ROUNDEL_DATA_SHEET_H
#define ROUNDEL_DATA_SHEET_H

#include <jansson.h>

#include "data/csv_reader.h"
#include "data/encoding.h"
#include "data/spec.h"

#define NO_COLUMN SIZE_MAX

struct sheet {
    const char *name;
    struct csv_reader row; /* The header at first, and then the row last read. */
    size_t width;          /* Of the header. */

    /* Private. */
    struct buffer unpacked;
    struct utf8_text text;
    struct csv_position body;
    enum decimal_mark mark;
};

/* Reads up to the header, which most likely has a column named `likely`. With `bare`, the file may
 * also be one column of numbers without a header; then `width` is 0. `name` and the bytes, which
 * may be gzipped, must outlive the sheet. Close it also if this fails. */
enum status sheet_open(struct sheet *sheet, const char *name, const uint8_t *bytes, size_t size,
                       const char *likely, bool bare, struct error *err);
void sheet_close(struct sheet *sheet);

/* Before the first row is read. `key` is in lower case, with "_" between words. */
size_t sheet_column(const struct sheet *sheet, const char *key);

/* The same for columns that must be there. */
enum status sheet_columns(const struct sheet *sheet, const char *const *keys, size_t count,
                          size_t *out, struct error *err);

/* Skips empty rows and comments, and refuses totals and a row that does not fit the header. */
enum status sheet_next(struct sheet *sheet, bool *out_found, struct error *err);

/* A finite number that is not negative. `what` names the column in messages. */
enum status sheet_number(struct sheet *sheet, size_t column, const char *what, double *out,
                         struct error *err);

/* The number, from 0 in order of first appearance, of the text in a column. `known` is an object
 * that starts empty, and whose size is then the number of distinct texts. */
enum status sheet_identify(const struct sheet *sheet, size_t column, const char *what,
                           json_t *known, uint32_t *out, struct error *err);

#endif
