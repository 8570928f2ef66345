/* Jobs from strings. Each test runs in a scratch folder, where the job is job.yaml. */
#ifndef ROUNDEL_TESTS_JOBS_H
#define ROUNDEL_TESTS_JOBS_H

#include "support.h"

#include <unistd.h>

#include "job/job.h"

/* Two lines, and with LAYERS three. */
#define BASE "name: a\nrounds: 5\n"
#define LAYERS BASE "model: {layers: [dense: 2]}\n"

static inline int enter_scratch(void **state)
{
    return scratch_setup(state) != 0 ? -1 : chdir(*state);
}

#define JOB_TEST(test) cmocka_unit_test_setup_teardown(test, enter_scratch, scratch_teardown)

static inline enum status read_bytes(const char *bytes, size_t size, struct job **out,
                                     struct error *err)
{
    TRY(file_replace("job.yaml", bytes, size, 0600, FILE_ATOMIC, err));
    return job_read("job.yaml", NULL, out, err);
}

static inline struct job *job_of(const char *text)
{
    struct error err;
    struct job *job;
    REQUIRE(read_bytes(text, strlen(text), &job, &err) == STATUS_OK, "%s\n%s", text, err.message);
    return job;
}

struct refusal {
    const char *text;
    unsigned line;
    const char *words;
};

static inline void assert_refused_bytes(const char *bytes, size_t size, unsigned line,
                                        const char *words)
{
    struct error err = {""};
    struct job *job = NULL;
    char place[32];
    (void)snprintf(place, sizeof place, "job.yaml:%u: ", line);
    enum status status = read_bytes(bytes, size, &job, &err);
    job_destroy(job);
    REQUIRE(status == STATUS_INVALID && strncmp(err.message, place, strlen(place)) == 0 &&
                strstr(err.message, words) != NULL,
            "%.300s\nwanted %s...%s\ngot %s", bytes, place, words, err.message);
}

static inline void assert_refused(const struct refusal *cases, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        assert_refused_bytes(cases[i].text, strlen(cases[i].text), cases[i].line, cases[i].words);
    }
}

static inline void assert_json(const json_t *actual, const char *expected)
{
    json_t *wanted = json_loads(expected, JSON_DECODE_ANY, NULL);
    REQUIRE(json_equal(actual, wanted), "wanted %s\ngot %s", expected,
            json_dumps(actual, JSON_ENCODE_ANY));
    json_decref(wanted);
}

#endif
