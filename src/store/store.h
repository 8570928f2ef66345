/* The durable record of one run, for the process that owns it. One thread at a time, except where a
 * call says otherwise. */
#ifndef ROUNDEL_STORE_STORE_H
#define ROUNDEL_STORE_STORE_H

#include "base/blob.h"
#include "base/record.h"
#include "base/space.h"

struct store;

/* Takes the run, which must exist. STATUS_BUSY, naming the holder, while another process owns it.
 * Changes nothing that a user can see. `keep` is how many committed models stay on disk. */
enum status store_open(const char *dir, uint32_t keep, struct store **out, struct error *err);
void store_close(struct store *store); /* NULL is fine. */

/* Valid until the next call that writes. */
enum status store_checkpoint(struct store *store, struct checkpoint *out, struct error *err);

/* The weights of an earlier round; size 0 if they are not kept. */
enum status store_kept_weights(struct store *store, uint32_t round, struct blob_ref *out,
                               struct error *err);

/* For a job whose `rounds` was raised: forgets who has left, and a `patience` that has run out.
 * Call it before store_begin, after which nothing shows that the job has changed. */
enum status store_reopen(struct store *store, uint32_t patience, struct error *err);

/* Starts this process's turn: stores the job, marks the run as waiting or running, clears what a
 * crash left, and brings model.safetensors and best.safetensors up to date. `*out_turn` is higher
 * than that of every earlier owner. */
enum status store_begin(struct store *store, const char *job, uint32_t *out_turn,
                        struct error *err);

/* Opens a blob of a committed model. With `verify`, reads it first: STATUS_DAMAGED names the file.
 * Any thread. */
enum status store_blob(struct store *store, const struct blob_ref *ref, bool verify,
                       struct blob **out, struct error *err);

/* A blob that is durable but belongs to no round yet. */
enum { SHA256_BYTES = 32 };

struct stored_blob {
    struct blob_ref ref;
    uint8_t sha256[SHA256_BYTES];
};

/* Writes, syncs and renames. A failure leaves nothing behind. */
enum status store_write(struct store *store, const struct blob_source *source,
                        struct stored_blob *out, struct error *err);

struct stored_model {
    struct model_refs refs;
    struct stored_blob whole; /* The model file; often the weights blob itself. */
};

/* Once one of these returns OK its record survives power loss, and model.safetensors and
 * best.safetensors follow it. Repeating a call, also one that failed, is harmless. */
enum status store_commit(struct store *store, const struct round_record *round,
                         const struct stored_model *model, struct error *err);
enum status store_evaluate(struct store *store, const struct evaluation_record *evaluation,
                           struct error *err);
enum status store_end(struct store *store, const struct ending_record *ending, struct error *err);

/* How a swarm's run stands, by a decision that may come long after the one before. */
struct adoption {
    const struct checkpoint *run;
    struct blob_ref best;           /* The weights of its best round; size 0 if there is none. */
    const struct tally *updates;    /* Of `run->round`, or NULL if they are not known; */
    const struct tally *evaluation; /* likewise. */
    int64_t took_ms;
    /* Writes the model file that has these weights. NULL if the weights are the model file. */
    enum status (*write_whole)(void *context, const struct blob *weights, const struct sink *sink,
                               struct error *err);
    void *context;
};

/* Like store_commit, for any round. All its blobs are stored. store/recap.h fills in the results
 * that it skips. */
enum status store_adopt(struct store *store, const struct adoption *adoption, struct error *err);

/* Holds keep blobs that no round uses, also through store_begin. They are counted, end with the
 * store, and work on any thread. A call that fails holds nothing. */

/* Fails as store_blob does. */
enum status store_hold(struct store *store, const struct blob_ref *ref, bool verify,
                       struct error *err);

/* Never waits for the disk: an unused blob goes with the next store_tidy or transaction. */
void store_let_go(struct store *store, const struct blob_ref *ref);
void store_tidy(struct store *store); /* On the writing thread. */

/* Like store_write, and holds the blob. The hold remembers its SHA-256 for store_adopt: hashing
 * while the disk works costs a round less than reading the blob again afterwards. */
enum status store_write_held(struct store *store, const struct blob_source *source,
                             struct blob_ref *out, struct error *err);

/* A file for an intake. Once that has verified all of it, and before `out->release`,
 * store_keep_draft makes it a durable, held blob. Otherwise releasing removes it. */
enum status store_draft(struct store *store, const struct blob_ref *ref, struct blob_parts *out,
                        struct error *err);
enum status store_keep_draft(struct store *store, const struct blob_parts *draft,
                             struct error *err);

/* Opens any stored blob, unread. STATUS_NOT_FOUND if there is none. */
enum status store_find(struct store *store, const struct digest *digest, struct blob **out,
                       struct error *err);

/* The calls below belong to one thread, which may differ from that of the calls above. */

struct live_status {
    uint32_t open_round;
    const char *const *waiting_for;
    size_t waiting_count;
    const char *why; /* One line for people. */
};

/* For `roundel status`. Not durable, and a failure is ignored. */
void store_publish(struct store *store, const struct live_status *status);

struct folder_news {
    bool stop;    /* Somebody has asked this owner to stop. */
    bool yield;   /* A newer process of this peer waits for the folder. */
    bool lost;    /* The folder has been removed or moved; another run may be in its place. */
    bool invites; /* An invite may have been issued or revoked since the last poll. */
};

struct folder_news store_poll(struct store *store);

/* Room for an update of `ref->size` bytes, for an intake: memory from a bounded arena if it is
 * small, else a file that is never synced. `out->release` works on any thread, until store_close.
 */
enum status store_spool(struct store *store, const struct blob_ref *ref, const char *name,
                        struct blob_parts *out, struct error *err);
struct space store_space(struct store *store); /* The same, for space_fill. */

/* For `roundel status`; see store/traffic.h. Any thread. */
void store_count_traffic(struct store *store, uint64_t up_bytes, uint64_t down_bytes);

#endif
