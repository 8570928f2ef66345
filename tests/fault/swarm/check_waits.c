#include <string.h>

#include "swarm.h"

enum {
    SLACK_MS = 2000,
    MOST_STEPS_A_SECOND = 2000, /* For each peer of the swarm. */
    CUT_OFF_MS = 20000,         /* By then a peer knows that it is, and from whom. */
};

/* One that has heard no majority of its voters for a while names a voter that it misses. */
static void check_minority(struct node *node)
{
    const struct life *life = &node->life;
    const struct decree *decree = life->saved.decided;
    int64_t now_ms = node->actor.world->now_ms;
    uint32_t missing = 0;
    for (size_t i = 0; i < decree->peer_count; i++) {
        uint32_t place = place_of(decree->peers[i].name);
        if (decree->peers[i].voter && place != node->place &&
            now_ms - life->heard_ms[place] >= CUT_OFF_MS) {
            missing |= 1U << place;
        }
    }
    if (2 * (uint32_t)__builtin_popcount(missing) < decree_voter_count(decree) ||
        decree->slot < node->swarm->slot || decree->kind == DECREE_ENDING) {
        return;
    }
    const struct outlook *outlook = peer_outlook(life->core);
    bool names_one = false;
    for (size_t i = 0; i < outlook->waiting_count; i++) {
        names_one |= missing >> place_of(outlook->waiting_for[i]) & 1;
    }
    uint32_t proposer = peer_proposer(life->core);
    bool relayed = proposer != NO_CONTACT && proposer != 0;
    CHECK(&node->actor, names_one || relayed,
          "is in a minority, and does not say for whom it waits: %s", outlook->why);
    node->swarm->traps |= (unsigned)names_one << TRAP_MINORITY;
}

static void check_tick(struct node *node)
{
    const struct actor *actor = &node->actor;
    struct life *life = &node->life;
    int64_t now_ms = actor->world->now_ms;
    CHECK(actor,
          !life->trainer.unanswered || life->trainer.program == PROGRAM_OVER ||
              now_ms - life->trainer.reported_ms <= ANSWER_TIMEOUT_MS + SLACK_MS,
          "leaves its site without an answer");
    if (life->ended || now_ms - life->progress_ms < FIRST_REMINDER_MS) {
        return;
    }
    const struct outlook *outlook = peer_outlook(life->core);
    CHECK(actor, outlook != NULL && outlook->why[0] != '\0', "waits, and cannot say why");
    if (strstr(outlook->why, "(it runs another job)") != NULL) {
        swarm_meet(node->swarm, TRAP_OTHER_JOB);
    }
    int64_t quiet_since_ms =
        life->spoke_ms > life->progress_ms ? life->spoke_ms : life->progress_ms;
    CHECK(actor, now_ms - quiet_since_ms <= REMINDER_EVERY_MS + FIRST_REMINDER_MS + SLACK_MS,
          "waits in silence: %s", outlook->why);
    if (life->saved.decided != NULL) {
        check_minority(node);
    }
}

void check_step(struct node *node, const struct peer_event *event,
                const struct peer_actions *actions)
{
    const struct actor *actor = &node->actor;
    struct life *life = &node->life;
    int64_t now_ms = actor->world->now_ms;
    if (now_ms - life->burst_ms >= 1000) {
        life->burst_ms = now_ms;
        life->burst = 0;
    }
    CHECK(actor, ++life->burst <= MOST_STEPS_A_SECOND * node->swarm->scenario.places, "floods");
    CHECK(actor, life->exited || actions->wake_ms - event->now_ms <= SLACK_MS, "has no timer");
    for (size_t i = 0; i < actions->count; i++) {
        life->spoke_ms = actions->items[i].kind == PEER_ACTION_LOG ? now_ms : life->spoke_ms;
    }
    if (life->trainer.program == PROGRAM_WORKING) {
        life->spoke_ms = now_ms; /* A site that works does not wait. */
    }
    if (life->progress_slot != slot_of(life->saved.decided)) {
        life->progress_slot = slot_of(life->saved.decided);
        life->progress_ms = now_ms;
    }
    if (event->kind == PEER_TICK) {
        check_tick(node);
    }
}

/* A process that has ended in good order holds what its votes name once each, and nothing else. */
void check_exit(const struct node *node)
{
    const struct life *life = &node->life;
    const struct shelf *shelf = &node->folder.stored;
    if (life->state != RUN_FINISHED || life->leaving || life->chore_count > 0) {
        return;
    }
    const struct decree *decided = node->folder.synced.decided;
    CHECK(&node->actor, decided != NULL && node->swarm->finished_with > 0,
          "exits from a run that has not finished");
    for (size_t i = 0; i < shelf->count; i++) {
        CHECK(&node->actor,
              shelf->items[i].holds == 1 &&
                  votes_name_blob(&life->saved, &shelf->items[i].blob->ref),
              "leaks blob %02x", shelf->items[i].blob->ref.digest.bytes[0]);
    }
}
