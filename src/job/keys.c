/* The top-level keys of a job and its small sections. docs/job.md describes each. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/clock.h"
#include "job/schema.h"
#include "policy/selector.h"

static enum status read_name(struct reader *reader, struct slot *slot)
{
    if (!name_is_valid(slot->node->text)) {
        return REFUSE_VALUE(reader, slot, "a name that " NAME_RULE);
    }
    text_copy(slot->to, NAME_SIZE, slot->node->text);
    return slot_keep(reader, slot, json_string(slot->to));
}

static enum status read_address(struct reader *reader, struct slot *slot)
{
    struct job *job = reader->job;
    const char *text = slot->node->text;
    if (text[0] == '\0') {
        return REFUSE_VALUE(reader, slot, "https://HOST:PORT");
    }
    if (address_parse(text, job->address, &job->endpoint, reader->err) != STATUS_OK) {
        return REFUSE(reader, slot->line, "\"address\": %s", reader->err->message);
    }
    return slot_keep(reader, slot, json_string(job->address));
}

/* No schema says what a script expects, and to Python the text "no" is true. */
static bool find_doubt(struct reader *reader, const struct node *node)
{
    const char *meant = node_doubt(node);
    if (meant != NULL) {
        tree_complain(reader->tree, node->line, &reader->job->caution,
                      "\"%.60s\" in \"config\" reaches the sites as text; write %s, or put it in "
                      "quotes if text is meant",
                      node->text, meant);
    }
    bool found = meant != NULL;
    for (size_t i = 0; !found && i < node->count; i++) {
        found = find_doubt(reader, node->entries[i].value);
    }
    return found;
}

static enum status read_config(struct reader *reader, struct slot *slot)
{
    if (slot->node->kind == NODE_NULL) {
        TRY(slot_keep(reader, slot, json_object()));
    } else if (slot->node->kind == NODE_MAP) {
        TRY(node_to_json(reader->tree, slot->node, &slot->canonical, reader->err));
    } else {
        return REFUSE_VALUE(reader, slot, "a map, such as {lr: 0.05}");
    }
    size_t size = json_dumpb(slot->canonical, NULL, 0, JSON_COMPACT);
    if (size == 0) {
        return FAIL_MEMORY(reader->err);
    }
    if (size > LIMIT_CONFIG_BYTES) {
        return REFUSE(reader, slot->line,
                      "\"config\" is more than %" PRIu64 " KiB as JSON; keep large data in files",
                      LIMIT_CONFIG_BYTES / KIB);
    }
    (void)find_doubt(reader, slot->node);
    reader->job->config = json_incref(slot->canonical);
    return STATUS_OK;
}

enum status read_metric(struct reader *reader, struct slot *slot)
{
    const struct job *job = reader->job;
    const char *text = slot->node->text;
    if (job->network.layer_count > 0) {
        const char *score = job->train.task == TASK_REGRESSION ? "mae" : "accuracy";
        if (strcmp(text, "loss") != 0 && strcmp(text, score) != 0) {
            return REFUSE_VALUE(reader, slot, "loss or %s, which the built-in trainer gives",
                                score);
        }
    }
    if (text[0] == '\0' || strlen(text) > LIMIT_METRIC_NAME_BYTES) {
        return REFUSE_VALUE(reader, slot, "the name of a metric, of at most %d bytes",
                            LIMIT_METRIC_NAME_BYTES);
    }
    text_copy(slot->to, LIMIT_METRIC_NAME_BYTES + 1, text);
    return slot_keep(reader, slot, json_string(text));
}

enum status settle_goal(struct reader *reader, struct slot *slot, const char *metric,
                        bool *out_maximize)
{
    bool falls = strcasestr(metric, "loss") != NULL || strcasestr(metric, "error") != NULL ||
                 strcasestr(metric, "mae") != NULL;
    bool rises = strcasestr(metric, "accuracy") != NULL;
    if (falls == rises && node_find(slot->node, "goal") == NULL) {
        return REFUSE(reader, slot->line,
                      "\"%s\" does not say whether \"%s\" should fall or rise; write "
                      "{metric: %s, goal: min} or goal: max",
                      reader->key, metric, metric);
    }
    TRY(slot_default(reader, slot, "goal", rises ? "max" : "min"));
    *out_maximize = strcmp(json_string_value(json_object_get(slot->canonical, "goal")), "max") == 0;
    return STATUS_OK;
}

static enum status finish_best(struct reader *reader, struct slot *slot)
{
    struct best_rule *best = &reader->job->rules.best;
    return settle_goal(reader, slot, best->metric, &best->maximize);
}

static const struct field best_fields[] = {
    {.key = "metric", .read = read_metric, IN_JOB(rules.best.metric), .example = "loss"},
    {.key = "goal", .read = read_word, CHOICES("min", "max")},
    {.key = "patience",
     .read = read_count,
     IN_JOB(rules.best.patience),
     .max = LIMIT_ROUNDS,
     .fallback = "0"},
};
static const struct section best_section = {FIELDS(best_fields), .shorthand = "metric",
                                            .finish = finish_best};

static const char *needs_evaluation(const struct job *job)
{
    return job->rules.evaluate_every > 0
               ? NULL
               : "needs evaluations, but \"evaluate_every\" is 0; raise that, or remove \"best\"";
}

static const char *needs_no_rounds(const struct job *job)
{
    if (job->rules.per_round > 0) {
        return "has \"concurrency\" in place of \"per_round\"; remove \"per_round\"";
    }
    return job->rules.quorum > 0 ? "has \"buffer\" in place of \"quorum\"; remove \"quorum\""
                                 : NULL;
}

static enum status default_sites(struct reader *reader, struct slot *slot)
{
    struct job *job = reader->job;
    const struct node *paths = key_value(key_value(slot->node, "data"), "path");
    size_t sites =
        job->rules.per_round > job->rules.quorum ? job->rules.per_round : job->rules.quorum;
    sites = job->rules.async.buffer > sites ? job->rules.async.buffer : sites;
    sites = job->rules.async.concurrency > sites ? job->rules.async.concurrency : sites;
    if (paths != NULL && paths->kind == NODE_LIST) {
        sites = paths->count;
    } else if (job->data.partition.from_file) {
        TRY(count_listed_clients(reader, slot->node, &sites));
    } else if (job->mode == MODE_SWARM && job->founder_count > 0) {
        sites = job->founder_count > sites ? job->founder_count : sites;
        job->sites_left_out = node_find(slot->node, "sites") == NULL;
    } else {
        job->sites_left_out = node_find(slot->node, "sites") == NULL;
    }
    char text[24];
    (void)snprintf(text, sizeof text, "%zu", sites > 0 ? sites : 1);
    return slot_default(reader, slot, "sites", text);
}

static void caution_of_slips(struct reader *reader, const struct node *root)
{
    struct job *job = reader->job;
    char give_up[DURATION_TEXT_SIZE];
    if (job->rules.deadline_ms > job->rules.give_up_ms) {
        tree_complain(reader->tree, key_line(root, "deadline"), &job->caution,
                      "the run gives up after %s without a round, before this \"deadline\"; raise "
                      "\"give_up\"",
                      duration_format(job->rules.give_up_ms, give_up));
    } else if (endpoint_is_everywhere(&job->endpoint)) {
        tree_complain(reader->tree, key_line(root, "address"), &job->caution,
                      "\"address\" is what sites dial, and no other machine can dial %s; give the "
                      "coordinator's name",
                      job->endpoint.host);
    }
}

static enum status check_at_most(struct reader *reader, const struct node *root, const char *key,
                                 uint32_t value, const char *bound_key, uint32_t bound)
{
    if (value <= bound) {
        return STATUS_OK;
    }
    return REFUSE(reader, key_line(root, key),
                  "\"%s\" is %" PRIu32 ", but \"%s\" is only %" PRIu32 "; use at most %" PRIu32,
                  key, value, bound_key, bound, bound);
}

static enum status finish_job(struct reader *reader, struct slot *slot)
{
    const struct rules *rules = &reader->job->rules;
    const struct node *root = slot->node;
    TRY(default_sites(reader, slot));
    TRY(check_at_most(reader, root, "per_round", rules->per_round, "sites", rules->sites));
    if (rules->per_round != 0) {
        TRY(check_at_most(reader, root, "quorum", rules->quorum, "per_round", rules->per_round));
    }
    /* A run's own job can have outgrown its `sites`: see job_resume. */
    if (reader->folder != NULL) {
        TRY(check_at_most(reader, root, "quorum", rules->quorum, "sites", rules->sites));
    }
    TRY(check_selector(reader, root));
    TRY(check_swarm(reader, root));
    TRY(check_simulation(reader, root));
    caution_of_slips(reader, root);
    TRY(check_privacy(reader, root));
    reader->job->rules.has_slots =
        reader->job->method.gradients || reader->job->optimizer_state == OPTIMIZER_STATE_AVERAGE;
    TRY(check_strategy(reader, root));
    if (reader->job->network.layer_count > 0) {
        TRY(slot_default(reader, slot, "optimizer_state", "reset"));
        TRY(check_network(reader, root));
        reader->job->train.gives_utility = selector_of(rules)->learn != NULL;
    }
    return check_data(reader, root);
}

static const struct field job_fields[] = {
    {.key = "name", .read = read_name, IN_JOB(name), .example = "my-job"},
    {.key = "rounds",
     .read = read_count,
     IN_JOB(rules.rounds),
     .min = 1,
     .max = LIMIT_ROUNDS,
     .example = "10",
     .may_change = true},
    {.key = "seed", .read = read_seed, IN_JOB(rules.seed), .fallback = "0"},
    {.key = "mode",
     .read = read_choice,
     IN_JOB(mode),
     CHOICES("coordinator", "swarm"),
     .fallback = "coordinator"},
    {.key = "address",
     .read = read_address,
     .fallback = "https://127.0.0.1:7443",
     .may_change = true},
    {.key = "model", .read = read_model, .section = &model_section},
    {.key = "train",
     .read = read_section,
     .section = &train_section,
     .fallback = "",
     .obstacle = needs_layers},
    {.key = "data", .read = read_section, .section = &data_section, .fallback = ""},
    {.key = "sites", .read = read_count, IN_JOB(rules.sites), .min = 1, .max = LIMIT_SITES},
    {.key = "per_round",
     .read = read_count,
     IN_JOB(rules.per_round),
     .min = 1,
     .max = LIMIT_SITES,
     .zero = "all",
     .fallback = "all"},
    {.key = "quorum",
     .read = read_count,
     IN_JOB(rules.quorum),
     .min = 1,
     .max = LIMIT_SITES,
     .may_change = true},
    {.key = "deadline",
     .read = read_duration,
     IN_JOB(rules.deadline_ms),
     .min = 1,
     .zero = "auto",
     .fallback = "auto",
     .may_change = true},
    {.key = "give_up",
     .read = read_duration,
     IN_JOB(rules.give_up_ms),
     .min = 1,
     .fallback = "1h",
     .may_change = true},
    {.key = "linger",
     .read = read_duration,
     IN_JOB(rules.linger_ms),
     .fallback = "30s",
     .may_change = true},
    {.key = "keep",
     .read = read_count,
     IN_JOB(keep),
     .min = 1,
     .max = LIMIT_ROUNDS,
     .fallback = "2",
     .may_change = true},
    {.key = "strategy", .read = read_strategy, .section = &strategy_section, .fallback = ""},
    {.key = "evaluate_every",
     .read = read_count,
     IN_JOB(rules.evaluate_every),
     .max = LIMIT_ROUNDS,
     .fallback = "1"},
    {.key = "best", .read = read_section, .section = &best_section, .obstacle = needs_evaluation},
    {.key = "config", .read = read_config, .fallback = "", .may_change = true},
    {.key = "sync", .read = read_section, .section = &sync_section},
    {.key = "optimizer_state",
     .read = read_choice,
     IN_JOB(optimizer_state),
     CHOICES("", "reset", "keep", "average"),
     .obstacle = needs_weights_averaged},
    {.key = "swarm", .read = read_section, .section = &swarm_section},
    {.key = "selector", .read = read_selector, .section = &selector_section},
    {.key = "compression", .read = read_compression, .section = &compression_section},
    {.key = "async", .read = read_section, .section = &async_section, .obstacle = needs_no_rounds},
    {.key = "privacy", .read = read_section, .section = &privacy_section},
    {.key = "simulation", .read = read_section, .section = &simulation_section},
};
const struct section job_section = {FIELDS(job_fields), .finish = finish_job};
