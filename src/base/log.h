/* The library's only way to speak. */
#ifndef ROUNDEL_BASE_LOG_H
#define ROUNDEL_BASE_LOG_H

#include "base/error.h"

/* These numbers are stored in run folders. */
enum log_level { LOG_INFO = 1, LOG_WARNING = 2, LOG_ERROR = 3 };

/* `site` is whom the line is about or from, or NULL. `line` has been through text_clean. A logger
 * without `write` discards. */
struct logger {
    void (*write)(void *context, enum log_level level, const char *site, const char *line);
    void *context;
};

void log_write(const struct logger *logger, enum log_level level, const char *site,
               const char *format, ...) PRINTF_LIKE(4, 5);

/* Writes each line of `text`, which may be NULL. */
void log_write_lines(const struct logger *logger, enum log_level level, const char *site,
                     const char *text);

#endif
