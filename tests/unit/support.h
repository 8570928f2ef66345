/* What every C test needs. */
#ifndef ROUNDEL_TESTS_SUPPORT_H
#define ROUNDEL_TESTS_SUPPORT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/text.h"

/* cmocka leaves a failed test by a long jump, which compilers and analysers cannot see. */
#define REQUIRE(condition, ...)                                                                    \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fail_msg(__VA_ARGS__);                                                                 \
            abort();                                                                               \
        }                                                                                          \
    } while (0)

/* Both expect a `struct error err` in scope, which `call` fills. */
#define ASSERT_OK(call) REQUIRE((call) == STATUS_OK, "%s", err.message)
#define ASSERT_FAILS(call, status, words)                                                          \
    do {                                                                                           \
        assert_int_equal((call), (status));                                                        \
        REQUIRE(strstr(err.message, (words)) != NULL, "\"%s\" lacks \"%s\"", err.message, words);  \
    } while (0)

/* A test's setup and teardown: `*state` is the path of an empty folder. */
static inline int scratch_setup(void **state)
{
    const char *parent = getenv("TMPDIR");
    char *path = malloc(PATH_MAX);
    *state = path;
    if (path == NULL) {
        return -1;
    }
    (void)snprintf(path, PATH_MAX, "%s/roundel-test-XXXXXX", parent != NULL ? parent : "/tmp");
    return mkdtemp(path) == NULL ? -1 : 0;
}

static inline int scratch_teardown(void **state)
{
    struct error err;
    enum status status = dir_remove(*state, &err);
    free(*state);
    return status == STATUS_OK ? 0 : -1;
}

#define SCRATCH_TEST(test) cmocka_unit_test_setup_teardown(test, scratch_setup, scratch_teardown)

#endif
