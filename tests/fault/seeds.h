/* The command line of a fault test: FIRST_SEED COUNT, or --trace SEED. */
#ifndef ROUNDEL_TESTS_FAULT_SEEDS_H
#define ROUNDEL_TESTS_FAULT_SEEDS_H

#include <stdbool.h>
#include <stdint.h>

struct suite {
    /* Adds to `totals`, and returns a number that depends on all that happened. */
    uint64_t (*run)(uint64_t seed, bool tracing, void *totals);
    /* Ends the line that says how many seeds passed. False if together they tried too little. */
    bool (*report)(const void *totals, uint64_t seeds);
    void *totals;
    void *spare_totals; /* For the seeds that run twice, to see that they replay. */
};

int seeds_main(int argc, char **argv, const struct suite *suite);

#endif
