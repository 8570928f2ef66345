/* A round's updates side by side, for strategies that are more than a weighted sum. Private to this
 * folder. One thread at a time. */
#ifndef ROUNDEL_POLICY_COHORT_H
#define ROUNDEL_POLICY_COHORT_H

#include "policy/method.h"
#include "tensor/gather.h"

enum { COHORT_LANES = 8, COHORT_ROOM_EACH_BYTES = 2048 };

struct cohort {
    const struct aggregation *round;
    struct gather start; /* The model that the round started from. */
    void *room;          /* For any use; at least COHORT_ROOM_EACH_BYTES for each update. */
    size_t room_bytes;

    /* What `weigh` decides. The next parameters are the sum of each update times its share and of
     * `start` times its own, over the divisor. These begin as 0, 0 and 1. */
    double *shares;
    double start_share;
    double divisor;
};

/* Close it also on failure. */
enum status cohort_open(struct cohort *cohort, const struct aggregation *round, struct error *err);
void cohort_close(struct cohort *cohort); /* All zero is fine. */

/* Turns shares of the updates' changes, each to be multiplied by `factor`, into those above. */
void cohort_share_changes(struct cohort *cohort, double factor);

/* What each update changed in some neighbouring values: one row after another, each padded with
 * zeros to `length`, a multiple of COHORT_LANES. An infinity in the model counts as no change. */
struct changes {
    const double *rows;
    size_t length;
    size_t count;
    double *spare; /* One more row, for the visitor. */
};

/* Reads all parameters of all updates once. The updates must be whole. */
enum status cohort_scan(const struct reduction *reduction,
                        void (*visit)(void *context, const struct changes *changes), void *context,
                        struct error *err);

/* Of two such rows, summed in one fixed order. */
double squared_distance(const double *a, const double *b, size_t length);

/* Reducers: by the cohort's shares, and the mean in which all updates weigh the same. */
enum status reduce_shares(const struct reduction *reduction, const struct block *block, void *out,
                          struct error *err);
enum status reduce_equally(const struct reduction *reduction, const struct block *block, void *out,
                           struct error *err);

#endif
