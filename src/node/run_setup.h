/* Making a run folder for a job, and inviting sites to it. Any thread. */
#ifndef ROUNDEL_NODE_RUN_SETUP_H
#define ROUNDEL_NODE_RUN_SETUP_H

#include "base/blob.h"
#include "job/job.h"
#include "net/invite.h"

/* The job's model file, checked; NULL if it names none. */
enum status run_open_model_file(const struct job *job, struct blob **out, struct error *err);

/* Makes the run in `dir` unless there is one. Check the job's files first. */
enum status run_create(const struct job *job, const char *dir, bool *out_created,
                       struct error *err);

/* Refuses a job that the run in `dir` cannot carry on with; see job_resume. Gives the number of
 * rounds that the run had. */
enum status run_adopt_job(struct job *job, const char *dir, uint32_t *out_rounds,
                          struct error *err);

enum status run_read_key(const char *dir, struct key **out, struct error *err);

struct invitation {
    const char *name;
    const char *const *tags;
    size_t tag_count;
    const char *address;
    const char *ca;
    /* For a site of `roundel run`: its folder, and its number from 0. */
    const char *site_dir;
    uint32_t index;
};

/* An invite that counts once folder_invite has recorded `id`. */
struct issued_invite {
    char *text; /* The caller frees it. */
    char id[INVITE_ID_SIZE];
};

enum status run_issue_invite(const struct job *job, const struct key *key,
                             const struct invitation *invitation, struct issued_invite *out,
                             struct error *err);

#endif
