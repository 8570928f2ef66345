/* Who has joined a node: one session for each name, on any transport. It stores nothing for anyone
 * who has not proved an invite, and is told the monotonic time. Any thread. */
#ifndef ROUNDEL_NET_ROSTER_H
#define ROUNDEL_NET_ROSTER_H

#include "net/join.h"

struct roster;

/* Uses only the service's `admit`. `key` is the run's or a peer's. Both keys must outlive the
 * roster. */
enum status roster_create(const struct key *key, const uint8_t run_key[KEY_BYTES],
                          uint64_t first_instance, const char *welcome,
                          const struct service *service, struct roster **out, struct error *err);
void roster_destroy(struct roster *roster); /* NULL is fine. */

enum status roster_challenge(struct roster *roster, int64_t now_ms, uint8_t out[NONCE_BYTES],
                             struct error *err);

/* Names are numbered from 0 as they first join. Only for a session that has proved good. */
size_t roster_member(const struct session *session);
#define NO_MEMBER SIZE_MAX

/* Answers an application with a signed decision, which the caller frees. `*out_member` is NO_MEMBER
 * unless it is a yes. STATUS_REFUSED, and no decision, for somebody who has no invite to this run,
 * or whose application is for another node. */
enum status roster_join(struct roster *roster, int64_t now_ms, const char *text, size_t size,
                        char **out_decision, size_t *out_member, struct error *err);

enum proof_standing { PROOF_GOOD, PROOF_UNKNOWN, PROOF_REPLAYED };

/* For a good proof: uses up its counter, and fills in its key and the caller. */
enum proof_standing roster_check(struct roster *roster, struct proof *proof, const char *action,
                                 struct caller *out);

/* Ends every session, so that each caller joins again and gets this welcome. */
enum status roster_rewelcome(struct roster *roster, const char *welcome, struct error *err);

/* Ends every session whose invite `admit` now refuses. */
void roster_review(struct roster *roster);

#endif
