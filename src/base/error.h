/* How failure travels: a status for programs and a sentence for people. */
#ifndef ROUNDEL_BASE_ERROR_H
#define ROUNDEL_BASE_ERROR_H

enum status {
    STATUS_OK = 0,
    STATUS_INVALID,     /* A wrong call or bad input. */
    STATUS_NOT_FOUND,   /* A file, folder or blob that is not there. */
    STATUS_BUSY,        /* Another process holds the folder or the port. */
    STATUS_MISMATCH,    /* A model that differs from the run's. */
    STATUS_REFUSED,     /* An invite that is not, or no longer, good for this run. */
    STATUS_SUPERSEDED,  /* A newer process uses the same invite. */
    STATUS_UNREACHABLE, /* The network failed; trying again may help. */
    STATUS_TIMEOUT,
    STATUS_CANCELLED,
    STATUS_DAMAGED, /* Bytes that do not match their digest, or a broken database. */
    STATUS_NO_SPACE,
    STATUS_NO_MEMORY,
    STATUS_FAILED,
};

/* Names the thing, the cause and the remedy, on one line that is safe to print (see text_clean).
 * Meaningful only after a call that did not return STATUS_OK. */
struct error {
    char message[1024];
};

#define PRINTF_LIKE(format_at, first_at) __attribute__((format(printf, format_at, first_at)))

/* Arguments may point into `err` itself, which is how a caller adds context. */
void error_format(struct error *err, const char *format, ...) PRINTF_LIKE(2, 3);

/* Writes "WHAT: REASON" for the errno value `number`, with a remedy where one is known. */
void error_format_errno(struct error *err, int number, const char *format, ...) PRINTF_LIKE(3, 4);

/* The status for an errno value; never STATUS_OK. */
enum status status_from_errno(int number);

/* Shows a static analyser that a failure is never STATUS_OK. */
static inline enum status status_failure(enum status status)
{
    return status == STATUS_OK ? STATUS_FAILED : status;
}

/* `return FAIL(err, STATUS_INVALID, "%s: is empty; add a row", path);` */
#define FAIL(err, status, ...) (error_format((err), __VA_ARGS__), status_failure(status))
/* Reads errno, and leaves it unchanged. Needs <errno.h>. */
#define FAIL_ERRNO(err, ...)                                                                       \
    (error_format_errno((err), errno, __VA_ARGS__), status_failure(status_from_errno(errno)))
#define FAIL_MEMORY(err) FAIL((err), STATUS_NO_MEMORY, "out of memory; free some and try again")

/* Returns from the caller unless `call` succeeds. Only for callers with nothing to unwind. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        enum status try_status = (call);                                                           \
        if (try_status != STATUS_OK) {                                                             \
            return try_status;                                                                     \
        }                                                                                          \
    } while (0)

#endif
