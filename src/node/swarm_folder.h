/* The folder of a swarm's peer: a run folder whose record follows the decrees. One thread at a
 * time, which is the store's writing thread. */
#ifndef ROUNDEL_NODE_SWARM_FOLDER_H
#define ROUNDEL_NODE_SWARM_FOLDER_H

#include "node/swarm_terms.h"
#include "store/store.h"

struct swarm_folder;

/* If an older process of this very peer holds the folder, makes it give that up, and its port with
 * it. A job that swarm_folder_open would refuse displaces nobody. */
enum status swarm_folder_vacate(const char *dir, const struct invite *invite,
                                const struct swarm_terms *terms, struct error *err);

/* Makes the folder if need be, takes it and begins a turn. Refuses that of another run or name,
 * and a job that it cannot carry on with. On return the blobs of both decrees of `*out_votes` are
 * verified, each distinct one is held once, and the record has followed `decided`. The caller
 * releases `*out_votes`. `dir` and `terms` must outlive the folder. */
enum status swarm_folder_open(const char *dir, const struct invite *invite,
                              const struct swarm_terms *terms, struct swarm_folder **out,
                              struct votes *out_votes, struct error *err);
void swarm_folder_close(struct swarm_folder *folder); /* NULL is fine. */

/* For blobs, history, store_end, store_poll and so on. Both calls work on any thread. */
struct store *swarm_folder_store(const struct swarm_folder *folder);
struct process swarm_folder_process(const struct swarm_folder *folder);

/* Durable once it returns. The blobs of both decrees are stored and held. */
enum status swarm_folder_save(struct swarm_folder *folder, const struct votes *votes,
                              struct error *err);

/* Brings the record and the model files up to `decided`, which has been saved and whose blobs are
 * held. It is quick for NULL and for the decree of the last call, and otherwise reads the model
 * once. An ending is for store_end to record. */
enum status swarm_folder_follow(struct swarm_folder *folder, const struct decree *decided,
                                struct error *err);

/* The votes in a peer's folder, live or not, from any thread of any process. */
enum status swarm_folder_peek(const char *dir, struct votes *out, struct error *err);

#endif
