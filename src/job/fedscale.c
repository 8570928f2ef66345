/* FedScale's jobs. docs/migrating.md has the rules. */
#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/json_text.h"
#include "base/text.h"
#include "data/client_list.h"
#include "job/draft.h"

struct conversion {
    struct draft *draft;
    json_t *conf; /* Its job_conf as one map, in today's spelling. */
    bool async;
    json_int_t participants;
};

/* Each item becomes a flag in turn, so a later one wins. */
static json_t *flatten(struct draft *draft, json_t *items)
{
    static const char *const spellings[][2] = {
        {"epochs", "rounds"}, {"total_worker", "num_participants"}, {"decay_epoch", "decay_round"}};
    json_t *conf = draft_keep(draft, json_object());
    for (size_t i = 0; i < json_array_size(items); i++) {
        json_t *item = json_array_get(items, i);
        if (!json_is_object(item)) {
            draft_refuse(draft, "item %zu of \"job_conf\" has no key; write \"- key: value\"",
                         i + 1);
        }
        const char *key;
        json_t *value;
        json_object_foreach (item, key, value) {
            draft_put(draft, conf, key, json_incref(value));
        }
    }
    for (size_t i = 0; i < COUNT_OF(spellings); i++) {
        json_t *old = json_object_get(conf, spellings[i][1]) == NULL
                          ? take_value(draft, conf, spellings[i][0])
                          : NULL;
        if (old != NULL) {
            draft_put(draft, conf, spellings[i][1], json_incref(old));
        }
        leave_out(draft, conf, KEYS(spellings[i][0]), "the job also has its newer spelling");
    }
    return conf;
}

/* Does what the shell would do for "~" and variables, and makes the path absolute. False, with the
 * text as it was, if a variable is not set. */
static bool expand(const char *text, char out[PATH_MAX])
{
    char path[PATH_MAX] = "";
    bool whole = true;
    for (const char *at = text; whole && *at != '\0';) {
        char name[128] = "";
        if (at == text && at[0] == '~' && (at[1] == '/' || at[1] == '\0')) {
            text_copy(name, sizeof name, "HOME");
            at++;
        } else if (*at == '$') {
            bool braces = at[1] == '{';
            for (at += 1 + braces; isalnum((unsigned char)*at) || *at == '_'; at++) {
                text_append(name, sizeof name, "%c", *at);
            }
            at += braces && *at == '}';
        } else {
            int length = (int)strcspn(at, "$");
            text_append(path, sizeof path, "%.*s", length, at);
            at += length;
            continue;
        }
        const char *value = getenv(name);
        whole = value != NULL;
        text_append(path, sizeof path, "%s", whole ? value : "");
    }
    char here[PATH_MAX];
    struct error ignored;
    whole = whole && getcwd(here, sizeof here) != NULL &&
            path_join(out, here, path, &ignored) == STATUS_OK && text_is_utf8(out, strlen(out));
    if (!whole) {
        text_copy(out, PATH_MAX, text);
    }
    return whole;
}

/* A job that names a missing file would be refused, so such a key becomes a comment. */
static bool take_file(struct conversion *job, const char *theirs, const char *ours,
                      char out[PATH_MAX])
{
    const char *text = take_text(job->draft, job->conf, theirs, NULL);
    out[0] = '\0';
    if (text == NULL) {
        return false;
    }
    bool expanded = expand(text, out);
    if (expanded && access(out, F_OK) == 0) {
        draft_set(job->draft, ours, json_string(out));
        return true;
    }
    draft_note(job->draft, "left out: %s: %s %s; mend that and import again, or set \"%s\"", theirs,
               out, expanded ? "is not there" : "has a variable that is not set", ours);
    draft_comment(job->draft, "Not found, and so left out: %s: %s", ours, out);
    return false;
}

static void count_clients(struct conversion *job, struct partition_spec *map)
{
    struct draft *draft = job->draft;
    struct client_list list = {0};
    if (draft->status == STATUS_OK) {
        draft->status = client_list_read(map, &list, draft->err);
    }
    if (list.count < job->participants) {
        draft_note(draft, "differs: num_participants is more than the %u clients", list.count);
        job->participants = list.count;
    }
    draft_set(draft, "sites", json_integer(list.count));
    client_list_clear(&list);
}

static void take_clients(struct conversion *job)
{
    struct draft *draft = job->draft;
    char path[PATH_MAX];
    if (!take_file(job, "data_map_file", "data.partition.file", path)) {
        draft_set(draft, "sites", json_integer(job->participants));
        leave_out(draft, job->conf, KEYS("filter_less", "filter_more"),
                  "without a client map there is nothing to filter; with one, they are "
                  "data.partition.min_examples and max_examples");
        if (path[0] != '\0') {
            draft_note(draft,
                       "differs: without the map, \"sites\" is only num_participants; if you "
                       "add the map by hand, remove \"sites\" to get all its clients");
        } else {
            draft_note(draft,
                       "to do: FedScale cuts the data into num_participants equal parts; let "
                       "the script take part rnd.index, or add "
                       "\"data: {path: ..., partition: iid}\" for rnd.indices");
        }
        return;
    }
    double least = ceil(take_number(draft, job->conf, "filter_less", 32));
    double most = take_number(draft, job->conf, "filter_more", INFINITY);
    struct partition_spec map = {.kind = PARTITION_MAP,
                                 .path = path,
                                 .min_examples = (uint32_t)fmax(0, fmin(least, LIMIT_MAP_ROWS)),
                                 .max_examples =
                                     most < LIMIT_MAP_ROWS ? (uint32_t)fmax(most, 1) : 0};
    draft_set(draft, "data.partition.name", json_string("map"));
    draft_set(draft, "data.partition.min_examples", json_integer(map.min_examples));
    if (map.max_examples > 0) {
        draft_set(draft, "data.partition.max_examples", json_integer(map.max_examples));
    }
    count_clients(job, &map);
}

static void take_selector(struct conversion *job)
{
    static const struct renaming oort[] = {
        {"round_threshold", "selector.percentile", NAN},
        {"round_penalty", "selector.penalty", NAN},
        {"pacer_step", "selector.pacer_rounds", NAN},
        {"exploration_factor", "selector.exploration", NAN},
        {"exploration_decay", "selector.exploration_decay", NAN},
        {"exploration_min", "selector.exploration_min", NAN},
        {"cut_off_util", "selector.cut_off", NAN},
        {0},
    };
    struct draft *draft = job->draft;
    const char *mode = take_text(draft, job->conf, "sample_mode", "random");
    if (strcmp(mode, "oort") != 0 || job->async) {
        if (strcmp(mode, "random") != 0) {
            draft_note(draft, "left out: sample_mode %.60s: clients are drawn at random", mode);
        }
        return;
    }
    draft_set(draft, "selector.name", json_string("oort"));
    take_renamed(draft, job->conf, oort);
    double uses = take_number(draft, job->conf, "blacklist_rounds", -1);
    if (uses >= 1) {
        draft_set(draft, "selector.blacklist_rounds",
                  json_integer((json_int_t)fmin(uses, LIMIT_ROUNDS)));
    }
    if (take_number(draft, job->conf, "pacer_delta", 5) != 5) {
        draft_note(draft, "left out: pacer_delta: the pacer moves by 5");
    }
    draft_note(draft, "differs: oort goes by the metric \"utility\" that the script submits, or "
                      "else by \"loss\"");
}

static void take_strategy(struct conversion *job)
{
    static const struct {
        const char *theirs;
        const char *old;
        const char *ours;
        struct renaming settings[5];
        const char *difference;
    } policies[] = {
        {"fed-yogi",
         "yogi",
         "fedyogi",
         {{"yogi_eta", "strategy.lr", 3e-3},
          {"yogi_tau", "strategy.tau", 1e-8},
          {"yogi_beta", "strategy.beta1", 0.9},
          {"yogi_beta2", "strategy.beta2", 0.99}},
         "starts its second moment at 0, not at yogi_tau"},
        {"fed-prox",
         "prox",
         "fedprox",
         {{"proxy_mu", "strategy.mu", 0.1}},
         "pulls towards the global model, as in its paper; FedScale's term has the other sign"},
        {"q-fedavg",
         "qfedavg",
         "qfedavg",
         {{"qfed_q", "strategy.q", 1}},
         "takes the loss before training, as in its paper, and not a moving training loss"},
    };
    struct draft *draft = job->draft;
    const char *policy = take_text(draft, job->conf, "gradient_policy", NULL);
    for (size_t i = 0; policy != NULL && !job->async && i < COUNT_OF(policies); i++) {
        bool old = strcmp(policy, policies[i].old) == 0;
        if (old || strcmp(policy, policies[i].theirs) == 0) {
            draft_set(draft, "strategy.name", json_string(policies[i].ours));
            take_renamed(draft, job->conf, policies[i].settings);
            draft_note(draft, "differs: %s %s", policies[i].ours, policies[i].difference);
            if (old) {
                draft_note(draft,
                           "differs: gradient_policy %s is an old spelling, for which today's "
                           "FedScale only averages",
                           policy);
            }
            return;
        }
    }
    if (policy != NULL) {
        draft_note(draft, "left out: gradient_policy %.60s: %s", policy,
                   job->async ? "FedBuff has a rule of its own" : "FedScale, too, only averages");
    }
}

static void take_pace(struct conversion *job)
{
    struct draft *draft = job->draft;
    if (job->async) {
        json_int_t concurrency = take_count(draft, job->conf, "max_concurrency", 10);
        draft_set(draft, "async.buffer", json_integer(job->participants));
        draft_set(draft, "async.concurrency", json_integer(concurrency));
        take_renamed(draft, job->conf,
                     (const struct renaming[]){{"max_staleness", "async.staleness", 5}, {0}});
        return;
    }
    draft_set(draft, "per_round", json_integer(job->participants));
    draft_set(draft, "quorum", json_integer(1));
    draft_set(draft, "sync.weights", json_object());
    draft_note(draft, "kept: FedScale's mean is unweighted, which \"sync: {weights: {}}\" says; "
                      "remove that to weigh by examples, as fedavg does");
}

/* `input_shape: 32 32 3` reaches FedScale as three numbers. */
static json_t *split_numbers(json_t *value)
{
    json_t *numbers = json_array();
    const char *at = json_string_value(value);
    while (at != NULL && isdigit((unsigned char)*at)) {
        char *end;
        if (json_array_append_new(numbers, json_integer(strtoll(at, &end, 10))) != 0) {
            json_decref(numbers);
            return NULL;
        }
        at = end + strspn(end, " ");
    }
    if (at != NULL && *at == '\0' && json_array_size(numbers) > 1) {
        return numbers;
    }
    json_decref(numbers);
    return json_incref(value);
}

/* All that is left is for the script, which stands in for FedScale's executor. */
static void take_config(struct conversion *job)
{
    static const struct renaming training[] = {
        {"learning_rate", "config.learning_rate", 0.05},
        {"min_learning_rate", "config.min_learning_rate", 5e-5},
        {"decay_factor", "config.decay_factor", 0.98},
        {"decay_round", "config.decay_round", 10},
        {"test_bsz", "config.test_bsz", 128},
        {0},
    };
    static const char *const names[][2] = {
        {"task", "cv"}, {"data_set", "cifar10"}, {"model", "shufflenet_v2_x2_0"}};
    struct draft *draft = job->draft;
    json_int_t steps = take_count(draft, job->conf, "local_steps", 20);
    json_int_t batch = take_count(draft, job->conf, "batch_size", 30);
    draft_set(draft, "simulation.work", json_integer(steps * batch));
    draft_set(draft, "config.local_steps", json_integer(steps));
    draft_set(draft, "config.batch_size", json_integer(batch));
    take_renamed(draft, job->conf, training);
    json_t *config = json_object_get(draft->job, "config");
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        draft_put(draft, config, names[i][0],
                  json_string(take_text(draft, job->conf, names[i][0], names[i][1])));
    }
    char folder[PATH_MAX];
    (void)expand(take_text(draft, job->conf, "data_dir", "~/cifar10/"), folder);
    draft_put(draft, config, "data_dir", json_string(folder));
    draft_note(draft,
               "to do: model and data_set name FedScale's own code; write a script that "
               "trains as rnd.config says, and run `roundel simulate JOB -- python train.py`");
    const char *key;
    json_t *value;
    json_object_foreach (job->conf, key, value) {
        draft_put(draft, config, key, split_numbers(value));
        draft_note(draft, "differs: %.80s only reaches the script, in \"config\"", key);
    }
}

/* Only the executor of FedScale's privacy example acts on these keys. */
static void take_privacy(struct conversion *job, const char *folder, const char *executor)
{
    static const struct renaming local[] = {{"clip_threshold", "privacy.local.clip", 3},
                                            {"noise_factor", "privacy.local.noise", 0.1},
                                            {0}};
    struct draft *draft = job->draft;
    const char *slash = strrchr(executor, '/');
    bool usual = strcmp(slash != NULL ? slash + 1 : executor, "executor.py") == 0;
    if (strstr(folder, "differential_privacy") != NULL ||
        strstr(executor, "differential_privacy") != NULL) {
        take_renamed(draft, job->conf, local);
        leave_out(draft, job->conf, KEYS("target_delta"), "local privacy has no accountant");
    } else if (!usual) {
        draft_note(draft, "to do: what %.200s adds to FedScale's executor belongs in the script",
                   executor);
    }
    leave_out(draft, job->conf, KEYS("clip_threshold", "noise_factor", "target_delta"),
              "only FedScale's privacy example uses that; see the key \"privacy\"");
}

static bool is_async(struct draft *draft, const json_t *document)
{
    const char *entry = json_string_value(json_object_get(document, "aggregator_entry"));
    const char *slash = entry != NULL ? strrchr(entry, '/') : NULL;
    const char *file = slash != NULL ? slash + 1 : entry;
    if (file == NULL || strcmp(file, "aggregator.py") == 0) {
        return false;
    }
    const char *tail = strstr(file, "async_aggregator.py");
    bool async = tail != NULL && strcmp(tail, "async_aggregator.py") == 0;
    if (!async) {
        draft_note(draft, "to do: what %.200s adds to FedScale's aggregator belongs in a strategy",
                   entry);
    }
    return async;
}

void draft_from_fedscale(struct draft *draft, json_t *document)
{
    struct conversion job = {.draft = draft,
                             .conf = flatten(draft, take_list(draft, document, "job_conf")),
                             .async = is_async(draft, document)};
    draft_name(draft, take_text(draft, job.conf, "job_name", "demo_job"));
    json_int_t rounds = take_count(draft, job.conf, "rounds", 50);
    draft_set(draft, "rounds", json_integer(rounds > 1 ? rounds - 1 : 1));
    if (rounds > 1) {
        draft_note(draft,
                   "kept: for rounds %" JSON_INTEGER_FORMAT " FedScale trains one fewer, and so "
                   "does this job",
                   rounds);
    }
    job.participants = take_count(draft, job.conf, "num_participants", 4);
    if (job.async) {
        job.participants = take_count(draft, job.conf, "async_buffer", job.participants);
    }
    take_clients(&job);
    take_pace(&job);
    take_strategy(&job);
    take_selector(&job);
    draft_set(draft, "evaluate_every",
              json_integer(take_count(draft, job.conf, "eval_interval", 5)));
    draft_set(draft, "simulation.evaluate", json_string("central"));
    draft_note(draft, "kept: FedScale tests on the whole test set, so the script's `evaluate` is "
                      "called once for each model; see \"simulation.evaluate\"");
    take_privacy(&job, json_text_of(document, "exp_path"),
                 json_text_or(document, "executor_entry", "executor.py"));
    char path[PATH_MAX];
    (void)take_file(&job, "device_conf_file", "simulation.speeds", path);
    if (path[0] == '\0') {
        draft_note(draft, "differs: without device_conf_file, every client takes 1 s");
    }
    (void)take_file(&job, "device_avail_file", "simulation.availability", path);
    if (!job.async) {
        take_renamed(
            draft, job.conf,
            (const struct renaming[]){{"overcommitment", "simulation.overcommit", 1.3}, {0}});
    }
    leave_out(draft, job.conf, KEYS("log_path", "save_checkpoint"),
              "the run folder keeps the log and the models");
    leave_out(draft, job.conf, KEYS("sample_seed", "clock_factor"), "FedScale ignores that too");
    take_config(&job);
    leave_out(draft, document,
              KEYS("ps_ip", "ps_port", "worker_ips", "exp_path", "executor_entry",
                   "aggregator_entry", "auth", "setup_commands", "use_container", "data_path",
                   "num_aggregators", "num_executors"),
              "nothing is launched for you; use --workers, or mpirun");
    leave_rest(draft, document, "");
}
