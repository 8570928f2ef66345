/* The parts of a run folder that any process may touch: making it, its key and job, invites and
 * stop requests. Any thread. */
#ifndef ROUNDEL_STORE_FOLDER_H
#define ROUNDEL_STORE_FOLDER_H

#include <stdbool.h>
#include <sys/types.h>

#include "base/text.h"

/* STATUS_OK for a run that this version can open; STATUS_NOT_FOUND where one could be made, which
 * is a missing or empty folder; STATUS_INVALID for anything else. Each failure has a message fit
 * for `roundel status DIR`. */
enum status folder_check(const char *dir, struct error *err);

/* Likewise, but also takes a tracked run, which folder_check refuses. */
enum status folder_check_any(const char *dir, bool *out_tracked, struct error *err);

/* Whether it has a run's marker file, sound or not. */
bool folder_is_marked(const char *dir);

/* Makes the run, all or nothing, unless it exists. Of several processes that race, one creates and
 * all succeed. `job` is the job's canonical JSON. A peer's folder has a NULL `key_pem`. */
enum status folder_create(const char *dir, const char *job, const char *key_pem, bool *out_created,
                          struct error *err);

/* Likewise for a tracked run, with `label` as its RUN_LABEL. Refuses a federation's folder. */
enum status folder_create_tracked(const char *dir, const char *label, bool *out_created,
                                  struct error *err);

/* Some ways of copying leave out empty folders. A failure shows when the folder is used. */
void folder_restore_subfolders(const char *dir);

bool folder_has_key(const char *dir);

/* The caller frees `*out`. */
enum status folder_read_key(const char *dir, char **out, struct error *err);
enum status folder_read_job(const char *dir, char **out, struct error *err);

/* Records `id` as the one good invite for `name`, durably. */
enum status folder_invite(const char *dir, const char *name, const char *id, struct error *err);

/* STATUS_INVALID, listing the names there are, if `name` was never invited. */
enum status folder_revoke(const char *dir, const char *name, struct error *err);

enum invite_standing { INVITE_GOOD, INVITE_REPLACED, INVITE_REVOKED, INVITE_UNKNOWN };

/* A NULL `id` stands for the name's latest invite. */
enum status folder_check_invite(const char *dir, const char *name, const char *id,
                                enum invite_standing *out, struct error *err);

/* Calls `visit` for every name that holds a good invite, in name order. */
enum status folder_list_invites(const char *dir, void (*visit)(void *context, const char *name),
                                void *context, struct error *err);

/* Whether a process owns the run. */
enum status folder_is_live(const char *dir, bool *out, struct error *err);

/* Asks the owner to stop; see store_poll. */
enum status folder_request_stop(const char *dir, struct error *err);

/* Asks the owner, if there is one, to give the folder up to a newer process, and waits until it
 * has. After `patience_ms` it takes the request back, with STATUS_BUSY. */
enum status folder_displace_owner(const char *dir, int64_t patience_ms, struct error *err);

/* Whether the program of a peer needs no more of the run, so that `roundel run` can tell one that
 * is busy afterwards from one that is stuck in a round. Not durable, and a failure is ignored. */
void folder_set_released(const char *dir, bool released);
bool folder_is_released(const char *dir);

/* Refuses a live run and any folder that is not a run. */
enum status folder_remove(const char *dir, struct error *err);

#endif
