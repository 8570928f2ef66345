/* The keys under `simulation`. */
#include <string.h>

#include "job/schema.h"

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
     CHOICES("", "central", "clients")},
};
const struct section simulation_section = {FIELDS(simulation_fields), .finish = finish_simulation};
