/* The seeded fault test of the swarm; docs/fault-test.md describes it. */
#include <inttypes.h>
#include <stdio.h>

#include "seeds.h"
#include "swarm.h"

enum { SEEDS_FOR_ALL_TRAPS = 1000 };

static const char *const trap_names[TRAP_COUNT] = {
    [TRAP_EMPTIED_FOUNDER] = "a founder's folder is emptied between its promise and the founding",
    [TRAP_EMPTIED_VOTER] = "a voter with an emptied folder hears a proposal",
    [TRAP_READMITTED] = "a decree makes it a voter again",
    [TRAP_VOTE_LOST] = "a promise or an acceptance is lost with the power before its sync",
    [TRAP_ADOPTED] = "a proposer adopts an accepted value",
    [TRAP_RIVAL_VALUES] = "two values are accepted for one slot",
    [TRAP_VALUE_OUT_OF_REACH] = "a proposer cannot fetch an accepted value, and takes a new ballot",
    [TRAP_VOTERS_ONLY] = "a decree changes only the voters, within a round",
    [TRAP_NEW_VOTER_BEHIND] = "a new voter hears a ballot before it holds the previous decree",
    [TRAP_MINORITY] = "a minority waits, and says for whom",
    [TRAP_MANY_SOURCES] = "a model is fetched from several peers at once",
    [TRAP_REPLANNED] = "a round takes more than one plan",
    [TRAP_NAN_LEFT_OUT] = "a round leaves out an update with NaN",
    [TRAP_WALLED_CONTRIBUTOR] = "a peer behind NAT contributes",
    [TRAP_NEWCOMER] = "a newcomer contributes",
    [TRAP_BEYOND_VOTERS] = "a round has more contributors than there can be voters",
    [TRAP_OTHER_JOB] = "a peer with another job is refused by name",
    [TRAP_REVOKED] = "a revoked peer is turned away",
    [TRAP_RESUMED] = "a stopped run goes on",
};

static uint64_t run(uint64_t seed, bool tracing, void *totals)
{
    return swarm_run(seed, tracing, totals);
}

static bool report(const void *context, uint64_t seeds)
{
    const struct totals *totals = context;
    printf("%" PRIu64 " hours, %" PRIu64 " steps, %" PRIu64 " rounds, %" PRIu64 " decrees, %" PRIu64
           " peers, %" PRIu64 " lost majorities\n",
           totals->virtual_ms / 3600000, totals->steps, totals->rounds, totals->decrees,
           totals->starts, totals->doomed);
    bool enough = true;
    for (enum trap trap = 0; trap < TRAP_COUNT; trap++) {
        bool missed = seeds >= SEEDS_FOR_ALL_TRAPS && totals->traps[trap] == 0;
        printf("%8" PRIu64 " %s%s\n", totals->traps[trap], missed ? "BROKEN: in no seed " : "",
               trap_names[trap]);
        enough &= !missed;
    }
    return enough;
}

int main(int argc, char **argv)
{
    struct totals totals[2] = {0};
    return seeds_main(argc, argv, &(struct suite){run, report, &totals[0], &totals[1]});
}
