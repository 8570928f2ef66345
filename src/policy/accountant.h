/* What rounds of the sampled Gaussian mechanism cost, by Renyi differential privacy at whole orders
 * (Mironov, Talwar and Zhang, 2019). Plain data; any thread. */
#ifndef ROUNDEL_POLICY_ACCOUNTANT_H
#define ROUNDEL_POLICY_ACCOUNTANT_H

#include <stdint.h>

enum { ACCOUNTANT_ORDERS = 66 }; /* 2 to 63, 128, 256, 512 and 1024. */

struct accountant {
    double delta;
    double each_round[ACCOUNTANT_ORDERS];
};

/* `sampling` is above 0 and at most 1, and `noise` a multiple of the clip. */
void accountant_init(struct accountant *accountant, double sampling, double noise, double delta);

/* 0 for no round, and infinite without noise. */
double accountant_epsilon(const struct accountant *accountant, uint32_t rounds);

/* The most rounds, up to `limit`, whose epsilon is within `budget`. */
uint32_t accountant_rounds_within(const struct accountant *accountant, double budget,
                                  uint32_t limit);

#endif
