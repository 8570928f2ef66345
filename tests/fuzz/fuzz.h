/* What fuzz targets and their drivers share. See docs/testing.md. */
#ifndef ROUNDEL_TESTS_FUZZ_H
#define ROUNDEL_TESTS_FUZZ_H

#include <stdlib.h>
#include <string.h>

#include "base/blob.h"
#include "base/log.h"
#include "base/text.h"
#include "net/identity.h"

/* Each target defines this. It aborts if a property is broken, and otherwise tells whether the
 * parser accepted the input. */
bool fuzz_one(const uint8_t *bytes, size_t size);

_Noreturn void fuzz_fail(const char *file, int line, const char *claim, const char *detail);

#define CHECK_THAT(claim, detail)                                                                  \
    ((claim) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #claim, detail))
#define CHECK(claim) CHECK_THAT(claim, "")

/* The next two expect a `struct error err` in scope, which `call` fills. */
#define MUST(call) CHECK_THAT((call) == STATUS_OK, err.message)

/* Whether `call` succeeded. If not, it must have given `refusal` and one line that is safe to
 * print. */
#define ACCEPTS(call, refusal) (fuzz_forget(&err), fuzz_accepted((call), (refusal), &err))

void fuzz_check_refusal(enum status status, enum status refusal, const struct error *err);

static inline void fuzz_forget(struct error *err)
{
    err->message[0] = '\0';
}

static inline bool fuzz_accepted(enum status status, enum status refusal, const struct error *err)
{
    if (status != STATUS_OK) {
        fuzz_check_refusal(status, refusal, err);
    }
    return status == STATUS_OK;
}

/* Whether the line is UTF-8 without a character that a terminal would act on. */
bool fuzz_is_inert(const char *line);

/* For a `struct logger`: each line must be inert. */
void fuzz_check_log(void *context, enum log_level level, const char *site, const char *line);

void fuzz_append(struct buffer *buffer, const void *bytes, size_t size);

/* A copy with a NUL after it. The caller frees it. */
char *fuzz_text(const uint8_t *bytes, size_t size);

/* A copy in memory that has a path until the caller closes the descriptor. */
enum { FUZZ_PATH_SIZE = 32 };
int fuzz_file(const void *bytes, size_t size, char out_path[FUZZ_PATH_SIZE]);

/* No mutation finds a valid signature, so targets sign inputs with these fixed keys. Every byte of
 * a key's seed is its number. */
enum fuzz_key { FUZZ_RUN_KEY = 1, FUZZ_SITE_KEY = 2 };
const struct key *fuzz_key(enum fuzz_key which);

#endif
