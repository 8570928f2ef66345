/* Whom a round asks. A new selector is one file and one row of the table in selector.c.
 *
 * A selector keeps nothing itself. It sees sites as numbers and flat arrays, and takes time in
 * proportion to their count. What it learns is in `struct experience` and `struct selector_memory`,
 * which are committed with the round. Any thread. */
#ifndef ROUNDEL_POLICY_SELECTOR_H
#define ROUNDEL_POLICY_SELECTOR_H

#include "base/random.h"
#include "base/record.h"
#include "policy/rules.h"
#include "policy/strategy.h"

/* The metric in which a site says how much its data has still to teach. */
#define UTILITY_METRIC "utility"

struct selection {
    const struct selector_rule *rule;
    const struct selector_memory *memory;
    const struct experience *sites; /* Of all, by number; NULL for a selector without `learn`. */
    size_t site_count;
    uint32_t round;
    struct rng rng;

    uint32_t *candidates; /* Those who may be asked, in name order. */
    size_t count;
    size_t wanted; /* From 1 to `count`. */
};

/* How one site that was asked has fared. */
struct outcome {
    struct experience *site;
    bool included;
    double utility;  /* Finite and not negative; only if it was included. */
    int64_t took_ms; /* For a straggler, how long it was waited for; 0 if that says nothing. */
};

enum selector_count { COUNT_REFUSED, COUNT_OPTIONAL, COUNT_REQUIRED };

struct selector {
    const char *name;
    const struct setting *settings;
    size_t setting_count;
    enum selector_count count; /* Whether `per_round` is a number. */

    /* Whether a site with these tags may be asked at all. NULL admits everyone. */
    bool (*admits)(const struct selector_rule *rule, const struct tags *tags);

    /* Moves the `wanted` chosen candidates to the front. Fails only for want of memory. */
    enum status (*choose)(struct selection *selection, struct error *err);

    /* Takes note of a round that is about to be committed. Or NULL. */
    void (*learn)(const struct selector_rule *rule, struct selector_memory *memory, uint32_t round,
                  const struct outcome *outcomes, size_t count);
};

extern const struct selector selector_all;
extern const struct selector selector_random;
extern const struct selector selector_tag;
extern const struct selector selector_oort;

/* Uniformly, without replacement. */
enum status choose_at_random(struct selection *selection, struct error *err);

/* False if it takes all the candidates, or draws uniformly, and so need not see each of them. */
bool selector_compares(const struct selector *selector);

/* The table of selectors; NULL past its end, or for an unknown name. */
const struct selector *selector_at(size_t index);
const struct selector *selector_find(const char *name);

/* The job's, or else the one that its counts imply. */
const struct selector *selector_of(const struct rules *rules);

#endif
