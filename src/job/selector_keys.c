/* The `selector` section of a job, whose keys are those of the selector that it names, and `async`.
 */
#include "job/schema.h"
#include "policy/own.h"
#include "policy/selector.h"

enum { SELECTORS_MAX = 16 };

static enum status read_selector_name(struct reader *reader, struct slot *slot)
{
    const char *names[SELECTORS_MAX] = {0};
    size_t count = 0;
    for (; count < SELECTORS_MAX && selector_at(count) != NULL; count++) {
        names[count] = selector_at(count)->name;
    }
    size_t index = 0;
    TRY(slot_choose(reader, slot, names, count, &index));
    reader->job->rules.selector.chosen = selector_at(index);
    return slot_keep(reader, slot, json_string(names[index]));
}

static enum status read_tags(struct reader *reader, struct slot *slot)
{
    const struct node *node = slot->node;
    size_t count = node->kind == NODE_LIST ? node->count : 1;
    if (count == 0 || count > LIMIT_TAGS) {
        return REFUSE_VALUE(reader, slot, "a tag, or a list of 1 to %d", LIMIT_TAGS);
    }
    TRY(slot_keep(reader, slot, json_array()));
    for (size_t i = 0; i < count; i++) {
        const char *tag = node->kind == NODE_LIST ? node->entries[i].value->text : node->text;
        if (!name_is_valid(tag)) {
            return REFUSE(reader, slot->line, "\"%s\" cannot hold \"%.80s\"; a tag " NAME_RULE,
                          reader->key, tag);
        }
        tags_add(slot->to, tag);
        TRY(slot_put(reader, slot, NULL, json_string(tag)));
    }
    return STATUS_OK;
}

static const char *needs_tag_selector(const struct job *job)
{
    return job->rules.selector.chosen == &selector_tag ? NULL : "needs \"name: tag\" beside it";
}

static const struct field selector_fields[] = {
    {.key = "python", .read = read_own_class, IN_JOB(own_selector), .first = true},
    {.key = "name", .read = read_selector_name, .example = "random", .first = true},
    {.key = "tags",
     .read = read_tags,
     IN_JOB(rules.selector.tags),
     .example = "[gpu]",
     .obstacle = needs_tag_selector},
};
const struct section selector_section = {FIELDS(selector_fields), .shorthand = "name"};

enum status read_selector(struct reader *reader, struct slot *slot)
{
    const struct selector *named = selector_find(choice_name(slot->node));
    TRY(read_named_section(reader, slot, named != NULL ? named->settings : NULL,
                           named != NULL ? named->setting_count : 0,
                           offsetof(struct job, rules.selector.settings)));
    if (reader->job->own_selector.label != NULL) {
        reader->job->rules.selector.chosen = &selector_python;
    }
    /* These two only spell out what `per_round` says, which is no change to a run. */
    if (named == &selector_all || named == &selector_random) {
        json_decref(slot->canonical);
        slot->canonical = NULL;
    }
    return STATUS_OK;
}

static const struct field async_fields[] = {
    {.key = "buffer",
     .read = read_count,
     IN_JOB(rules.async.buffer),
     .min = 1,
     .max = LIMIT_SITES,
     .example = "10"},
    {.key = "concurrency",
     .read = read_count,
     IN_JOB(rules.async.concurrency),
     .min = 1,
     .max = LIMIT_SITES,
     .zero = "all",
     .fallback = "all"},
    {.key = "staleness",
     .read = read_count,
     IN_JOB(rules.async.staleness),
     .max = LIMIT_STALENESS,
     .fallback = "20"},
    {.key = "lr",
     .read = read_number,
     IN_JOB(rules.async.rate),
     .max = LIMIT_RATE,
     .above_min = true,
     .fallback = "1"},
};

static enum status finish_async(struct reader *reader, struct slot *slot)
{
    struct job *job = reader->job;
    (void)slot;
    /* A site may work from any of these models, so all of them stay on disk. */
    uint32_t in_use = job->rules.async.staleness + 1;
    job->keep = job->keep > in_use ? job->keep : in_use;
    return STATUS_OK;
}

const struct section async_section = {FIELDS(async_fields), .finish = finish_async};

enum status check_selector(struct reader *reader, const struct node *root)
{
    const struct rules *rules = &reader->job->rules;
    const struct selector *selector = selector_of(rules);
    uint32_t line = key_line(root, "selector");
    bool draws = rules->per_round > 0 || rules->async.buffer > 0;
    if (rules->async.buffer > rules->sites) {
        return REFUSE(reader, key_line(root, "async"),
                      "\"async.buffer\" is %u, but \"sites\" is only %u, and each counts once in a "
                      "buffer; use at most %u",
                      rules->async.buffer, rules->sites, rules->sites);
    }
    if (selector->count == COUNT_REFUSED && draws) {
        return REFUSE(reader, line, "\"selector: %s\" asks every site, but %s; remove one of them",
                      selector->name,
                      rules->per_round > 0 ? "\"per_round\" is a number" : "\"async\" draws them");
    }
    if (selector->count == COUNT_REQUIRED && !draws) {
        return REFUSE(reader, line,
                      "\"selector: %s\" needs to know how many to draw; set \"per_round\" to a "
                      "number",
                      selector->name);
    }
    return STATUS_OK;
}
