/* A job file. What is accepted must survive the run folder and an invite unchanged. */
#include <unistd.h>

#include "fuzz.h"
#include "job/job.h"

static void check_stored(const struct job *job)
{
    struct error err;
    struct job *stored;
    char *text;
    char *again;
    MUST(job_to_text(job, &text, &err));
    MUST(job_from_text(text, "stored", &stored, &err));
    MUST(job_to_text(stored, &again, &err));
    CHECK_THAT(strcmp(text, again) == 0, text);
    MUST(job_check_resume(stored, job, &err));
    free(again);
    free(text);
    job_destroy(stored);
}

static void check_site_view(const struct job *job)
{
    struct error err;
    struct job *seen;
    json_t *view;
    json_t *again;
    MUST(job_to_site_view(job, &view, &err));
    MUST(job_from_site_view(view, "invite", &seen, &err));
    MUST(job_to_site_view(seen, &again, &err));
    CHECK(json_equal(view, again));
    json_decref(again);
    json_decref(view);
    job_destroy(seen);
}

static bool try_file(const uint8_t *bytes, size_t size)
{
    struct error err;
    char path[FUZZ_PATH_SIZE];
    int fd = fuzz_file(bytes, size, path);
    struct job *job;
    bool accepted = ACCEPTS(job_read(path, NULL, &job, &err), STATUS_INVALID);
    close(fd);
    if (!accepted) {
        CHECK_THAT(strncmp(err.message, path, strlen(path)) == 0, err.message);
        return false;
    }
    CHECK(name_is_valid(job->name) && job->rules.sites >= 1 && job->rules.sites <= LIMIT_SITES);
    check_stored(job);
    check_site_view(job);
    job_destroy(job);
    return true;
}

bool fuzz_one(const uint8_t *bytes, size_t size)
{
    struct error err;
    struct job *job;
    char *text = fuzz_text(bytes, size);
    if (ACCEPTS(job_from_text(text, "stored", &job, &err), STATUS_INVALID)) {
        check_stored(job);
        job_destroy(job);
    }
    free(text);
    return try_file(bytes, size);
}
