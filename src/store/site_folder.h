/* A site's own folder: site.json, its private state, and at the end model.safetensors with the
 * weights that the run trained.
 *
 * There is no lock, because a newer process must be able to replace one that still runs. Every file
 * appears by a rename, and a state is named after the update that it belongs to, so the
 * coordinator's receipt alone says which state counts. Any thread. */
#ifndef ROUNDEL_STORE_SITE_FOLDER_H
#define ROUNDEL_STORE_SITE_FOLDER_H

#include <jansson.h>

#include "base/blob.h"
#include "base/record.h"

/* Borrowed. One folder may serve several runs in turn; their states stay apart. */
struct site_folder {
    const char *dir;
    const char *run_id;
    const char *name;
    json_t *job; /* As the invite has it. */
    uint32_t keep;
};

/* Makes the folder if need be. Refuses one that holds somebody else's model. */
enum status site_folder_prepare(const struct site_folder *folder, struct error *err);

/* The job of the site's folder `dir`, for job_from_site_view, as a new reference. STATUS_NOT_FOUND
 * if `dir` is no site's folder. */
enum status site_folder_read_job(const char *dir, json_t **out, struct error *err);

/* Its model file. STATUS_DAMAGED if the run finished with another model. */
enum status site_folder_open_model(const char *dir, struct blob **out, struct error *err);

/* Durable once it returns. */
enum status site_folder_save_state(const struct site_folder *folder, const struct receipt *receipt,
                                   const struct blob *state, struct error *err);

/* The state that was saved with `receipt`, in memory, or NULL if there was none. */
enum status site_folder_load_state(const struct site_folder *folder, const struct receipt *receipt,
                                   struct blob **out, struct error *err);

/* Call it before each round. Of the rounds up to `committed_round` it keeps the states of the last
 * `keep` included updates, which is as far back as a repair can take the run. */
enum status site_folder_tidy_states(const struct site_folder *folder, const struct receipt *receipt,
                                    uint32_t committed_round, struct error *err);

/* Keeps the last model. If the run has `finished`, site_folder_load_final will find it. */
enum status site_folder_save_final(const struct site_folder *folder, const struct model_refs *model,
                                   const struct blob *weights, bool finished, struct error *err);

/* Whether the folder says that this run finished, and with which model. */
bool site_folder_has_final(const struct site_folder *folder, struct model_refs *out);

/* Those weights, verified and in memory. */
enum status site_folder_load_final(const struct site_folder *folder, const struct blob_ref *weights,
                                   struct blob **out, struct error *err);

/* For a finished run that turns out to go on. */
enum status site_folder_forget_final(const struct site_folder *folder, struct error *err);

#endif
