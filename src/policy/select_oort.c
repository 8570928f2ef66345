/* Oort (Lai et al., 2021), by FedScale's rules: exploit sites of high utility that are not slow,
 * and explore untried ones. Ranks are found by partitioning, so nothing is sorted. */
#include <assert.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "policy/selector.h"

enum {
    EXPLORATION,
    DECAY,
    LEAST_EXPLORATION,
    PERCENTILE,
    PENALTY,
    PACER_ROUNDS,
    CUT_OFF,
    MOST_USES
};

static const struct setting settings[] = {
    [EXPLORATION] = {"exploration", "0.9", .max = 1},
    [DECAY] = {"exploration_decay", "0.98", .max = 1},
    [LEAST_EXPLORATION] = {"exploration_min", "0.3", .max = 1},
    [PERCENTILE] = {"percentile", "30", .max = 100, .above_min = true},
    [PENALTY] = {"penalty", "2", .max = 100},
    [PACER_ROUNDS] = {"pacer_rounds", "20", .min = 1, .max = LIMIT_ROUNDS, .whole = true},
    [CUT_OFF] = {"cut_off", "0.05", .max = 1},
    [MOST_USES] = {"blacklist_rounds", "0", .max = LIMIT_ROUNDS, .whole = true},
};

/* The memory: what the pacer has added to the percentile, and its two sums of utility. */
enum { SHIFT, THIS_WINDOW, LAST_WINDOW };

enum { PACER_STEP = 5, POOL_PER_PLACE = 10, UNTRIED_PER_PLACE = 5 };

#define CLIP_SHARE 0.9
#define BLACKLIST_SHARE 0.3

struct entrant {
    double value;
    uint32_t site;
};

struct field {
    struct entrant *items;
    size_t count;
};

static void swap(struct entrant *a, struct entrant *b)
{
    struct entrant held = *a;
    *a = *b;
    *b = held;
}

/* Puts the entrant of that rank, from 0 for the largest, in its place, with none smaller before it.
 * Returns its value. */
static double find_rank(struct field field, size_t rank, struct rng *rng)
{
    assert(rank < field.count);
    struct entrant *items = field.items;
    for (size_t low = 0, high = field.count;;) {
        double pivot = items[low + rng_below(rng, high - low)].value;
        size_t larger_end = low;
        size_t smaller_start = high;
        for (size_t at = low; at < smaller_start;) {
            if (items[at].value > pivot) {
                swap(&items[at++], &items[larger_end++]);
            } else if (items[at].value < pivot) {
                swap(&items[at], &items[--smaller_start]);
            } else {
                at++;
            }
        }
        if (rank >= larger_end && rank < smaller_start) {
            return pivot;
        }
        high = rank < larger_end ? larger_end : high;
        low = rank < larger_end ? low : smaller_start;
    }
}

static double find_quantile(struct field field, double share, struct rng *rng)
{
    size_t below = (size_t)((double)field.count * share);
    return find_rank(field, below < field.count ? field.count - 1 - below : 0, rng);
}

/* Leaves the best `count`, at the front. */
static struct field keep_best(struct field field, size_t count, struct rng *rng)
{
    if (count < field.count) {
        (void)find_rank(field, count, rng);
        field.count = count;
    }
    return field;
}

/* Leaves `count` that are drawn in proportion to their values, without replacement: the first to
 * ring of clocks that run at those rates. */
static void draw_by_value(struct field field, size_t count, struct rng *rng)
{
    for (size_t i = 0; i < field.count; i++) {
        field.items[i].value = log(1 - rng_uniform(rng)) / fmax(field.items[i].value, DBL_MIN);
    }
    (void)keep_best(field, count, rng);
}

static double preferred_duration(const struct selection *selection, struct entrant *scratch)
{
    /* Sites have other numbers after a restart, so their order must leave no mark on the draw. */
    struct rng pivots = selection->rng;
    double percentile = selection->rule->settings[PERCENTILE] + selection->memory->values[SHIFT];
    struct field timed = {scratch, 0};
    for (size_t site = 0; site < selection->site_count; site++) {
        if (selection->sites[site].took_ms > 0) {
            timed.items[timed.count++].value = (double)selection->sites[site].took_ms;
        }
    }
    return timed.count > 0 && percentile < 100 ? find_quantile(timed, percentile / 100, &pivots)
                                               : INFINITY;
}

static double penalty_of(const struct selection *selection, uint32_t site, double preferred_ms)
{
    double took_ms = (double)selection->sites[site].took_ms;
    return took_ms > preferred_ms ? pow(preferred_ms / took_ms, selection->rule->settings[PENALTY])
                                  : 1;
}

/* Moves the most used to the end and drops them, but never so many that places would stay empty. */
static struct field drop_blacklisted(struct selection *selection, struct field tried)
{
    double most_uses = selection->rule->settings[MOST_USES];
    size_t over = 0;
    for (size_t i = 0; most_uses > 0 && i < tried.count; i++) {
        double uses = selection->sites[tried.items[i].site].uses;
        tried.items[i].value = -uses;
        over += uses > most_uses;
    }
    size_t most = (size_t)(BLACKLIST_SHARE * (double)selection->site_count);
    size_t spare = selection->count - selection->wanted;
    most = most < spare ? most : spare;
    return keep_best(tried, tried.count - (over < most ? over : most), &selection->rng);
}

static void score_tried(struct selection *selection, struct field tried, double preferred_ms,
                        struct entrant *scratch)
{
    struct field useful = {scratch, 0};
    double least = INFINITY;
    double most = 0;
    for (size_t i = 0; i < tried.count; i++) {
        double utility = selection->sites[tried.items[i].site].utility;
        if (utility > 0) {
            useful.items[useful.count++].value = utility;
            least = fmin(least, utility);
            most = fmax(most, utility);
        }
    }
    double clip = useful.count > 0 ? find_quantile(useful, CLIP_SHARE, &selection->rng) : 0;
    double low = useful.count > 0 ? 0.999 * least : 0;
    double range = fmax(most - low, 1e-4);
    double bonus = 0.1 * log(selection->round);
    for (struct entrant *item = tried.items; item < tried.items + tried.count; item++) {
        const struct experience *site = &selection->sites[item->site];
        double merit = fmax(fmin(site->utility, clip) - low, 0) / range;
        item->value = (merit + sqrt(bonus / site->last_round)) *
                      penalty_of(selection, item->site, preferred_ms);
    }
}

static void exploit(struct selection *selection, struct field tried, size_t places)
{
    /* FedScale reads the score after the last place, although there may be none. */
    size_t next = places < tried.count ? places : tried.count - 1;
    double bar = selection->rule->settings[CUT_OFF] * find_rank(tried, next, &selection->rng);
    size_t pool = 0;
    for (size_t i = 0; i < tried.count; i++) {
        pool += tried.items[i].value >= bar;
    }
    size_t least = POOL_PER_PLACE * places + 1;
    draw_by_value(keep_best(tried, pool > least ? pool : least, &selection->rng), places,
                  &selection->rng);
}

static void explore(struct selection *selection, struct field untried, size_t places,
                    double preferred_ms)
{
    for (struct entrant *item = untried.items; item < untried.items + untried.count; item++) {
        double size = selection->sites[item->site].utility;
        item->value = (size > 0 ? size : 1) * penalty_of(selection, item->site, preferred_ms);
    }
    draw_by_value(keep_best(untried, UNTRIED_PER_PLACE * places, &selection->rng), places,
                  &selection->rng);
}

static size_t places_to_explore(const struct selection *selection, size_t tried, size_t untried)
{
    const double *values = selection->rule->settings;
    double share = fmax(values[EXPLORATION] * pow(values[DECAY], selection->round - 1),
                        values[LEAST_EXPLORATION]);
    size_t places = (size_t)((double)selection->wanted * share);
    /* With too few untried, FedScale asks its last explorers again. We exploit more. */
    places = places < untried ? places : untried;
    return selection->wanted - places > tried ? selection->wanted - tried : places;
}

static void choose_among(struct selection *selection, struct entrant *all, struct entrant *scratch)
{
    size_t tried_count = 0;
    size_t untried_start = selection->count;
    for (size_t i = 0; i < selection->count; i++) {
        uint32_t site = selection->candidates[i];
        all[selection->sites[site].last_round > 0 ? tried_count++ : --untried_start].site = site;
    }
    struct field untried = {all + tried_count, selection->count - tried_count};
    struct field tried = drop_blacklisted(selection, (struct field){all, tried_count});
    double preferred_ms = preferred_duration(selection, scratch);
    size_t explorers = places_to_explore(selection, tried.count, untried.count);
    size_t exploiters = selection->wanted - explorers;
    if (exploiters > 0) {
        score_tried(selection, tried, preferred_ms, scratch);
        exploit(selection, tried, exploiters);
    }
    explore(selection, untried, explorers, preferred_ms);
    for (size_t i = 0; i < explorers; i++) {
        swap(&all[exploiters + i], &untried.items[i]);
    }
    for (size_t i = 0; i < selection->count; i++) {
        selection->candidates[i] = all[i].site;
    }
}

static enum status choose_oort(struct selection *selection, struct error *err)
{
    /* Also so that ties fall by chance rather than by name. */
    TRY(choose_at_random(selection, err));
    if (selection->round == 1) {
        return STATUS_OK;
    }
    struct entrant *room = calloc(selection->count + selection->site_count, sizeof *room);
    if (room == NULL) {
        return FAIL_MEMORY(err);
    }
    choose_among(selection, room, room + selection->count);
    free(room);
    return STATUS_OK;
}

/* Once utility has stopped changing, slower sites are let in. */
static void pace(const double *values, double *memory, uint32_t next_round)
{
    uint32_t window = (uint32_t)values[PACER_ROUNDS];
    if (next_round % window != 0) {
        return;
    }
    double change = fabs(memory[THIS_WINDOW] - memory[LAST_WINDOW]);
    double percentile = values[PERCENTILE] + memory[SHIFT];
    if (next_round >= 2 * window && change <= 0.1 * memory[LAST_WINDOW]) {
        percentile = fmin(percentile + PACER_STEP, 100);
    } else if (next_round >= 2 * window && change >= 5 * memory[LAST_WINDOW]) {
        percentile = fmax(percentile - PACER_STEP, fmin(percentile, PACER_STEP));
    }
    memory[SHIFT] = percentile - values[PERCENTILE];
    memory[LAST_WINDOW] = memory[THIS_WINDOW];
    memory[THIS_WINDOW] = 0;
}

static void learn_oort(const struct selector_rule *rule, struct selector_memory *memory,
                       uint32_t round, const struct outcome *outcomes, size_t count)
{
    double sum = 0;
    double exploited_sum = 0;
    double included = 0;
    double exploited = 0;
    for (const struct outcome *outcome = outcomes; outcome < outcomes + count; outcome++) {
        bool was_exploited = outcome->included && outcome->site->last_round > 0;
        sum += outcome->included ? outcome->utility : 0;
        included += outcome->included;
        exploited_sum += was_exploited ? outcome->utility : 0;
        exploited += was_exploited;
    }
    for (const struct outcome *outcome = outcomes; outcome < outcomes + count; outcome++) {
        struct experience *site = outcome->site;
        site->utility = outcome->included ? outcome->utility : sum / fmax(included, 1);
        if (outcome->included || outcome->took_ms > site->took_ms) {
            site->took_ms = outcome->took_ms;
        }
        site->last_round = round;
        site->uses++;
    }
    memory->values[THIS_WINDOW] += exploited_sum / fmax(exploited, 1);
    pace(rule->settings, memory->values, round + 1);
}

const struct selector selector_oort = {.name = "oort",
                                       SETTINGS(settings),
                                       .count = COUNT_REQUIRED,
                                       .choose = choose_oort,
                                       .learn = learn_oort};
