/* The seeded fault test; docs/fault-test.md describes it. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "federation.h"

enum { REPLAY_EVERY = 100, SEED_LIMIT_S = 120 };

static void run_seeds(uint64_t first, uint64_t count, bool tracing, volatile uint64_t *current)
{
    struct totals totals = {0};
    for (uint64_t seed = first; seed - first < count; seed++) {
        *current = seed;
        alarm(tracing ? 0 : SEED_LIMIT_S); /* Ends a core that loops. */
        uint64_t outcome = federation_run(seed, tracing, &totals);
        if (seed % REPLAY_EVERY == 0 &&
            federation_run(seed, false, &(struct totals){0}) != outcome) {
            printf("BROKEN: the seed does not replay\n");
            exit(1);
        }
    }
    printf("%" PRIu64 " seeds passed in %.1f CPU seconds: %" PRIu64 " hours, %" PRIu64
           " steps, %" PRIu64 " rounds, %" PRIu64 " coordinators, %" PRIu64 " sites, %" PRIu64
           " failed writes\n",
           count, (double)clock() / CLOCKS_PER_SEC, totals.virtual_ms / 3600000, totals.events,
           totals.rounds, totals.hub_starts, totals.site_starts, totals.failed_writes);
}

/* The seeds run in a child, so that the seed is also named after an assertion, a sanitizer's report
 * or an endless loop. */
int main(int argc, char **argv)
{
    bool tracing = argc == 3 && strcmp(argv[1], "--trace") == 0;
    uint64_t first;
    uint64_t count = 1;
    if (argc != 3 || !text_to_u64(argv[tracing ? 2 : 1], &first) ||
        (!tracing && !text_to_u64(argv[2], &count))) {
        (void)fprintf(stderr, "usage: %s FIRST_SEED COUNT | --trace SEED\n", argv[0]);
        return 2;
    }
    uint64_t *current =
        mmap(NULL, sizeof *current, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t child = current != MAP_FAILED ? fork() : -1;
    if (child == 0) {
        run_seeds(first, count, tracing, current);
        return 0;
    }
    int status;
    if (child < 0 || waitpid(child, &status, 0) < 0) {
        perror("cannot run the seeds");
        return 2;
    }
    if (status != 0) {
        printf("seed %" PRIu64 " failed; replay it with: %s --trace %" PRIu64 "\n", *current,
               argv[0], *current);
    }
    return status != 0;
}
