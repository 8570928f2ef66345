#include "base/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"

void log_write(const struct logger *logger, enum log_level level, const char *site,
               const char *format, ...)
{
    if (logger->write == NULL) {
        return;
    }
    char raw[LIMIT_LOG_LINE_BYTES];
    char line[LIMIT_LOG_LINE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(raw, sizeof raw, format, arguments);
    va_end(arguments);
    text_clean(line, sizeof line, raw);
    logger->write(logger->context, level, site, line);
}

void log_write_lines(const struct logger *logger, enum log_level level, const char *site,
                     const char *text)
{
    while (text != NULL && *text != '\0') {
        size_t length = strcspn(text, "\n");
        log_write(logger, level, site, "%.*s", (int)length, text);
        text += length + (text[length] == '\n');
    }
}
