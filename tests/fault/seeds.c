#include "seeds.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "base/text.h"

enum { REPLAY_EVERY = 100, SEED_LIMIT_S = 120 };

enum { TRIED_TOO_LITTLE = 3 }; /* An exit status that no single seed is to blame for. */

static int run_seeds(const struct suite *suite, uint64_t first, uint64_t count, bool tracing,
                     volatile uint64_t *current)
{
    for (uint64_t seed = first; seed - first < count; seed++) {
        *current = seed;
        alarm(tracing ? 0 : SEED_LIMIT_S); /* Ends a core that loops. */
        uint64_t outcome = suite->run(seed, tracing, suite->totals);
        if (seed % REPLAY_EVERY == 0 && suite->run(seed, false, suite->spare_totals) != outcome) {
            printf("BROKEN: the seed does not replay\n");
            return 1;
        }
    }
    printf("%" PRIu64 " seeds passed in %.1f CPU seconds: ", count,
           (double)clock() / CLOCKS_PER_SEC);
    return suite->report(suite->totals, count) ? 0 : TRIED_TOO_LITTLE;
}

/* The seeds run in a child, so that the seed is also named after an assertion, a sanitizer's report
 * or an endless loop. */
int seeds_main(int argc, char **argv, const struct suite *suite)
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
        return run_seeds(suite, first, count, tracing, current);
    }
    int status;
    if (child < 0 || waitpid(child, &status, 0) < 0) {
        perror("cannot run the seeds");
        return 2;
    }
    if (status != 0 && WEXITSTATUS(status) != TRIED_TOO_LITTLE) {
        printf("seed %" PRIu64 " failed; replay it with: %s --trace %" PRIu64 "\n", *current,
               argv[0], *current);
    }
    return status != 0;
}
