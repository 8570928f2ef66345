/* Writing CSV that is safe to print and to open in a spreadsheet. */
#ifndef ROUNDEL_CLI_CSV_H
#define ROUNDEL_CLI_CSV_H

#include <stdio.h>

/* Writes one cell, quoted if need be, with control characters spelt out as by text_clean. Text that
 * a spreadsheet would run as a formula gains a leading apostrophe; a number such as -1 does not. */
void csv_write_text(FILE *out, const char *text);

#endif
