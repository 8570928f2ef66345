/* What a peer does for its own site, in place of a link to a coordinator. As with a link, calls
 * block, one thread may send messages while another moves blobs, and the rest is for any thread. */
#ifndef ROUNDEL_NODE_PEER_SITE_H
#define ROUNDEL_NODE_PEER_SITE_H

#include "core/message.h"
#include "net/link.h"
#include "node/peer_node.h"

/* A report and the order that answers it, as text. The caller frees the answer. */
enum status peer_site_message(struct peer_node *node, const char *body, char **out_answer,
                              struct error *err);

/* The peer's own copy, which is usually a file. Waits until it has one. */
enum status peer_site_get(struct peer_node *node, const struct blob_ref *ref, struct blob **out,
                          struct error *err);

/* Checks `blob`, which is that of `result`, and retains it for as long as the swarm needs it. */
enum status peer_site_put(struct peer_node *node, const struct result *result, struct blob *blob,
                          struct error *err);

/* Like link_cancel, or with `cancelled` false link_resume. */
void peer_site_cancel(struct peer_node *node, enum lane lane, bool cancelled);

/* Why the peer itself cannot go on, if it cannot: it is refused, say, or has lost its folder. */
enum status peer_site_check(struct peer_node *node, struct error *err);

/* Whether the node has ended, in the sense of peer_node_status, within that time. */
bool peer_site_await_end(struct peer_node *node, int64_t timeout_ms);

json_t *peer_site_config(const struct peer_node *node); /* Borrowed. */

#endif
