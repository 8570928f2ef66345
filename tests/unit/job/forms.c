/* The stored job, resuming, and the site's view. */
#include "jobs.h"

static const char full[] =
    LAYERS "deadline: 61001ms\nconfig: {secret: [0.1, .inf, &a {b: 1}, *a]}\nbest: accuracy\n"
           "train: {optimizer: adam, lr: 0.30000000000000004}\n"
           "data: {path: secret.csv, test: secret.npz, classes: [no, 1.0], partition: iid}\n";

static struct job *stored_form(const char *yaml)
{
    struct error err;
    struct job *job = job_of(yaml);
    char *text;
    ASSERT_OK(job_to_text(job, &text, &err));
    job_destroy(job);
    ASSERT_OK(job_from_text(text, "run", &job, &err));
    free(text);
    return job;
}

static void storing_loses_nothing(void **state)
{
    (void)state;
    struct job *job = job_of(full);
    struct job *stored = stored_form(full);
    assert_true(json_equal(job->canonical, stored->canonical));
    assert_true(stored->rules.deadline_ms == 61001 && stored->train.lr == 0.30000000000000004);
    assert_string_equal(stored->data.classes.names[1], "1.0");
    assert_string_equal(stored->data_paths[0], "secret.csv");
    assert_json(stored->config, "{\"secret\": [0.1, \"Infinity\", {\"b\": 1}, {\"b\": 1}]}");
    job_destroy(stored);
    job_destroy(job);

    struct error err;
    ASSERT_FAILS(job_from_text("{\"name\"", "run", &job, &err), STATUS_INVALID, "run: the stored");
    ASSERT_FAILS(job_from_text("{}", "run", &job, &err), STATUS_INVALID, "run: \"name\" is");
}

static enum status resume(const char *before, const char *after, struct error *err)
{
    struct job *stored = stored_form(before);
    struct job *job = job_of(after);
    enum status status = job_resume(stored, job, err);
    job_destroy(job);
    job_destroy(stored);
    return status;
}

static void some_keys_may_change(void **state)
{
    (void)state;
    struct error err;
    ASSERT_OK(resume(BASE "sites: 3",
                     "name: a\nrounds: 9\nsites: 3\nconfig: {a: 1}\naddress: https://b:1\n"
                     "quorum: 2\nkeep: 5\ndeadline: 1m\ngive_up: 2h\nlinger: 0s",
                     &err));
}

static void spelling_out_a_default_is_no_change(void **state)
{
    (void)state;
    static const char spelled[] =
        BASE "model: {layers: [dense: {outputs: 2.0}]}\nseed: 0\nmode: coordinator\nsites: 1\n"
             "per_round: all\nstrategy: {name: fedavg}\nevaluate_every: 1\nselector: all\n"
             "compression: none\noptimizer_state: reset\n"
             "train: {optimizer: {name: sgd, momentum: 0}, lr: 1e-2, lr_decay: 1, epochs: 1}\n"
             "data: {label: label, ignore: [], missing: refuse, holdout: 0}\n";
    struct error err;
    ASSERT_OK(resume(LAYERS, spelled, &err));
    ASSERT_OK(resume(spelled, LAYERS, &err));
}

static void a_run_from_before_a_key_existed_resumes(void **state)
{
    (void)state;
    struct error err;
    struct job *stored;
    struct job *job = job_of(LAYERS);
    ASSERT_OK(job_from_text("{\"name\": \"a\", \"rounds\": 1, \"train\": {\"batch\": 32},"
                            " \"model\": {\"layers\": [{\"dense\": {\"outputs\": 2}}]}}",
                            "run", &stored, &err));
    ASSERT_OK(job_check_resume(stored, job, &err));
    job_destroy(stored);
    job_destroy(job);
}

static void other_changes_name_the_key_and_both_values(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        {BASE, BASE "seed: 4", "\"seed\" was 0 when the run began and is now 4;"},
        {BASE, "name: b\nrounds: 5", "\"name\" was \"a\" when the run began and is now \"b\""},
        {BASE, BASE "sites: 2", "\"sites\" was 1 "},
        {BASE, BASE "per_round: 2", "\"per_round\" was \"all\" "},
        {BASE, BASE "best: loss", "\"best\" was left out "},
        {BASE "model: a", BASE, "\"model\" was \"a\" when the run began and is now left out"},
        {LAYERS, LAYERS "train: {lr: 0.1}",
         "\"train.lr\" was 0.01 when the run began and is now 0.1;"},
        {LAYERS, LAYERS "train: {optimizer: adam, lr: 0.01}",
         "\"train.optimizer.name\" was \"sgd\""},
        {LAYERS, BASE "model: {layers: [dense: 3]}", "\"model.layers[0].dense.outputs\" was 2 "},
        {BASE "data: {path: [a]}", BASE "data: {path: [a, b]}", "is now [\"a\", \"b\"]"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct error err;
        ASSERT_FAILS(resume(cases[i][0], cases[i][1], &err), STATUS_INVALID, cases[i][2]);
    }
}

static void a_new_quorum_does_not_move_a_default_sites(void **state)
{
    (void)state;
    static const char *const edits[] = {BASE "quorum: 2", BASE "quorum: 4", BASE};
    struct error err;
    struct job *stored = stored_form(BASE "quorum: 3");
    for (size_t i = 0; i < COUNT_OF(edits); i++) {
        struct job *job = job_of(edits[i]);
        char *text;
        ASSERT_OK(job_resume(stored, job, &err));
        assert_int_equal(job->rules.sites, 3);
        ASSERT_OK(job_to_text(job, &text, &err));
        job_destroy(stored);
        ASSERT_OK(job_from_text(text, "run", &stored, &err));
        assert_true(stored->rules.sites == 3 && stored->rules.quorum == job->rules.quorum);
        job_destroy(job);
        free(text);
    }
    job_destroy(stored);
}

static void a_site_sees_no_paths_and_no_config(void **state)
{
    (void)state;
    static const char *const texts[] = {full, BASE "model: secret\ndata: {path: [secret, b]}"};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        struct error err;
        struct job *job = job_of(texts[i]);
        struct job *seen;
        json_t *view;
        ASSERT_OK(job_to_site_view(job, &view, &err));
        char *text = json_dumps(view, 0);
        assert_null(strstr(text, "secret"));
        ASSERT_OK(job_from_site_view(view, "a.invite", &seen, &err));
        assert_true(seen->rules.sites == job->rules.sites && seen->train.lr == job->train.lr);
        assert_int_equal(seen->network.layer_count, job->network.layer_count);
        assert_int_equal(seen->data.classes.count, job->data.classes.count);
        assert_json(seen->config, "{}");
        job_destroy(seen);
        ASSERT_FAILS(job_from_site_view(job->canonical, "a.invite", &seen, &err), STATUS_INVALID,
                     "a.invite: the job in an invite cannot name files");
        free(text);
        json_decref(view);
        job_destroy(job);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        JOB_TEST(storing_loses_nothing),
        JOB_TEST(some_keys_may_change),
        JOB_TEST(spelling_out_a_default_is_no_change),
        JOB_TEST(a_run_from_before_a_key_existed_resumes),
        JOB_TEST(other_changes_name_the_key_and_both_values),
        JOB_TEST(a_new_quorum_does_not_move_a_default_sites),
        JOB_TEST(a_site_sees_no_paths_and_no_config),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
