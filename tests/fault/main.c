/* The seeded fault test of a coordinator and its sites; docs/fault-test.md describes it. */
#include <inttypes.h>
#include <stdio.h>

#include "federation.h"
#include "seeds.h"

static uint64_t run(uint64_t seed, bool tracing, void *totals)
{
    return federation_run(seed, tracing, totals);
}

static bool report(const void *context, uint64_t seeds)
{
    const struct totals *totals = context;
    (void)seeds;
    printf("%" PRIu64 " hours, %" PRIu64 " steps, %" PRIu64 " rounds, %" PRIu64
           " coordinators, %" PRIu64 " sites, %" PRIu64 " failed writes\n",
           totals->virtual_ms / 3600000, totals->events, totals->rounds, totals->hub_starts,
           totals->site_starts, totals->failed_writes);
    return true;
}

int main(int argc, char **argv)
{
    struct totals totals[2] = {0};
    return seeds_main(argc, argv, &(struct suite){run, report, &totals[0], &totals[1]});
}
