/* docs/job.md keeps up with the schema. */
#include "jobs.h"

#include "job/schema.h"

static char *read_manual(void)
{
    struct error err;
    char *text;
    size_t size;
    ASSERT_OK(file_read(SOURCE_DIR "/docs/job.md", MIB, &text, &size, &err));
    return text;
}

static size_t check_keys(const char *manual, const struct section *section, const char *prefix)
{
    size_t count = section->count;
    for (size_t i = 0; i < section->count; i++) {
        const struct field *field = &section->fields[i];
        char key[200];
        (void)snprintf(key, sizeof key, "`%s%s`", prefix, field->key);
        REQUIRE(strstr(manual, key) != NULL, "docs/job.md lacks %s", key);
        if (field->section != NULL) {
            (void)snprintf(key, sizeof key, "%s%s.", prefix, field->key);
            count +=
                check_keys(manual, field->section, strcmp(field->key, "layers") == 0 ? "" : key);
        }
    }
    return count;
}

static void every_key_is_described(void **state)
{
    (void)state;
    char *manual = read_manual();
    assert_true(check_keys(manual, &job_section, "") > job_section.count);
    free(manual);
}

static void every_example_is_a_job(void **state)
{
    (void)state;
    static const char fence[] = "```yaml\n";
    char *manual = read_manual();
    size_t count = 0;
    for (char *start = strstr(manual, fence); start != NULL; count++) {
        start += strlen(fence);
        char *end = strstr(start, "```");
        REQUIRE(end != NULL, "an example does not end");
        *end = '\0';
        job_destroy(job_of(start));
        start = strstr(end + 1, fence);
    }
    assert_true(count > 0);
    free(manual);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        JOB_TEST(every_key_is_described),
        JOB_TEST(every_example_is_a_job),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
