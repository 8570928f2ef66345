/* The keys under `simulation`. */
#include <stdlib.h>
#include <string.h>

#include "base/site_name.h"
#include "job/schema.h"
#include "policy/selector.h"

static enum status read_trace(struct reader *reader, struct slot *slot)
{
    struct trace_spec *trace = slot->to;
    if (slot->node->text[0] == '\0' || slot->node->kind == NODE_NULL) {
        return REFUSE_VALUE(reader, slot, "the path of a trace, or synthetic");
    }
    trace->synthetic = strcmp(slot->node->text, "synthetic") == 0;
    slot->to = &trace->path;
    return trace->synthetic ? slot_keep(reader, slot, json_string("synthetic"))
                            : read_path(reader, slot);
}

static int compare_clients(const void *a, const void *b)
{
    return (*(const uint32_t *)a > *(const uint32_t *)b) -
           (*(const uint32_t *)a < *(const uint32_t *)b);
}

static enum status read_tagged(struct reader *reader, struct slot *slot)
{
    struct simulation_spec *spec = &reader->job->simulation;
    const struct node *node = slot->node;
    if (node->kind != NODE_LIST) {
        return read_number(reader, slot);
    }
    if (node->count == 0) {
        return REFUSE_VALUE(reader, slot, "a share such as 0.3, or names such as [site-1, site-4]");
    }
    spec->tagged = calloc(node->count, sizeof *spec->tagged);
    if (spec->tagged == NULL) {
        return FAIL_MEMORY(reader->err);
    }
    for (; spec->tagged_count < node->count; spec->tagged_count++) {
        const char *name = node->entries[spec->tagged_count].value->text;
        if (!site_name_parse(name, &spec->tagged[spec->tagged_count])) {
            return REFUSE(
                reader, slot->line,
                "\"%s\" cannot hold \"%.80s\"; clients are named site-1, site-2 and so on",
                reader->key, name);
        }
    }
    qsort(spec->tagged, node->count, sizeof *spec->tagged, compare_clients);
    TRY(slot_keep(reader, slot, json_array()));
    for (size_t i = 0; i < node->count; i++) {
        char name[NAME_SIZE];
        site_name_of(spec->tagged[i], name);
        if (i > 0 && spec->tagged[i] == spec->tagged[i - 1]) {
            return REFUSE(reader, slot->line, "\"%s\" names %s twice; remove one", reader->key,
                          name);
        }
        TRY(slot_put(reader, slot, NULL, json_string(name)));
    }
    return STATUS_OK;
}

static const char *needs_tags(const struct job *job)
{
    return job->rules.selector.chosen == &selector_tag
               ? NULL
               : "says who carries the tags of the selector tag; choose that, or remove this";
}

static const char *needs_choice(const struct job *job)
{
    return selector_compares(selector_of(&job->rules))
               ? NULL
               : "is for oort and selectors in Python, as the others draw among all; remove it";
}

static const char *needs_places(const struct job *job)
{
    return job->rules.per_round > 0
               ? NULL
               : "asks more clients than \"per_round\"; give that a number, or remove this";
}

static const char *needs_script(const struct job *job)
{
    return job->network.layer_count == 0
               ? NULL
               : "is for scripts, as \"train\" says what the built-in trainer does; remove it";
}

static enum status finish_simulation(struct reader *reader, struct slot *slot)
{
    (void)slot;
    reader->job->simulation.given = true;
    return STATUS_OK;
}

static const struct field simulation_fields[] = {
    {.key = "speeds", .read = read_trace, IN_JOB(simulation.devices.speeds)},
    {.key = "availability", .read = read_trace, IN_JOB(simulation.devices.availability)},
    {.key = "overcommit",
     .read = read_number,
     IN_JOB(simulation.overcommit),
     .min = 1,
     .max = LIMIT_OVERCOMMIT,
     .obstacle = needs_places},
    {.key = "work",
     .read = read_count,
     IN_JOB(simulation.work),
     .min = 1,
     .max = LIMIT_STEPS,
     .obstacle = needs_script},
    {.key = "evaluate",
     .read = read_choice,
     IN_JOB(simulation.evaluate),
     CHOICES("", "central", "clients", "both")},
    {.key = "candidates",
     .read = read_count,
     IN_JOB(simulation.candidates),
     .min = 1,
     .max = LIMIT_SITES,
     .obstacle = needs_choice},
    {.key = "tagged",
     .read = read_tagged,
     IN_JOB(simulation.tagged_share),
     .max = 1,
     .above_min = true,
     .obstacle = needs_tags},
};
const struct section simulation_section = {FIELDS(simulation_fields), .finish = finish_simulation};

enum status check_simulation(struct reader *reader, const struct node *root)
{
    const struct simulation_spec *spec = &reader->job->simulation;
    const struct rules *rules = &reader->job->rules;
    char name[NAME_SIZE];
    if (spec->tagged_count > 0 && spec->tagged[spec->tagged_count - 1] >= rules->sites) {
        return REFUSE(reader, key_line(key_value(root, "simulation"), "tagged"),
                      "\"simulation.tagged\" names %s, but \"sites\" is only %u; remove the name",
                      site_name_of(spec->tagged[spec->tagged_count - 1], name), rules->sites);
    }
    return STATUS_OK;
}
