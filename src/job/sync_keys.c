/* The `sync` section of a job. docs/sync.md describes it. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "job/schema.h"

enum { ADAPTIVE_RANGE = 8 }; /* By default the interval stays within this factor of `every`. */

static const char *needs_script(const struct job *job)
{
    return job->network.layer_count == 0
               ? NULL
               : "is for scripts that count steps; with the built-in trainer use \"train.steps\"";
}

static const char *needs_steps_and_evaluation(const struct job *job)
{
    if (job->rules.sync.steps == 0) {
        return "changes a number of steps; give the first as \"sync.every\"";
    }
    return job->rules.evaluate_every > 0 ? NULL
                                         : "needs evaluations, but \"evaluate_every\" is 0; raise "
                                           "that, or remove \"adaptive\"";
}

static enum status default_count(struct reader *reader, struct slot *slot, const char *key,
                                 uint64_t count)
{
    char text[24];
    (void)snprintf(text, sizeof text, "%" PRIu64, count < LIMIT_STEPS ? count : LIMIT_STEPS);
    return slot_default(reader, slot, key, text);
}

static enum status finish_adaptive(struct reader *reader, struct slot *slot)
{
    struct adaptive_rule *rule = &reader->job->rules.sync.adaptive;
    uint64_t steps = reader->job->rules.sync.steps;
    TRY(default_count(reader, slot, "min", (steps + ADAPTIVE_RANGE - 1) / ADAPTIVE_RANGE));
    TRY(default_count(reader, slot, "max", steps * ADAPTIVE_RANGE));
    if (steps < rule->least || steps > rule->most) {
        return REFUSE(reader, slot->line,
                      "\"sync.every\" is %" PRIu64 ", but \"sync.adaptive\" keeps it from %" PRIu32
                      " to %" PRIu32 "; start within those",
                      steps, rule->least, rule->most);
    }
    return settle_goal(reader, slot, rule->metric, &rule->maximize);
}

#define STEPS .read = read_count, .min = 1, .max = LIMIT_STEPS

static const struct field adaptive_fields[] = {
    {.key = "metric", .read = read_metric, IN_JOB(rules.sync.adaptive.metric), .fallback = "loss"},
    {.key = "goal", .read = read_word, CHOICES("min", "max")},
    {.key = "min", STEPS, IN_JOB(rules.sync.adaptive.least)},
    {.key = "max", STEPS, IN_JOB(rules.sync.adaptive.most)},
};
static const struct section adaptive_section = {FIELDS(adaptive_fields), .shorthand = "metric",
                                                .finish = finish_adaptive};

static int compare_weights(const void *a, const void *b)
{
    return strcmp(((const struct site_weight *)a)->name, ((const struct site_weight *)b)->name);
}

static enum status read_weights(struct reader *reader, struct slot *slot)
{
    static const struct field weight = {.read = read_count, .min = 1, .max = LIMIT_SITE_WEIGHT};
    struct method *method = &reader->job->method;
    if (slot->node->kind != NODE_MAP) {
        return REFUSE_VALUE(reader, slot,
                            "names and weights, such as {a: 3}, or {} for equal ones");
    }
    method->fixed_weights = true;
    method->weights = calloc(slot->node->count + 1, sizeof *method->weights);
    if (method->weights == NULL) {
        return FAIL_MEMORY(reader->err);
    }
    TRY(slot_keep(reader, slot, json_object()));
    for (size_t i = 0; i < slot->node->count; i++) {
        const struct node_entry *entry = &slot->node->entries[i];
        if (!name_is_valid(entry->key)) {
            return REFUSE(reader, entry->line, "no site can be called \"%.70s\"; a name " NAME_RULE,
                          entry->key);
        }
        struct site_weight *listed = &method->weights[method->weight_count++];
        text_copy(listed->name, sizeof listed->name, entry->key);
        TRY(slot_read_entry(reader, slot, &weight, entry, &listed->weight));
    }
    qsort(method->weights, method->weight_count, sizeof *method->weights, compare_weights);
    return STATUS_OK;
}

/* The default leaves nothing in the canonical job, which so equals that of a run made without it.
 */
static enum status read_average(struct reader *reader, struct slot *slot)
{
    struct job *job = reader->job;
    size_t index = 0;
    TRY(slot_find_choice(reader, slot, &index));
    if (index == 0) {
        return STATUS_OK;
    }
    if (job->network.layer_count > 0) {
        return REFUSE(
            reader, slot->line,
            "the built-in trainer cannot send gradients; with sgd, \"train.steps: 1\" and "
            "\"optimizer_state: average\" come to the same");
    }
    if (job->method.strategy != &strategy_fedavg) {
        return REFUSE(reader, slot->line,
                      "with \"average: gradients\" the sites' optimizer moves the model, so %s "
                      "cannot; remove \"strategy\", or average weights",
                      job->method.strategy->name);
    }
    job->method.gradients = true;
    return slot_keep(reader, slot, json_string(slot->field->choices[index]));
}

static enum status finish_sync(struct reader *reader, struct slot *slot)
{
    const struct rules *rules = &reader->job->rules;
    const struct sync_rule *sync = &rules->sync;
    if ((sync->steps > 0) + (sync->examples > 0) + (sync->interval_ms > 0) > 1) {
        return REFUSE(reader, slot->line,
                      "\"sync\" can go by only one of \"every\", \"examples\" and \"interval\"; "
                      "remove the others");
    }
    if (slot->node->count == 0) {
        return REFUSE(reader, slot->line,
                      "\"sync\" is empty; write \"sync: {every: 128}\", or remove it");
    }
    bool deadline_first = rules->deadline_ms > 0 && rules->deadline_ms < rules->give_up_ms;
    int64_t limit_ms = deadline_first ? rules->deadline_ms : rules->give_up_ms;
    if (sync->interval_ms >= limit_ms) {
        char limit[DURATION_TEXT_SIZE];
        return REFUSE(reader, key_line(slot->node, "interval"),
                      "no update could come in time, as \"%s\" is %s; raise that, or shorten "
                      "\"sync.interval\"",
                      deadline_first ? "deadline" : "give_up", duration_format(limit_ms, limit));
    }
    return STATUS_OK;
}

static const struct field sync_fields[] = {
    {.key = "every", STEPS, IN_JOB(rules.sync.steps), .obstacle = needs_script},
    {.key = "examples", STEPS, IN_JOB(rules.sync.examples), .obstacle = needs_script},
    {.key = "interval",
     .read = read_duration,
     IN_JOB(rules.sync.interval_ms),
     .min = 1,
     .obstacle = needs_script},
    {.key = "adaptive",
     .read = read_switch,
     .section = &adaptive_section,
     .obstacle = needs_steps_and_evaluation},
    {.key = "weights", .read = read_weights},
    {.key = "average", .read = read_average, CHOICES("weights", "gradients")},
};
const struct section sync_section = {FIELDS(sync_fields), .finish = finish_sync};

const char *needs_weights_averaged(const struct job *job)
{
    return job->method.gradients ? "is for sites that take their own steps, but with \"average: "
                                   "gradients\" the run keeps the one optimizer; remove it"
                                 : NULL;
}
