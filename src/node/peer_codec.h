/* A swarm's slices and shards, as they travel: packed if the job compresses, and else just their
 * values. For the task's thread. */
#ifndef ROUNDEL_NODE_PEER_CODEC_H
#define ROUNDEL_NODE_PEER_CODEC_H

#include "node/peer_state.h"

/* The part of the weights that this reducer of the task's plan has. */
struct span task_span(const struct node_task *task, size_t reducer);

/* Checks what the site has handed in, as update_open does, and readies it for task_cut_slice. */
enum status offered_open(struct peer_node *node, struct offered *offered,
                         const struct layout *layout, const struct blob *weights,
                         struct error *err);
enum status task_cut_slice(const struct node_task *task, struct span span, struct blob **out,
                           struct error *err);

/* The values of a slice or a shard, as a new reference. */
enum status task_unpack(const struct node_task *task, struct span span, struct blob *blob,
                        struct blob **out, struct error *err);

/* Makes a shard of what `values` writes. */
enum status task_make_shard(const struct node_task *task, struct span span,
                            const struct blob_source *values, struct blob **out, struct error *err);

#endif
