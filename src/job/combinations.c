#include "job/combinations.h"

#include "policy/selector.h"

struct run {
    const struct job *job;
    bool relays;
    bool simulated;
};

struct feature {
    const char *name;
    bool (*is_used)(const struct run *run);
};

static bool uses_relays(const struct run *run)
{
    return run->relays;
}

static bool is_simulated(const struct run *run)
{
    return run->simulated;
}

static bool syncs_by_real_time(const struct run *run)
{
    return run->job->rules.sync.interval_ms > 0 &&
           !trace_is_given(&run->job->simulation.devices.speeds);
}

static bool is_swarm(const struct run *run)
{
    return run->job->mode == MODE_SWARM;
}

static bool needs_each_update(const struct run *run)
{
    return !method_is_sum(&run->job->method);
}

static bool counts_all_examples(const struct run *run)
{
    return run->job->rules.sync.examples > 0;
}

static bool uses_broker(const struct run *run)
{
    return address_is_broker(run->job->address);
}

static bool needs_whole_updates(const struct run *run)
{
    return run->job->method.strategy->weigh != NULL;
}

static bool weighs_sites_equally(const struct run *run)
{
    return run->job->method.strategy->unweighted;
}

static enum chore_kind chore_of(const struct run *run)
{
    const struct site_part *part = run->job->method.strategy->part;
    return part != NULL ? part->chore : CHORE_NONE;
}

static bool assumes_sgd(const struct run *run)
{
    return chore_of(run) == CHORE_DRIFT || chore_of(run) == CHORE_STEPS;
}

static bool trains_with_adam(const struct run *run)
{
    return run->job->network.layer_count > 0 && run->job->train.optimizer != OPTIMIZER_SGD;
}

static bool counts_steps(const struct run *run)
{
    return chore_of(run) == CHORE_STEPS;
}

static bool carries_optimizer(const struct run *run)
{
    return run->job->optimizer_state == OPTIMIZER_STATE_KEEP ||
           run->job->optimizer_state == OPTIMIZER_STATE_AVERAGE;
}

static bool ranks_values(const struct run *run)
{
    const struct strategy *strategy = run->job->method.strategy;
    return strategy == &strategy_median || strategy == &strategy_trimmed_mean;
}

static bool adds_up_changes(const struct run *run)
{
    return run->job->method.strategy == &strategy_feddyn;
}

static bool sends_few_values(const struct run *run)
{
    return run->job->method.codec.kind == CODEC_TOPK;
}

static bool lists_weights(const struct run *run)
{
    return run->job->method.weight_count > 0;
}

static bool is_async(const struct run *run)
{
    return run->job->rules.async.buffer > 0;
}

static bool selects_by_tag(const struct run *run)
{
    return selector_of(&run->job->rules) == &selector_tag;
}

static bool selects_untagged(const struct run *run)
{
    const struct simulation_spec *spec = &run->job->simulation;
    return selects_by_tag(run) && spec->tagged_count == 0 && spec->tagged_share == 0;
}

static bool selects_by_oort(const struct run *run)
{
    return selector_of(&run->job->rules) == &selector_oort;
}

static bool has_own_strategy(const struct run *run)
{
    return run->job->own_strategy.label != NULL;
}

static bool has_own_selector(const struct run *run)
{
    return run->job->own_selector.label != NULL;
}

static bool fixes_weights(const struct run *run)
{
    return run->job->method.fixed_weights;
}

static bool combines_otherwise(const struct run *run)
{
    const struct strategy *strategy = run->job->method.strategy;
    return strategy != &strategy_fedavg && strategy != &strategy_fedprox;
}

static bool averages_gradients(const struct run *run)
{
    return run->job->method.gradients;
}

static bool is_centrally_private(const struct run *run)
{
    return run->job->rules.privacy.clip > 0;
}

static bool is_locally_private(const struct run *run)
{
    return run->job->rules.privacy.local.clip > 0;
}

static bool is_private(const struct run *run)
{
    return is_centrally_private(run) || is_locally_private(run);
}

static bool sets_quorum(const struct run *run)
{
    return run->job->rules.quorum > 0;
}

static bool chooses_sites(const struct run *run)
{
    const struct rules *rules = &run->job->rules;
    return selector_of(rules) != &selector_all ||
           (rules->selector.chosen != NULL && rules->privacy.sampling < 1);
}

static bool goes_by_evaluations(const struct run *run)
{
    const struct rules *rules = &run->job->rules;
    return rules->best.metric[0] != '\0' || rules->sync.adaptive.metric[0] != '\0';
}

static bool sends_beside_weights(const struct run *run)
{
    const struct strategy *strategy = run->job->method.strategy;
    return strategy->reduce_control != NULL ||
           (strategy->part != NULL && strategy->part->claim != NULL);
}

static bool averages_optimizer(const struct run *run)
{
    return run->job->optimizer_state == OPTIMIZER_STATE_AVERAGE;
}

static bool standardizes(const struct run *run)
{
    const struct network_spec *network = &run->job->network;
    return network->layer_count > 0 && network->layers[0].kind == LAYER_STANDARDIZE;
}

static const struct feature central = {"central privacy", is_centrally_private};
static const struct feature local = {"local privacy", is_locally_private};
static const struct feature privacy = {"\"privacy\"", is_private};
static const struct feature quorum = {"\"quorum\"", sets_quorum};
static const struct feature choice = {"\"per_round\" or a \"selector\"", chooses_sites};
static const struct feature steered = {"\"best\" or \"sync.adaptive\"", goes_by_evaluations};
static const struct feature figures = {"scaffold, fednova or qfedavg", sends_beside_weights};
static const struct feature slots = {"\"optimizer_state: average\"", averages_optimizer};
static const struct feature moments = {"the layer standardize", standardizes};
static const struct feature simulation = {"a simulation", is_simulated};
static const struct feature timed = {"\"sync.interval\"", syncs_by_real_time};
static const struct feature async = {"\"async\"", is_async};
static const struct feature by_tag = {"the selector tag", selects_by_tag};
static const struct feature untagged = {"the selector tag", selects_untagged};
static const struct feature oort = {"the selector oort", selects_by_oort};
static const struct feature other_rule = {"a strategy other than fedavg or fedprox",
                                          combines_otherwise};
static const struct feature own_strategy = {"a strategy in Python", has_own_strategy};
static const struct feature own_selector = {"a selector in Python", has_own_selector};
static const struct feature any_weights = {"\"sync.weights\"", fixes_weights};
static const struct feature gradients = {"averaged gradients", averages_gradients};
static const struct feature broker = {"an MQTT broker", uses_broker};
static const struct feature relays = {"relays", uses_relays};
static const struct feature swarm = {"a swarm", is_swarm};
static const struct feature no_sum = {"a strategy that is not a sum", needs_each_update};
static const struct feature shared_count = {"\"sync.examples\"", counts_all_examples};
static const struct feature whole = {"a strategy that weighs whole updates", needs_whole_updates};
static const struct feature unweighted = {"a strategy without weights", weighs_sites_equally};
static const struct feature for_sgd = {"scaffold or fednova", assumes_sgd};
static const struct feature adam = {"\"train.optimizer: adam\"", trains_with_adam};
static const struct feature fednova = {"fednova", counts_steps};
static const struct feature carried = {"a kept or averaged \"optimizer_state\"", carries_optimizer};
static const struct feature ranking = {"median or trimmed_mean", ranks_values};
static const struct feature feddyn = {"feddyn", adds_up_changes};
static const struct feature topk = {"\"compression: topk\"", sends_few_values};
static const struct feature site_weights = {"\"sync.weights\"", lists_weights};

static const struct {
    const struct feature *first;
    const struct feature *second;
    const char *reason; /* And the remedy. */
} refused[] = {
    {&broker, &swarm, "peers dial each other; remove \"address\", or use `mode: coordinator`"},
    {&relays, &swarm, "peers have no coordinator to relay to; use `mode: coordinator`"},
    {&relays, &own_strategy,
     "the class is given every single update, and a relay passes on only their sum; invite every "
     "site directly"},
    {&relays, &no_sum,
     "it needs every single update or their number, and a relay passes on only their sum; use a "
     "strategy such as fedavg, or invite every site directly"},
    {&relays, &shared_count,
     "the count of all sites' examples does not pass through a relay; sync by steps or by time"},
    {&swarm, &whole,
     "each peer sees only a slice of every update; use median or trimmed_mean against bad updates, "
     "or `mode: coordinator`"},
    {&for_sgd, &adam, "the rule is derived for the steps of sgd; use that, or fedprox"},
    {&fednova, &carried,
     "it counts on momentum that starts afresh in each round; use `optimizer_state: reset`"},
    {&site_weights, &unweighted,
     "its rule counts every site the same; remove the weights, or choose another strategy"},
    {&ranking, &topk,
     "a change that few sites send is dropped as an outlier, and is never sent again; use "
     "`compression: int8`, or geomedian"},
    {&feddyn, &topk,
     "it applies every change again in each later round, and diverges if changes come late; use "
     "`compression: int8`, or scaffold"},
    {&relays, &async,
     "a relay sums updates of one model, and a buffer weighs each by its own age; invite every "
     "site directly"},
    {&relays, &by_tag, "a relay asks its sites whatever their tags; invite every site directly"},
    {&relays, &oort,
     "it needs each site's utility and time, which a relay does not pass on; invite every site "
     "directly"},
    {&swarm, &async,
     "peers agree on each round together, and keep no earlier models; use `mode: coordinator`"},
    {&swarm, &by_tag, "peers do not pass on each other's tags; use `mode: coordinator`"},
    {&swarm, &own_strategy,
     "peers get the job from their invites, and nothing received is run; use `mode: coordinator`"},
    {&swarm, &own_selector,
     "peers get the job from their invites, and nothing received is run; use `mode: coordinator`"},
    {&relays, &own_selector,
     "it chooses among single sites, and a relay asks its own; invite every site directly"},
    {&async, &own_selector,
     "it chooses the sites of whole rounds; remove \"selector\" to draw at random"},
    {&any_weights, &own_strategy,
     "the class weighs the updates itself; move the weights to \"strategy.settings\""},
    {&async, &oort, "it scores sites by whole rounds; remove \"selector\" to draw at random"},
    {&async, &own_strategy,
     "the class is given updates of one model, and a buffer holds those of several; remove "
     "\"async\" or \"strategy\""},
    {&async, &other_rule,
     "a buffer has a rule of its own; remove \"strategy\", and set \"async.lr\""},
    {&async, &gradients, "a buffer adds up changes of the weights; average weights instead"},
    {&async, &shared_count, "sites share no round in which to count; sync by steps or by time"},
    {&async, &site_weights, "a buffer weighs updates by their age alone; remove the weights"},
    {&central, &swarm,
     "it needs one trusted place for the secret draw and the noise; use \"privacy.local\", or "
     "`mode: coordinator`"},
    {&relays, &central,
     "each update must be clipped, and a relay passes on only their sum; use \"privacy.local\", or "
     "invite every site directly"},
    {&central, &async,
     "its accounting needs rounds with a random draw, and a buffer takes the fastest; use "
     "\"privacy.local\", or remove \"async\""},
    {&central, &oort,
     "choosing sites by their loss voids the guarantee; draw them with \"privacy.sampling\""},
    {&central, &choice,
     "its accounting needs each site to be drawn on its own; use \"privacy.sampling\" instead"},
    {&central, &quorum,
     "its accounting forbids trying a round again, so each commits with whoever delivered; remove "
     "\"quorum\""},
    {&central, &own_strategy,
     "the class makes the model of single updates, which have no clip and no noise; use "
     "\"privacy.local\", or a built-in strategy"},
    {&central, &no_sum,
     "the noise hides a site only in a sum of clipped changes; use fedavg, fedprox, or a server "
     "optimizer such as fedadam"},
    {&central, &site_weights,
     "the noise hides only sites that all weigh the same; remove the weights"},
    {&central, &steered,
     "evaluations have no noise, and would leak through the model that they choose; remove it"},
    {&local, &oort, "a site's utility would leave it without noise; choose another selector"},
    {&local, &figures,
     "its controls or figures would leave a site without noise; choose another strategy"},
    {&privacy, &shared_count,
     "each site's count would leak through the length of the round; sync by steps or by time"},
    {&privacy, &gradients,
     "only changes of weights are clipped and noised; average weights instead"},
    {&privacy, &slots,
     "an optimizer's state would be shared without noise; use `optimizer_state: keep` or `reset`"},
    {&privacy, &moments,
     "the data's means would be shared without noise; remove the layer, and scale the data by "
     "public figures"},
    {&simulation, &swarm,
     "it plays a coordinator's rounds, which give the same model; add `--set mode=coordinator`"},
    {&simulation, &untagged,
     "clients have no tags unless \"simulation.tagged\" says who carries them; add that"},
    {&simulation, &timed,
     "real time would decide the result unless there are \"simulation.speeds\"; add those"},
};

static enum status check(struct run run, struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(refused); i++) {
        if (refused[i].first->is_used(&run) && refused[i].second->is_used(&run)) {
            return FAIL(err, STATUS_INVALID, "%s cannot work with %s: %s", refused[i].first->name,
                        refused[i].second->name, refused[i].reason);
        }
    }
    return STATUS_OK;
}

enum status job_check_combinations(const struct job *job, bool with_relays, struct error *err)
{
    return check((struct run){.job = job, .relays = with_relays}, err);
}

enum status job_check_simulation(const struct job *job, struct error *err)
{
    return check((struct run){.job = job, .simulated = true}, err);
}
