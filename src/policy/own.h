/* The strategy and the selector that stand for a job's own classes in Python. Neither is in its
 * table, and neither computes anything: a driver asks the class, through node/own_code.h. */
#ifndef ROUNDEL_POLICY_OWN_H
#define ROUNDEL_POLICY_OWN_H

#include "base/record.h"

extern const struct strategy strategy_python;
extern const struct selector selector_python;

struct own_candidate {
    char name[NAME_SIZE];
    struct experience experience;
    uint32_t site;
    bool chosen;
};

/* A question for the job's own selector. Its answer is `chosen` and `next_state`. */
struct own_draw {
    uint32_t round;
    uint32_t seed;
    struct own_candidate *candidates; /* In name order. */
    size_t count;
    size_t wanted;         /* At most so many; from 1 to `count`. */
    struct blob_ref state; /* Size 0 if it is empty. */
    struct blob_ref next_state;
};

#endif
