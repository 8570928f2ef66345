/* A job of Flame or FedScale. What is accepted must become plain text that reads as a job. */
#include <unistd.h>

#include "base/file.h"
#include "fuzz.h"
#include "job/import.h"
#include "job/job.h"

/* The importer looks at the files that a job names, and a fuzzer must not choose those. */
static bool names_files(const uint8_t *bytes, size_t size)
{
    return memmem(bytes, size, "map_file", 8) != NULL || memmem(bytes, size, "SpecPath", 8) != NULL;
}

bool fuzz_one(const uint8_t *bytes, size_t size)
{
    if (names_files(bytes, size)) {
        return false;
    }
    struct error err;
    char path[FUZZ_PATH_SIZE];
    int fd = fuzz_file(bytes, size, path);
    char *yaml = NULL;
    bool accepted = ACCEPTS(job_import(path, &(struct logger){fuzz_check_log, NULL}, &yaml, &err),
                            STATUS_INVALID);
    if (accepted) {
        for (const char *at = yaml; *at != '\0'; at++) {
            CHECK_THAT(*at == '\n' || (*at >= ' ' && *at <= '~'), yaml);
        }
        struct job *job;
        CHECK(ftruncate(fd, 0) == 0);
        MUST(file_write_at(fd, "job", 0, yaml, strlen(yaml), &err));
        MUST(job_read(path, NULL, &job, &err));
        job_destroy(job);
    }
    free(yaml);
    close(fd);
    return accepted;
}
