#include "policy/own.h"

#include "policy/selector.h"

const struct strategy strategy_python = {.name = "python"};

static void note_outcomes(const struct selector_rule *rule, struct selector_memory *memory,
                          uint32_t round, const struct outcome *outcomes, size_t count)
{
    (void)rule;
    (void)memory;
    for (const struct outcome *outcome = outcomes; outcome < outcomes + count; outcome++) {
        struct experience *site = outcome->site;
        if (outcome->included) {
            site->utility = outcome->utility;
        }
        if (outcome->included || outcome->took_ms > site->took_ms) {
            site->took_ms = outcome->took_ms;
        }
        site->last_round = round;
        site->uses++;
    }
}

const struct selector selector_python = {
    .name = "python", .count = COUNT_OPTIONAL, .learn = note_outcomes};
