#include "jobs.h"

static void keys_arrive_and_survive_an_invite(void **state)
{
    (void)state;
    struct error err;
    json_t *view;
    struct job *seen;
    struct job *job = job_of(BASE "sites: 500\nprivacy: {noise: 1.1, sampling: 0.1, budget: 8, "
                                  "adaptive: true, local: {clip: 2, noise: 3}}");
    ASSERT_OK(job_to_site_view(job, &view, &err));
    ASSERT_OK(job_from_site_view(view, "invite", &seen, &err));
    struct privacy_rule expected = {0.1, 1.1, 0.1, 1e-5, 8, {0.2, 0.5, 0}, {2, 3}};
    assert_memory_equal(&job->rules.privacy, &expected, sizeof expected);
    assert_memory_equal(&seen->rules.privacy, &expected, sizeof expected);
    json_decref(view);
    job_destroy(seen);
    job_destroy(job);
}

static void mistakes_are_named(void **state)
{
    (void)state;
    static const struct refusal cases[] = {
        {BASE "privacy:", 3, "asks for nothing"},
        {BASE "privacy: {adaptive: false}", 3, "asks for nothing"},
        {BASE "privacy: true", 3, "a map"},
        {BASE "privacy: {epsilon: 1}", 3, "unknown key \"epsilon\""},
        {BASE "privacy: {clip: 1}", 3, "\"privacy.noise\" is missing"},
        {BASE "privacy: {noise: 1}", 3, "needs \"clip\""},
        {BASE "privacy: {local: {clip: 1, noise: 1}, budget: 3}", 3, "is for central privacy"},
        {BASE "privacy: {local: {clip: 1}}", 3, "\"privacy.local.noise\" is missing"},
        {BASE "privacy: {clip: 0, noise: 1}", 3, "\"privacy.clip\" cannot be 0"},
        {BASE "privacy: {clip: .nan, noise: 1}", 3, "\"privacy.clip\" cannot be"},
        {BASE "privacy: {clip: 1, noise: -1}", 3, "\"privacy.noise\" cannot be -1"},
        {BASE "privacy: {clip: 1, noise: 1, sampling: 0}", 3, "\"privacy.sampling\" cannot be"},
        {BASE "privacy: {clip: 1, noise: 1, sampling: 10}", 3, "at most 1"},
        {BASE "privacy: {clip: 1, noise: 1, delta: 1}", 3, "below 1"},
        {BASE "privacy:\n  clip: 1\n  noise: 1\n  budget: 1", 6, "the first round alone"},
        {BASE "privacy: {clip: 1, noise: 0, budget: 1e9}", 3, "the first round alone"},
        {BASE "sites: 10\nprivacy: {noise: 1, adaptive: true}", 4, "above half of"},
    };
    assert_refused(cases, COUNT_OF(cases));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        JOB_TEST(keys_arrive_and_survive_an_invite),
        JOB_TEST(mistakes_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
