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

/* Refuses the folder of a peer or a relay, which has no key. */
enum status run_check_inviter(const char *dir, struct error *err);

enum status run_read_job(const char *dir, struct job **out, struct error *err);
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

    uint64_t serial; /* In a swarm, and with relays. */

    /* See node/relay_invites.h. */
    bool relay;
    const char *via;     /* The relay that it dials, or NULL; */
    uint64_t via_serial; /* no invite of that relay's with a lower serial is believed. */

    /* For a swarm; see node/swarm_terms.h. */
    const struct founder *founders;
    size_t founder_count;
    struct blob_ref model; /* The job's model file; size 0 if it has none. */
    bool observer;
};

/* What Roundel's own commands are called in a swarm. No peer may have this name. */
#define OBSERVER_NAME "roundel-run"

/* Serials count milliseconds, and rise for each name whatever the clock does. That of an invite is
 * even and the bar of a revocation odd, by which a peer tells the two apart. */
enum status run_next_serial(const char *dir, const char *name, bool revocation, uint64_t *out,
                            struct error *err);

static inline bool serial_is_revocation(uint64_t serial)
{
    return serial % 2 == 1;
}

/* An invite that counts once run_record_invite has recorded it. */
struct issued_invite {
    char *text; /* The caller frees it. */
    char id[INVITE_ID_SIZE];
};

enum status run_issue_invite(const struct job *job, const struct key *key,
                             const struct invitation *invitation, struct issued_invite *out,
                             struct error *err);

enum status run_record_invite(const char *dir, const struct invitation *invitation,
                              const struct issued_invite *issued, struct error *err);

/* Issues an invite, writes it to `path` and records it. */
enum status run_write_invite(const struct job *job, const struct key *key, const char *dir,
                             const struct invitation *invitation, const char *path,
                             struct error *err);

/* Issues an invite in the name of OBSERVER_NAME that needs no file. `invitation` gives the rest of
 * a swarm's terms. */
enum status run_invite_observer(const struct job *job, const struct key *key, const char *dir,
                                struct invitation invitation, struct invite **out,
                                struct error *err);

const char *run_founder_address(const struct founder *founder, char out[ADDRESS_SIZE]);

/* What an invite to a swarm has as its address unless the user names one: another founder's. */
const char *run_first_address(const struct invitation *invitation, char out[ADDRESS_SIZE]);

#endif
