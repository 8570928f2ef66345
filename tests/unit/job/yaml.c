/* The file's syntax, seen through `config`, which takes anything. */
#include "jobs.h"

#include "base/random.h"

static void assert_config(const char *text, const char *expected)
{
    struct job *job = job_of(text);
    assert_json(job->config, expected);
    job_destroy(job);
}

static void scalars_follow_the_core_schema(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"3e-3", "0.003"},
        {"1.", "1.0"},
        {".5", "0.5"},
        {"-1.5E+2", "-150.0"},
        {"+7", "7"},
        {"010", "10"},
        {"0o17", "15"},
        {"0xfF", "255"},
        {"1_000", "1000"},
        {"1_000_000.5", "1000000.5"},
        {"-9223372036854775808", "-9223372036854775808"},
        {"2024_01", "\"2024_01\""},
        {"_100", "\"_100\""},
        {"1e", "\"1e\""},
        {"1.2.3", "\"1.2.3\""},
        {"1:30", "\"1:30\""},
        {"2024-01-02", "\"2024-01-02\""},
        {"no", "\"no\""},
        {"on", "\"on\""},
        {"inf", "\"inf\""},
        {"True", "true"},
        {"FALSE", "false"},
        {"~", "null"},
        {"", "null"},
        {"'1'", "\"1\""},
        {"\"true\"", "\"true\""},
        {"''", "\"\""},
        {"!!str 1", "\"1\""},
        {"!!float 1", "1.0"},
        {"|\n    12\n", "\"12\\n\""},
        {".inf", "\"Infinity\""},
        {"-.INF", "\"-Infinity\""},
        {".nan", "\"NaN\""},
        {"St John\u2019s", "\"St John\u2019s\""},
        {"'\u201Ca\u00A0b\u201D'", "\"\u201Ca\u00A0b\u201D\""},
        {"{1: [a]}", "{\"1\": [\"a\"]}"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char text[200];
        (void)snprintf(text, sizeof text, BASE "config:\n  x: %s", cases[i][0]);
        struct job *job = job_of(text);
        assert_json(json_object_get(job->config, "x"), cases[i][1]);
        job_destroy(job);
    }
}

static void own_keys_win_over_merged_ones(void **state)
{
    (void)state;
    assert_config(BASE "config:\n"
                       "  a: &a {x: 1, y: 1}\n"
                       "  b: &b {y: 2, z: 2}\n"
                       "  c: {<<: [*a, *b], x: 3}\n"
                       "  d: {'<<': *b}\n",
                  "{\"a\": {\"x\": 1, \"y\": 1}, \"b\": {\"y\": 2, \"z\": 2},"
                  " \"c\": {\"x\": 3, \"y\": 1, \"z\": 2}, \"d\": {\"<<\": {\"y\": 2, \"z\": 2}}}");
}

static void files_are_read_as_editors_save_them(void **state)
{
    (void)state;
    static const char *const texts[] = {
        "\uFEFF" BASE "config: {x: \u00FC}",
        "name: a\r\nrounds: 5\r\nconfig:\r\n  x: \u00FC\r\n",
        "name: a\rrounds: 5\rconfig:\r  x: \u00FC\r",
        "%YAML 1.2\n---\n" BASE "config: {x: \u00FC} # A comment\n...\n---\n",
        "{\n\t\"name\":\"a\",\n\t\"rounds\":5,\n\t\"config\":{\"x\":\"\\u00fc\"}\n}",
    };
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        assert_config(texts[i], "{\"x\": \"\u00FC\"}");
    }
    assert_config("{\"name\": \"a\", \"rounds\": 5, \"config\": {\"x\": \"\\ud83d\\ude00\"}}",
                  "{\"x\": \"\U0001F600\"}");
}

static void utf16_is_read_in_both_orders(void **state)
{
    (void)state;
    static const char latin1[] = BASE "config: {x: \xFC}\r\n";
    for (size_t big = 0; big < 2; big++) {
        char bytes[2 * sizeof latin1] = {0};
        bytes[big] = (char)0xFF;
        bytes[1 - big] = (char)0xFE;
        for (size_t i = 0; latin1[i] != '\0'; i++) {
            bytes[2 + 2 * i + big] = latin1[i];
        }
        for (size_t skip = 0; skip <= 2; skip += 2) {
            struct error err;
            struct job *job;
            ASSERT_OK(read_bytes(bytes + skip, sizeof bytes - skip, &job, &err));
            assert_json(job->config, "{\"x\": \"\u00FC\"}");
            job_destroy(job);
        }
        assert_refused_bytes(bytes, sizeof bytes - 1, 4, "not plain text");
    }
}

static void slips_are_named(void **state)
{
    (void)state;
    static const struct refusal cases[] = {
        {"", 1, "the job is empty"},
        {"# Nothing\n---\n", 1, "the job is empty"},
        {"```yaml\n" BASE "```\n", 1, "Markdown fence"},
        {"// Exported\n{\n  \"name\": \"a\",\n  \"rounds\": 5\n}", 1, "use \"#\""},
        {BASE "// A comment\nseed: 1\n", 3, "use \"#\""},
        {"- a\n", 1, "a job cannot be a list"},
        {BASE "rounds: 6\n", 3, "key \"rounds\" is already on line 2"},
        {BASE "config: {1: a, '1': b}", 3, "already on line 3"},
        {BASE "---\n" BASE, 3, "a second document"},
        {BASE "config:\n\tx: 1\n", 4, "tabs"},
        {BASE "config:\n  x: 1\n\ty: 1\n", 5, "tabs"},
        {BASE "config:\n  x: \u201Cadam\u201D\n", 4, "curly quotes"},
        {BASE "config:\n\u00A0\u00A0x: 1\n", 4, "non-breaking"},
        {BASE "seed:\u00A01\nkeep: 1\n", 3, "non-breaking"},
        {BASE "config: {x: \u22121}", 3, "type a hyphen"},
        {BASE "# Z\xFCrich\n", 3, "Windows-1252"},
        {BASE "seed: \x93"
              "1\x94\n",
         3, "Windows-1252"},
        {BASE "seed: \x1B[0m\n", 3, "control character"},
        {BASE "seed:1\nkeep: 1\n", 3, "a colon and a space"},
        {"name:a\nrounds: 5\n", 1, "a colon and a space"},
        {BASE "config: {lr:0.1}", 3, "\"lr:0.1\" has no value"},
        {BASE "config: {lr: 0,1}", 3, "decimals with a point"},
        {BASE "config: {x: [1, 2}\n", 3, "commas and brackets"},
        {BASE "model: \"a\nseed: 1\n", 3, "close the quotes"},
        {BASE "model: \"C:\\data\"\n", 3, "single quotes"},
        {BASE "model: \"a\\0b\"\n", 3, "NUL"},
        {BASE "config:\n    x: 1\n  y: 1\n", 5, "indentation"},
        {BASE "seed: {{seed}}\n", 3, "placeholder"},
        {BASE "config: &a {x: *a}", 3, "\"*a\" refers to no value"},
        {BASE "config: {<<: 1}", 3, "merges maps"},
        {BASE "config: !!python/object:a.B {}", 3, "the tag"},
        {BASE "config: {x: !!int a}", 3, "the tag"},
        {BASE "config: {x: 9223372036854775808}", 3, "64 bits"},
        {BASE "config: {x: 1e999}", 3, "64 bits"},
    };
    assert_refused(cases, COUNT_OF(cases));
    assert_refused_bytes("PK\3\4\0\0", 6, 1, "not plain text");
}

static void repeat(char *text, const char *piece, size_t count)
{
    size_t length = strlen(piece);
    for (char *end = text + strlen(text); count > 0; count--, end += length) {
        memcpy(end, piece, length + 1);
    }
}

static char *nested(char *text, const char *start, size_t levels, const char *inside)
{
    repeat(text, start, 1);
    repeat(text, "[", levels);
    repeat(text, inside, 1);
    repeat(text, "]", levels);
    return text;
}

static void depth_is_limited_also_through_aliases(void **state)
{
    (void)state;
    struct error err;
    char text[3][400] = {""};
    struct job *job = job_of(nested(text[0], BASE "config:\n  x: ", LIMIT_JOB_DEPTH - 2, "1"));
    char *stored;
    struct job *again;
    ASSERT_OK(job_to_text(job, &stored, &err));
    ASSERT_OK(job_from_text(stored, "run", &again, &err));
    job_destroy(again);
    job_destroy(job);
    free(stored);

    nested(text[1], BASE "config:\n  x: ", LIMIT_JOB_DEPTH - 1, "1");
    nested(nested(text[2], BASE "config:\n  x: &x ", 20, "&y 1"), "\n  z: ", 20, "*x");
    const struct refusal cases[] = {{text[1], 4, "32 deep"}, {text[2], 5, "32 deep"}};
    assert_refused(cases, COUNT_OF(cases));
}

static void size_is_limited_also_through_aliases(void **state)
{
    (void)state;
    static char text[LIMIT_JOB_BYTES + 100];
    text_copy(text, sizeof text, BASE "config:\n  a: &a [[], [], [], [], [], [], [], []]\n");
    for (int name = 'b'; name <= 'z'; name++) {
        const char alias[] = {'*', (char)(name - 1), ',', '\0'};
        text_append(text, sizeof text, "  %c: &%c [", name, name);
        repeat(text, alias, 8);
        repeat(text, "]\n", 1);
    }
    assert_refused_bytes(text, strlen(text), 9, "100000 values");

    text_copy(text, sizeof text, BASE "config:\n  a: &a ");
    repeat(text, "x", 100000);
    repeat(text, "\n  b: [*a, *a]\n", 1);
    assert_refused_bytes(text, strlen(text), 5, "256 KiB of text");

    text_copy(text, sizeof text, BASE "config:\n  a: [");
    repeat(text, ".1,", 20000);
    repeat(text, "]", 1);
    assert_refused_bytes(text, strlen(text), 3, "256 KiB as JSON");

    struct error err;
    struct job *job;
    memset(text, '#', sizeof text);
    ASSERT_FAILS(read_bytes(text, sizeof text, &job, &err), STATUS_INVALID, "larger than");
    ASSERT_FAILS(job_read("absent.yaml", NULL, &job, &err), STATUS_NOT_FOUND, "absent.yaml");
}

/* Whatever is accepted can be stored and resumed; the rest gets a place. */
static void mangled_jobs_are_read_or_refused(void **state)
{
    (void)state;
    static const char sample[] =
        BASE "sites: 2\nmodel: {layers: [conv: 4, &r relu, max_pool: 2, *r, dense: 2]}\n"
             "train: {optimizer: adam, steps: 3}\nbest: loss\nconfig: &c {a: [1, {<<: {b: ~}}]}\n"
             "data:\n  path: x\n  classes: [a, b]\n  partition: labels\n";
    static const char signs[] = "{}[]:,-&*!|>'\"#\n\t 019.~a\xC3";
    struct rng rng = {1};
    size_t accepted = 0;
    for (int attempt = 0; attempt < 2000; attempt++) {
        char text[sizeof sample];
        memcpy(text, sample, sizeof text);
        for (uint64_t edits = 1 + rng_below(&rng, 2); edits > 0; edits--) {
            size_t at = rng_below(&rng, sizeof text - 1);
            text[at] = signs[rng_below(&rng, sizeof signs)];
        }
        struct error err;
        struct job *job;
        enum status status = read_bytes(text, sizeof text - 1, &job, &err);
        if (status != STATUS_OK) {
            ASSERT_FAILS(status, STATUS_INVALID, "job.yaml:");
            continue;
        }
        char *stored;
        struct job *again;
        ASSERT_OK(job_to_text(job, &stored, &err));
        ASSERT_OK(job_from_text(stored, "run", &again, &err));
        ASSERT_OK(job_check_resume(again, job, &err));
        job_destroy(again);
        job_destroy(job);
        free(stored);
        accepted++;
    }
    assert_true(accepted > 20);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        JOB_TEST(scalars_follow_the_core_schema),
        JOB_TEST(own_keys_win_over_merged_ones),
        JOB_TEST(files_are_read_as_editors_save_them),
        JOB_TEST(utf16_is_read_in_both_orders),
        JOB_TEST(slips_are_named),
        JOB_TEST(depth_is_limited_also_through_aliases),
        JOB_TEST(size_is_limited_also_through_aliases),
        JOB_TEST(mangled_jobs_are_read_or_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
