#include "jobs.h"

/* As a site gets it, so that the canonical form is read as well. */
static struct job *view_of(const char *text)
{
    struct error err;
    struct job *job = job_of(text);
    struct job *seen;
    json_t *view;
    ASSERT_OK(job_to_site_view(job, &view, &err));
    ASSERT_OK(job_from_site_view(view, "invite", &seen, &err));
    ASSERT_OK(job_check_resume(job, seen, &err));
    json_decref(view);
    job_destroy(job);
    return seen;
}

static void every_key_arrives(void **state)
{
    (void)state;
    struct job *job =
        view_of(BASE "sync: {examples: 4096, average: gradients, weights: {b: 2, a: 7}}");
    const struct method *method = &job->method;
    assert_true(job->rules.sync.examples == 4096 && method->gradients && job->rules.has_slots);
    assert_true(method->fixed_weights && method->weight_count == 2 &&
                method->weights[0].weight == 7);
    job_destroy(job);

    job = view_of(BASE "sync: {interval: 90s}\nstrategy: {name: diloco, lr: 0.4}");
    assert_true(job->rules.sync.interval_ms == 90000 && job->method.strategy == &strategy_diloco);
    assert_true(job->method.settings[0] == 0.4 && job->method.settings[1] == 0.9);
    job_destroy(job);

    job = view_of(LAYERS "sync: {weights: {}}\noptimizer_state: average");
    assert_true(job->method.fixed_weights && job->method.weight_count == 0 && job->rules.has_slots);
    job_destroy(job);
}

static void adaptive_has_short_forms(void **state)
{
    (void)state;
    static const struct {
        const char *text;
        struct adaptive_rule rule;
    } cases[] = {
        {BASE "sync: {every: 100, adaptive: true}", {"loss", false, 13, 800}},
        {BASE "sync: {every: 100, adaptive: false}", {"", false, 0, 0}},
        {BASE "sync: {every: 1, adaptive: accuracy}", {"accuracy", true, 1, 8}},
        {BASE "sync: {every: 1e9, adaptive: {metric: f1, goal: max, min: 2}}",
         {"f1", true, 2, LIMIT_STEPS}},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct job *job = view_of(cases[i].text);
        const struct adaptive_rule *rule = &job->rules.sync.adaptive;
        assert_string_equal(rule->metric, cases[i].rule.metric);
        assert_true(rule->maximize == cases[i].rule.maximize);
        assert_true(rule->least == cases[i].rule.least && rule->most == cases[i].rule.most);
        job_destroy(job);
    }
}

static void what_cannot_work_is_refused(void **state)
{
    (void)state;
    static const struct refusal cases[] = {
        {BASE "sync: {}", 3, "\"sync\" is empty"},
        {BASE "sync: {every: 5, examples: 100}", 3, "only one of"},
        {BASE "sync: {interval: 0s}", 3, "from 1ms"},
        {BASE "sync: {interval: 2h}", 3, "\"give_up\" is 1h"},
        {BASE "deadline: 10s\nsync: {interval: 10s}", 4, "\"deadline\" is 10s"},
        {BASE "sync: {examples: 5, adaptive: true}", 3, "give the first as \"sync.every\""},
        {BASE "evaluate_every: 0\nsync: {every: 5, adaptive: loss}", 4, "needs evaluations"},
        {BASE "sync: {every: 5, adaptive: {min: 6}}", 3, "keeps it from 6 to 40"},
        {BASE "sync: {every: 5, adaptive: f1}", 3, "\"sync.adaptive\" does not say whether"},
        {BASE "sync: {weights: {a: 0}}", 3, "\"sync.weights.a\" cannot be 0"},
        {BASE "sync: {weights: {a b: 1}}", 3, "no site can be called \"a b\""},
        {BASE "sync: {weights: [1, 2]}", 3, "such as {a: 3}"},
        {BASE "sync: {average: gradient}", 3, "use weights or gradients"},
        {BASE "strategy: diloco\nsync: {average: gradients}", 4, "so diloco cannot"},
        {BASE "sync: {average: gradients}\noptimizer_state: keep", 4, "keeps the one optimizer"},
        {LAYERS "sync: {average: gradients}", 4, "cannot send gradients"},
        {LAYERS "sync: {examples: 5}", 4, "\"train.steps\""},
        {BASE "strategy: {name: diloco, momentum: 1}", 3, "at least 0 and below 1"},
        {BASE "strategy: {name: diloco, momentun: 0}", 3, "did you mean \"momentum\""},
    };
    assert_refused(cases, COUNT_OF(cases));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        JOB_TEST(every_key_arrives),
        JOB_TEST(adaptive_has_short_forms),
        JOB_TEST(what_cannot_work_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
