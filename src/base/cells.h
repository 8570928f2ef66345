/* Writing CSV and JSON value by value, so that memory stays flat. What is written is safe to print,
 * and to open in a spreadsheet. Any thread. */
#ifndef ROUNDEL_BASE_CELLS_H
#define ROUNDEL_BASE_CELLS_H

#include <stdio.h>

#include "base/metrics.h"
#include "base/text.h"

/* The shortest exact spelling, which always reads as a float: "1.0", "-0.0", "1e-300", "NaN". */
const char *cell_number(double value, char out[DOUBLE_TEXT_SIZE]);

/* Writes one cell, quoted if need be, with control characters spelt out as by text_clean. Text that
 * a spreadsheet would run as a formula gains a leading apostrophe; a number such as -1 does not. */
void csv_write_text(FILE *out, const char *text);

/* JSON in ASCII, which no terminal acts on. NULL text is null; a non-finite number is a string. */
enum status json_write_text(FILE *out, const char *text, struct error *err);
void json_write_number(FILE *out, double value);
enum status json_write_metrics(FILE *out, const struct metrics *metrics, struct error *err);

#endif
