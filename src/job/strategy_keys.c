/* The `strategy` section of a job, whose keys are those of the strategy that it names. */
#include <assert.h>
#include <string.h>

#include "job/schema.h"

enum { STRATEGIES_MAX = 64, FIXED_FIELDS = 2 };

static enum status read_strategy_name(struct reader *reader, struct slot *slot)
{
    static const char *const planned[] = {
        "fedgft",
    };
    const char *text = slot->node->text;
    const char *names[STRATEGIES_MAX] = {0};
    size_t count = 0;
    for (; count < STRATEGIES_MAX && strategy_at(count) != NULL; count++) {
        names[count] = strategy_at(count)->name;
    }
    for (size_t i = 0; strategy_find(text) == NULL && i < COUNT_OF(planned); i++) {
        if (strcmp(text, planned[i]) == 0) {
            return REFUSE(reader, slot->line,
                          "this version cannot use the strategy \"%s\"; use fedavg", text);
        }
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

static const struct field strategy_fields[FIXED_FIELDS] = {
    {.key = "python",
     .read = read_unavailable,
     .first = true,
     .unavailable = "run a strategy written in Python; use fedavg"},
    {.key = "name", .read = read_strategy_name, .fallback = "fedavg", .first = true},
};
const struct section strategy_section = {FIELDS(strategy_fields), .shorthand = "name"};

static enum status read_whole_setting(struct reader *reader, struct slot *slot)
{
    uint32_t count = 0;
    struct slot counted = *slot;
    counted.to = &count;
    enum status status = read_count(reader, &counted);
    slot->canonical = counted.canonical;
    *(double *)slot->to = count;
    return status;
}

struct field field_of_setting(const struct setting *setting, size_t offset)
{
    return (struct field){.key = setting->key,
                          .read = setting->whole ? read_whole_setting : read_number,
                          .offset = offset,
                          .fallback = setting->fallback,
                          .min = setting->min,
                          .max = setting->max,
                          .above_min = setting->above_min,
                          .below_max = setting->below_max};
}

enum status read_strategy(struct reader *reader, struct slot *slot)
{
    const struct node *name = key_value(slot->node, "name");
    const struct strategy *strategy = strategy_find(name != NULL ? name->text : slot->node->text);
    struct field fields[FIXED_FIELDS + STRATEGY_SETTINGS_MAX];
    struct section section = strategy_section;
    section.fields = memcpy(fields, strategy_fields, sizeof strategy_fields);
    for (size_t i = 0; strategy != NULL && i < strategy->setting_count; i++) {
        assert(i < STRATEGY_SETTINGS_MAX);
        fields[section.count++] = field_of_setting(
            &strategy->settings[i], offsetof(struct job, method.settings) + i * sizeof(double));
    }
    struct slot whole = *slot;
    whole.field = &(struct field){.section = &section};
    enum status status = read_section(reader, &whole);
    slot->canonical = whole.canonical;
    return status;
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
