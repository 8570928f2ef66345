/* The `privacy` section of a job. docs/privacy.md describes it. */
#include "job/schema.h"
#include "policy/accountant.h"
#include "policy/privacy.h"

#define CLIP .read = read_number, .min = 1 / LIMIT_CLIP, .max = LIMIT_CLIP
#define POSITIVE .read = read_number, .above_min = true

static const struct field local_fields[] = {
    {.key = "clip", CLIP, IN_JOB(rules.privacy.local.clip), .example = "1.0"},
    {.key = "noise",
     .read = read_number,
     IN_JOB(rules.privacy.local.noise),
     .max = LIMIT_NOISE,
     .example = "1.1"},
};
static const struct section local_section = {FIELDS(local_fields)};

static const struct field adaptive_fields[] = {
    {.key = "quantile",
     POSITIVE,
     IN_JOB(rules.privacy.adaptive.quantile),
     .max = 1,
     .below_max = true,
     .fallback = "0.5"},
    {.key = "lr",
     POSITIVE,
     IN_JOB(rules.privacy.adaptive.rate),
     .max = LIMIT_RATE,
     .fallback = "0.2"},
    {.key = "deviation", POSITIVE, IN_JOB(rules.privacy.adaptive.deviation), .max = LIMIT_NOISE},
};
static const struct section adaptive_section = {FIELDS(adaptive_fields)};

static const char *needs_clip(const struct job *job)
{
    const struct privacy_rule *rule = &job->rules.privacy;
    return rule->clip > 0 || rule->adaptive.rate > 0
               ? NULL
               : "is for central privacy, which needs \"clip\" beside it, as in \"clip: 1.0\"";
}

static enum status finish_privacy(struct reader *reader, struct slot *slot)
{
    const struct privacy_rule *rule = &reader->job->rules.privacy;
    if (rule->adaptive.rate > 0) {
        TRY(slot_default(reader, slot, "clip", "0.1"));
    }
    if (rule->clip == 0 && rule->local.clip == 0) {
        return REFUSE(
            reader, slot->line,
            "\"privacy\" asks for nothing; write {clip: 1.0, noise: 1.1} for noise at "
            "the coordinator, or {local: {clip: 1.0, noise: 1.1}} for noise at the sites");
    }
    return STATUS_OK;
}

static const struct field privacy_fields[] = {
    {.key = "clip", CLIP, IN_JOB(rules.privacy.clip)},
    {.key = "adaptive", .read = read_switch, .section = &adaptive_section},
    {.key = "noise",
     .read = read_number,
     IN_JOB(rules.privacy.noise),
     .max = LIMIT_NOISE,
     .example = "1.1",
     .obstacle = needs_clip},
    {.key = "sampling",
     .read = read_number,
     IN_JOB(rules.privacy.sampling),
     .min = 1.0 / LIMIT_SITES,
     .max = 1,
     .fallback = "1",
     .obstacle = needs_clip},
    {.key = "delta",
     POSITIVE,
     IN_JOB(rules.privacy.delta),
     .max = 1,
     .below_max = true,
     .fallback = "1e-5",
     .obstacle = needs_clip},
    {.key = "budget",
     POSITIVE,
     IN_JOB(rules.privacy.budget),
     .max = LIMIT_BUDGET,
     .obstacle = needs_clip},
    {.key = "local", .read = read_section, .section = &local_section},
};
const struct section privacy_section = {FIELDS(privacy_fields), .finish = finish_privacy};

static enum status check_budget(struct reader *reader, const struct node *section)
{
    const struct privacy_rule *rule = &reader->job->rules.privacy;
    struct accountant accountant;
    accountant_init(&accountant, rule->sampling, rule->noise, rule->delta);
    double first = accountant_epsilon(&accountant, 1);
    if (first > rule->budget) {
        return REFUSE(reader, key_line(section, "budget"),
                      "\"privacy.budget\" is %g, but the first round alone takes epsilon to %.4g; "
                      "raise it or \"noise\", or lower \"sampling\"",
                      rule->budget, first);
    }
    return STATUS_OK;
}

enum status check_privacy(struct reader *reader, const struct node *root)
{
    const struct rules *rules = &reader->job->rules;
    const struct privacy_rule *rule = &rules->privacy;
    const struct node *section = key_value(root, "privacy");
    double deviation = privacy_count_deviation(rule, rules->sites);
    if (rule->adaptive.rate > 0 && rule->noise >= 2 * deviation) {
        return REFUSE(reader, key_line(section, "adaptive"),
                      "with %g sites in a round, the count that adapts the clip gets noise of "
                      "deviation %g, which must be above half of \"privacy.noise\"; draw more "
                      "sites, or set \"adaptive: {deviation: %g}\"",
                      privacy_expected_count(rule, rules->sites), deviation, rule->noise);
    }
    if ((rule->clip > 0 && rule->noise == 0) || (rule->local.clip > 0 && rule->local.noise == 0)) {
        tree_complain(reader->tree, key_line(root, "privacy"), &reader->job->caution,
                      "with \"noise: 0\" updates are only clipped, which gives no privacy");
    } else if (rule->clip > 0 && rule->delta * rules->sites >= 1) {
        tree_complain(reader->tree, key_line(root, "privacy"), &reader->job->caution,
                      "a \"delta\" of %g would allow giving away the data of one of %u sites "
                      "outright; keep it well below 1 / \"sites\"",
                      rule->delta, rules->sites);
    }
    return rule->budget > 0 ? check_budget(reader, section) : STATUS_OK;
}
