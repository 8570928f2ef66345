#include "node/local_prospects.h"

#include <string.h>

#include "node/run_setup.h"

static const struct local_peer *find(const struct rules *rules, const struct local_peer *peers,
                                     const char *name)
{
    for (uint32_t i = 0; i < rules->sites; i++) {
        if (strcmp(peers[i].name, name) == 0) {
            return &peers[i];
        }
    }
    return NULL;
}

/* One that failed explains more than one that only exited. */
static const struct local_peer *culprit(const struct rules *rules, const struct local_peer *peers)
{
    const struct local_peer *first = NULL;
    for (uint32_t i = 0; i < rules->sites; i++) {
        if (peers[i].exited && (first == NULL || (peers[i].failed && !first->failed))) {
            first = &peers[i];
        }
    }
    return first;
}

static bool has_left(const struct decree *decree, const struct local_peer *peer)
{
    const struct member_record *member = decree_member(decree, peer->name);
    return (member != NULL && member->left) || peer->revoked || (peer->exited && !peer->failed);
}

/* As docs/rounds.md has it, before anybody skips. 0 if the peers can reach it, or will finish. */
static uint32_t unreachable_quorum(const struct rules *rules, const struct local_peer *peers,
                                   const struct decree *decree)
{
    uint32_t remaining = 0;
    uint32_t possible = 0;
    for (uint32_t i = 0; i < rules->sites; i++) {
        bool stays = !has_left(decree, &peers[i]);
        remaining += stays;
        possible += stays && !peers[i].exited;
    }
    bool crashed = possible < remaining;
    for (size_t i = 0; i < decree->peer_count; i++) {
        const char *name = decree->peers[i].name;
        possible += find(rules, peers, name) == NULL && strcmp(name, OBSERVER_NAME) != 0;
    }
    uint32_t base =
        rules->per_round > 0 && rules->per_round < remaining ? rules->per_round : remaining;
    uint32_t quorum = rules->quorum > 0 ? rules->quorum : base / 2 + 1;
    return crashed && possible < quorum ? quorum : 0;
}

bool local_swarm_can_go_on(const struct rules *rules, const struct local_peer *peers,
                           const struct decree *decree, struct error *why)
{
    const struct local_peer *first = culprit(rules, peers);
    if (first == NULL) {
        return true;
    }
    if (decree == NULL || !decree->run.started) {
        error_format(why, "the run cannot start without %s: %s", first->name, first->how);
        return false;
    }
    uint32_t quorum =
        decree->run.round < rules->rounds ? unreachable_quorum(rules, peers, decree) : 0;
    if (quorum > 0) {
        error_format(why,
                     "round %u needs %u update%s, and too many of the sites' processes have ended; "
                     "%s: %s",
                     decree->run.round + 1, quorum, quorum == 1 ? "" : "s", first->name,
                     first->how);
        return false;
    }
    uint32_t voters = 0;
    uint32_t gone = 0;
    for (size_t i = 0; i < decree->peer_count; i++) {
        const struct local_peer *peer = find(rules, peers, decree->peers[i].name);
        voters += decree->peers[i].voter;
        gone += decree->peers[i].voter && peer != NULL && peer->exited;
    }
    if (2 * gone >= voters) {
        error_format(
            why,
            "the swarm needs %u of its %u voters, and too many of the sites' processes have "
            "ended; %s: %s",
            voters / 2 + 1, voters, first->name, first->how);
        return false;
    }
    return true;
}
