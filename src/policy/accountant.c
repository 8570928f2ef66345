#include "policy/accountant.h"

#include <math.h>

enum { DENSE_ORDERS = 62 };

static int order_at(int index)
{
    return index < DENSE_ORDERS ? index + 2 : 128 << (index - DENSE_ORDERS);
}

/* log(exp(a) + exp(b)) */
static double log_add(double a, double b)
{
    double high = fmax(a, b);
    return isinf(high) ? high : high + log1p(exp(fmin(a, b) - high));
}

/* The binomial's terms add up to 1, so only what each exceeds that by is summed. The cost of a rare
 * draw would otherwise be lost in the rounding of the 1, and then be multiplied by the rounds. */
static double divergence(int order, double sampling, double noise)
{
    double spread = 2 * noise * noise;
    if (sampling == 1 || spread == 0) {
        return spread > 0 ? order / spread : INFINITY;
    }
    double log_excess = -INFINITY;
    double log_choose = log(order);
    for (int k = 2; k <= order; k++) {
        double exponent = k * (k - 1) / spread;
        log_choose += log((double)(order - k + 1) / k);
        log_excess =
            log_add(log_excess, log_choose + k * log(sampling) + (order - k) * log1p(-sampling) +
                                    exponent + log(-expm1(-exponent)));
    }
    return log_add(0, log_excess) / (order - 1);
}

void accountant_init(struct accountant *accountant, double sampling, double noise, double delta)
{
    accountant->delta = delta;
    for (int i = 0; i < ACCOUNTANT_ORDERS; i++) {
        accountant->each_round[i] = divergence(order_at(i), sampling, noise);
    }
}

double accountant_epsilon(const struct accountant *accountant, uint32_t rounds)
{
    if (rounds == 0) {
        return 0;
    }
    double least = INFINITY;
    for (int i = 0; i < ACCOUNTANT_ORDERS; i++) {
        double order = order_at(i);
        least = fmin(least, rounds * accountant->each_round[i] + log1p(-1 / order) -
                                (log(accountant->delta) + log(order)) / (order - 1));
    }
    return fmax(least, 0);
}

uint32_t accountant_rounds_within(const struct accountant *accountant, double budget,
                                  uint32_t limit)
{
    uint32_t low = 0;
    for (uint32_t high = limit; low < high;) {
        uint32_t middle = high - (high - low) / 2;
        if (accountant_epsilon(accountant, middle) <= budget) {
            low = middle;
        } else {
            high = middle - 1;
        }
    }
    return low;
}
