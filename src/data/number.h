/* Numbers as spreadsheets write them. Cells come without padding. Any thread. */
#ifndef ROUNDEL_DATA_NUMBER_H
#define ROUNDEL_DATA_NUMBER_H

#include <stdbool.h>

#include "data/spec.h"

/* Reads digits with the given decimal mark, perhaps with a sign, an exponent and groups of three.
 * The result may be infinite. */
bool number_parse(const char *cell, enum decimal_mark mark, double *out);

/* Reads true, false, yes and no as 1 and 0. */
bool number_parse_truth(const char *cell, double *out);

/* What a cell tells of its file's decimal mark. */
enum mark_clue {
    CLUE_NONE,   /* "12", or no number at all. */
    CLUE_POINT,  /* "1.5", "1,234,567" */
    CLUE_COMMA,  /* "1,5", "1.234,5" */
    CLUE_EITHER, /* "1.234", "1,234": its value depends on the mark. */
};

enum mark_clue number_clue(const char *cell);

/* Whether the cell is empty, or says that it has no value. */
bool number_is_missing(const char *cell);

/* Whether `value` is finite also as a float. */
bool number_fits_float(double value);

/* With either decimal mark. */
bool number_parses(const char *cell);

#endif
