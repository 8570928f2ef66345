#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"

void error_format(struct error *err, const char *format, ...)
{
    char raw[sizeof err->message];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(raw, sizeof raw, format, arguments);
    va_end(arguments);
    text_clean(err->message, sizeof err->message, raw);
}

static const char *errno_remedy(int number)
{
    switch (number) {
    case ENOSPC:
    case EDQUOT:
        return "; the disk is full, so free some space";
    case ENOENT:
    case ENOTDIR:
        return "; check the path";
    case EACCES:
    case EPERM:
    case EROFS:
        return "; check the permissions or choose another place";
    case EMFILE:
        return "; raise the limit with `ulimit -n`";
    default:
        return "";
    }
}

void error_format_errno(struct error *err, int number, const char *format, ...)
{
    char what[sizeof err->message];
    char reason[128];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(what, sizeof what, format, arguments);
    va_end(arguments);
    error_format(err, "%s: %s%s", what, strerror_r(number, reason, sizeof reason),
                 errno_remedy(number));
    errno = number;
}

enum status status_from_errno(int number)
{
    switch (number) {
    case ENOENT:
    case ENOTDIR:
        return STATUS_NOT_FOUND;
    case EACCES:
    case EISDIR:
    case ELOOP:
    case ENAMETOOLONG:
    case EPERM:
    case EROFS:
        return STATUS_INVALID;
    case EADDRINUSE:
        return STATUS_BUSY;
    case ENOSPC:
    case EDQUOT:
        return STATUS_NO_SPACE;
    case ENOMEM:
        return STATUS_NO_MEMORY;
    default:
        return STATUS_FAILED;
    }
}
