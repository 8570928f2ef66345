/* Turns what a program writes for a terminal into lines for a log: colour and cursor codes are
 * dropped, and of a progress bar's redraws only the last stays. One thread at a time. */
#ifndef ROUNDEL_BASE_LINES_H
#define ROUNDEL_BASE_LINES_H

#include <stdbool.h>
#include <stddef.h>

#include "base/limits.h"

/* Zero it, and set `emit`, which gets lines that have been through text_clean. A longer line than
 * fits comes in pieces. */
struct line_splitter {
    void (*emit)(void *context, const char *line);
    void *context;
    char line[LIMIT_LOG_LINE_BYTES / 2];
    size_t length;
    bool returned; /* A carriage return has come, so the next text replaces the line. */
    enum { ESCAPE_NONE, ESCAPE_BEGUN, ESCAPE_CONTROL, ESCAPE_STRING } escape;
};

void line_splitter_feed(struct line_splitter *splitter, const char *bytes, size_t size);

/* Emits a last line that lacks its end. */
void line_splitter_flush(struct line_splitter *splitter);

#endif
