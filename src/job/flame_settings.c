/* Flame's hyperparameters, optimizers, selectors, privacy and data samplers. */
#include <math.h>
#include <string.h>

#include "base/text.h"
#include "job/flame.h"

/* As Flame writes it: {"sort": NAME, "kwargs": {...}}. */
struct choice {
    const char *key;
    const char *sort;
    json_t *kwargs;
};

static struct choice take_choice(struct draft *draft, json_t *settings, const char *key)
{
    char prefix[32] = "";
    json_t *map = take_map(draft, settings, key);
    struct choice choice = {.key = key, .sort = take_text(draft, map, "sort", "")};
    choice.kwargs = take_map(draft, map, "kwargs");
    choice.sort = choice.sort[0] != '\0' ? choice.sort : "default";
    text_append(prefix, sizeof prefix, "%s.", key);
    leave_rest(draft, map, prefix);
    return choice;
}

static bool is(const struct choice *choice, const char *sort)
{
    return strcmp(choice->sort, sort) == 0;
}

static void refuse_sort(struct draft *draft, const struct choice *choice, const char *known)
{
    draft_refuse(draft, "Roundel does not know the %s \"%.60s\"; it imports %s", choice->key,
                 choice->sort, known);
}

static void leave_kwargs(struct draft *draft, const struct choice *choice)
{
    char prefix[32] = "";
    text_append(prefix, sizeof prefix, "%s.kwargs.", choice->key);
    leave_rest(draft, choice->kwargs, prefix);
}

static void use_example(struct draft *draft, const char *example, const char *class)
{
    draft_set(draft, "strategy.python", json_sprintf("algo.py:%s", class));
    draft_note(draft,
               "to do: copy Roundel's examples/%s/algo.py beside the job, and give the script the "
               "site's part from the train.py there",
               example);
}

static void take_fedgft(struct draft *draft, json_t *kwargs)
{
    static const char *const keys[][2] = {
        {"fair", "config.fairness"}, {"gamma", "config.gamma"}, {"reg", "config.reg"}};
    use_example(draft, "fedgft", "FedGFT");
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        json_t *value = take_value(draft, kwargs, keys[i][0]);
        if (value != NULL) {
            draft_set(draft, keys[i][1], json_incref(value));
        }
        if (json_is_string(value) && strcmp(json_string_value(value), "CAL") == 0) {
            draft_note(draft, "differs: the example has no fairness CAL, under which Flame applies "
                              "no penalty; set gamma to 0 for that");
        }
    }
}

#define ADAPTIVE                                                                                   \
    {"eta", "strategy.lr", 0.01}, {"tau", "strategy.tau", 0.001}, {"beta_1", "strategy.beta1", 0.9}
#define FIRST_STEP "takes its step in round 1 too, which Flame averages plainly"
#define AT_SITE "; give the optimizer to roundel.join, and drop the regularizer from the loss"

static void take_optimizer(struct draft *draft, const struct choice *optimizer)
{
    static const struct {
        const char *sort;
        struct renaming settings[5];
        const char *difference;
    } strategies[] = {
        {"fedadam", {ADAPTIVE, {"beta_2", "strategy.beta2", 0.99}}, FIRST_STEP},
        {"fedyogi", {ADAPTIVE, {"beta_2", "strategy.beta2", 0.99}}, FIRST_STEP},
        {"fedadagrad", {ADAPTIVE}, FIRST_STEP},
        {"fedprox", {{"mu", "strategy.mu", NAN}}, "acts on the gradients" AT_SITE},
        {"feddyn",
         {{"alpha", "strategy.alpha", NAN}},
         "has one alpha for all sites, and evaluates the model that it sends out" AT_SITE},
        {"scaffold", {{0}}, "corrects each step of SGD" AT_SITE},
    };
    for (size_t i = 0; i < COUNT_OF(strategies); i++) {
        if (is(optimizer, strategies[i].sort)) {
            draft_set(draft, "strategy.name", json_string(optimizer->sort));
            take_renamed(draft, optimizer->kwargs, strategies[i].settings);
            draft_note(draft, "differs: %s %s", optimizer->sort, strategies[i].difference);
            return;
        }
    }
    if (is(optimizer, "fedgft")) {
        take_fedgft(draft, optimizer->kwargs);
    } else if (!is(optimizer, "default") && !is(optimizer, "fedavg") && !is(optimizer, "fedbuff")) {
        refuse_sort(draft, optimizer,
                    "fedavg, fedadam, fedyogi, fedadagrad, fedprox, feddyn, scaffold, fedgft and "
                    "fedbuff");
    }
}

/* A count of sites, which cannot be more than there are. */
static json_int_t take_sites(struct draft *draft, json_t *map, const char *key, json_int_t fallback)
{
    json_int_t count = take_count(draft, map, key, fallback);
    json_int_t sites = json_integer_value(json_object_get(draft->job, "sites"));
    if (count == 0) {
        draft_refuse(draft, "the selector lacks \"%s\" in its \"kwargs\"; add it", key);
    } else if (sites > 0 && count > sites) {
        draft_note(draft, "differs: %s is lowered to \"sites\", which is %" JSON_INTEGER_FORMAT,
                   key, sites);
        return sites;
    }
    return count;
}

static void take_async(struct draft *draft, const struct choice *selector, json_t *hyperparameters)
{
    draft_set(draft, "async.buffer",
              json_integer(take_sites(draft, hyperparameters, "aggGoal", 1)));
    json_int_t concurrency = take_count(draft, hyperparameters, "concurrency", 0);
    concurrency =
        take_count(draft, selector->kwargs, is(selector, "random") ? "k" : "c", concurrency);
    if (concurrency > 0) {
        draft_set(draft, "async.concurrency", json_integer(concurrency));
    }
    draft_note(draft, "differs: an update that is more than \"async.staleness\" rounds old is "
                      "dropped, and a site counts once in a buffer");
}

static void take_selector(struct draft *draft, const struct choice *selector, bool async)
{
    if (is(selector, "oort")) {
        draft_set(draft, "per_round",
                  json_integer(take_sites(draft, selector->kwargs, "aggr_num", 0)));
        draft_set(draft, "selector.name", json_string("oort"));
        draft_set(draft, "selector.exploration_min", json_real(0.2));
        draft_set(draft, "selector.cut_off", json_real(0.95));
        draft_note(draft,
                   "differs: oort asks aggr_num sites, not 1.3 times as many, and scores and "
                   "paces by FedScale's rules; submit the metric \"utility\"");
    } else if (is(selector, "random") && !async) {
        draft_set(draft, "per_round", json_integer(take_sites(draft, selector->kwargs, "k", 0)));
    } else if (is(selector, "fedbuff") && !async) {
        draft_refuse(draft, "the selector fedbuff works only with the optimizer fedbuff; use both");
    } else if (!is(selector, "default") && !is(selector, "random") && !is(selector, "fedbuff")) {
        refuse_sort(draft, selector, "default, random, oort and fedbuff");
    }
}

/* Flame's noise is a deviation, and ours a multiple of the clip. */
static void take_privacy(struct draft *draft, const struct choice *privacy)
{
    if (is(privacy, "dp")) {
        double clip = take_number(draft, privacy->kwargs, "clip_threshold", 0);
        double noise = take_number(draft, privacy->kwargs, "noise_factor", -1);
        if (clip <= 0 || noise < 0 || !isfinite(noise / clip)) {
            draft_refuse(draft, "the privacy dp needs a \"clip_threshold\" above 0 and a "
                                "\"noise_factor\" from 0 up in its \"kwargs\"; add them");
            return;
        }
        draft_set(draft, "privacy.local.clip", json_real(clip));
        draft_set(draft, "privacy.local.noise", json_real(noise / clip));
        draft_note(draft,
                   "kept: noise is noise_factor / clip_threshold, which is the same deviation");
    } else if (!is(privacy, "default")) {
        refuse_sort(draft, privacy, "default and dp");
    }
}

static void take_sampler(struct draft *draft, const struct choice *sampler)
{
    static const struct renaming balancer[] = {{"w", "strategy.settings.window", NAN},
                                               {"lss", "strategy.settings.threshold_step", NAN},
                                               {"dss", "strategy.settings.deadline_step", NAN},
                                               {"p", "config.share_above", 1},
                                               {0}};
    if (is(sampler, "default")) {
        return;
    }
    if (!is(sampler, "fedbalancer")) {
        refuse_sort(draft, sampler, "default and fedbalancer");
    } else if (json_object_get(draft->job, "strategy") != NULL) {
        draft_refuse(draft, "FedBalancer is a strategy here, so it cannot stand beside another "
                            "optimizer than fedavg; import it with that, and edit its class");
    }
    use_example(draft, "fedbalancer", "FedBalancer");
    take_renamed(draft, sampler->kwargs, balancer);
}

/* The script gets them under Flame's names. */
static void take_config(struct draft *draft, json_t *hyperparameters)
{
    static const struct renaming numbers[] = {{"epochs", "config.epochs", 1},
                                              {"batchSize", "config.batchSize", 16},
                                              {"learningRate", "config.learningRate", NAN},
                                              {"weightDecay", "config.weightDecay", NAN},
                                              {0}};
    take_renamed(draft, hyperparameters, numbers);
    const char *key;
    json_t *value;
    json_object_foreach (hyperparameters, key, value) {
        draft_put(draft, json_object_get(draft->job, "config"), key, json_incref(value));
    }
}

static void leave_surroundings(struct draft *draft, json_t *settings)
{
    const char *model = take_text(draft, take_map(draft, settings, "baseModel"), "name", "");
    if (model[0] != '\0') {
        draft_note(draft,
                   "left out: baseModel %.80s: save it as safetensors, and name that in "
                   "\"model\"",
                   model);
    }
    const char *registry = take_text(draft, take_map(draft, settings, "registry"), "sort", "dummy");
    if (strcmp(registry, "dummy") != 0) {
        draft_note(draft, "left out: registry %.40s: the run folder keeps models and metrics",
                   registry);
    }
    leave_out(draft, settings, KEYS("dependencies"), "install them beside the script");
}

void flame_take_settings(struct draft *draft, json_t *settings)
{
    json_t *hyperparameters = take_map(draft, settings, "hyperparameters");
    struct choice optimizer = take_choice(draft, settings, "optimizer");
    struct choice selector = take_choice(draft, settings, "selector");
    struct choice privacy = take_choice(draft, settings, "privacy");
    struct choice sampler = take_choice(draft, settings, "datasampler");
    bool async = is(&optimizer, "fedbuff");
    draft_set(draft, "rounds", json_integer(take_count(draft, hyperparameters, "rounds", 1)));
    if (async) {
        take_async(draft, &selector, hyperparameters);
    }
    leave_out(draft, hyperparameters, KEYS("aggGoal", "concurrency"), "that is for fedbuff");
    take_selector(draft, &selector, async);
    take_optimizer(draft, &optimizer);
    take_privacy(draft, &privacy);
    take_sampler(draft, &sampler);
    take_config(draft, hyperparameters);
    leave_kwargs(draft, &optimizer);
    leave_kwargs(draft, &selector);
    leave_kwargs(draft, &privacy);
    leave_kwargs(draft, &sampler);
    leave_surroundings(draft, settings);
}
