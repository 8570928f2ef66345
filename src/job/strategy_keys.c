/* The `strategy` section of a job, whose keys are those of the strategy that it names. */
#include <string.h>

#include "job/schema.h"
#include "policy/own.h"

enum { STRATEGIES_MAX = 64 };

static enum status read_strategy_name(struct reader *reader, struct slot *slot)
{
    const char *text = slot->node->text;
    const char *names[STRATEGIES_MAX] = {0};
    size_t count = 0;
    for (; count < STRATEGIES_MAX && strategy_at(count) != NULL; count++) {
        names[count] = strategy_at(count)->name;
    }
    if (strcmp(text, "fedgft") == 0) {
        return REFUSE(reader, slot->line,
                      "FedGFT is not built in; copy examples/fedgft, which has it in Python");
    }
    if (strcmp(text, "fedbuff") == 0) {
        return REFUSE(reader, slot->line,
                      "FedBuff is not a strategy here; write \"async: {buffer: 10}\" instead");
    }
    size_t index = 0;
    TRY(slot_choose(reader, slot, names, count, &index));
    reader->job->method.strategy = strategy_at(index);
    return slot_keep(reader, slot, json_string(text));
}

static const struct field strategy_fields[] = {
    {.key = "python", .read = read_own_class, IN_JOB(own_strategy), .first = true},
    {.key = "name", .read = read_strategy_name, .fallback = "fedavg", .first = true},
};
const struct section strategy_section = {FIELDS(strategy_fields), .shorthand = "name"};

enum status read_strategy(struct reader *reader, struct slot *slot)
{
    const struct strategy *named = strategy_find(choice_name(slot->node));
    TRY(read_named_section(reader, slot, named != NULL ? named->settings : NULL,
                           named != NULL ? named->setting_count : 0,
                           offsetof(struct job, method.settings)));
    if (reader->job->own_strategy.label != NULL) {
        reader->job->method.strategy = &strategy_python;
        reader->job->rules.own_strategy = true;
    }
    return STATUS_OK;
}

enum status check_strategy(struct reader *reader, const struct node *root)
{
    struct rules *rules = &reader->job->rules;
    struct method *method = &reader->job->method;
    const struct strategy *strategy = method->strategy;
    method->sites = rules->sites;
    rules->has_slots = rules->has_slots || strategy->reduce_control != NULL;
    rules->fewest = strategy->fewest != NULL ? strategy->fewest(method->settings) : 0;
    uint32_t asked = rules->per_round > 0 ? rules->per_round : rules->sites;
    const char *key = rules->per_round > 0 ? "per_round" : "sites";
    if (strategy->most > 0 && asked > strategy->most) {
        return REFUSE(reader, key_line(root, "strategy"),
                      "%s takes at most %u updates in a round, but \"%s\" is %u; lower "
                      "\"per_round\"",
                      strategy->name, strategy->most, key, asked);
    }
    double beta = strategy == &strategy_trimmed_mean ? method->settings[0] : 0;
    if (beta > 0 && beta * asked < 1) {
        tree_complain(reader->tree, key_line(root, "strategy"), &reader->job->caution,
                      "with \"beta\" %g, trimmed_mean trims nothing of %u update%s, and is a plain "
                      "mean; raise \"beta\" or \"%s\", or use median",
                      beta, asked, asked == 1 ? "" : "s", key);
    }
    bool coasts = strategy == &strategy_fedavgm || strategy == &strategy_diloco;
    if (coasts && method->codec.kind == CODEC_TOPK) {
        tree_complain(reader->tree, key_line(root, "strategy"), &reader->job->caution,
                      "topk sends most changes late, which can make the momentum of %s diverge; "
                      "watch the loss, or use `compression: int8`",
                      strategy->name);
    }
    if (rules->quorum > 0 && asked >= rules->fewest) {
        asked = rules->quorum;
        key = "quorum";
    }
    if (asked < rules->fewest) {
        return REFUSE(reader, key_line(root, "strategy"),
                      "with these settings %s needs at least %u updates in each round, but "
                      "\"%s\" is %u; raise that, or lower the settings",
                      strategy->name, rules->fewest, key, asked);
    }
    return STATUS_OK;
}
