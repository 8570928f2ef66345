#include "core/bulletin.h"

#include "core/counted.h"

const struct plan *plan_create(const struct plan *draft)
{
    struct plan *plan = counted_create(draft, sizeof *draft);
    if (plan == NULL) {
        return NULL;
    }
    plan->contributors = counted_add(plan, draft->contributors,
                                     draft->contributor_count * sizeof *draft->contributors);
    plan->reducers =
        counted_add(plan, draft->reducers, draft->reducer_count * sizeof *draft->reducers);
    return counted_seal(plan);
}

const struct outlook *outlook_create(const struct outlook *draft)
{
    struct outlook *outlook = counted_create(draft, sizeof *draft);
    if (outlook == NULL) {
        return NULL;
    }
    const char **names = (const char **)counted_add(outlook, (const void *)draft->waiting_for,
                                                    draft->waiting_count * sizeof *names);
    for (size_t i = 0; names != NULL && i < draft->waiting_count; i++) {
        names[i] = counted_add_text(outlook, names[i]);
    }
    outlook->waiting_for = names;
    outlook->why = counted_add_text(outlook, draft->why);
    return counted_seal(outlook);
}

const struct report *report_create(const struct report *draft)
{
    struct report *report = counted_create(draft, sizeof *draft);
    if (report == NULL) {
        return NULL;
    }
    report->result.metrics = counted_add_metrics(report, &draft->result.metrics);
    report->result.reason = counted_add_text(report, draft->result.reason);
    report->evaluation.metrics = counted_add_metrics(report, &draft->evaluation.metrics);
    report->evaluation.failure = counted_add_text(report, draft->evaluation.failure);
    report->reason = counted_add_text(report, draft->reason);
    report->trace = counted_add_text(report, draft->trace);
    return counted_seal(report);
}

const struct order *order_create(const struct order *draft)
{
    struct order *order = counted_create(draft, sizeof *draft);
    if (order == NULL) {
        return NULL;
    }
    order->rejection = counted_add_text(order, draft->rejection);
    order->why = counted_add_text(order, draft->why);
    return counted_seal(order);
}

const struct plan *plan_retain(const struct plan *plan)
{
    return counted_retain(plan);
}

void plan_release(const struct plan *plan)
{
    counted_release(plan);
}

struct bulletin bulletin_retain(const struct bulletin *bulletin)
{
    counted_retain(bulletin->decided);
    counted_retain(bulletin->outlook);
    counted_retain(bulletin->value);
    counted_retain(bulletin->plan);
    counted_retain(bulletin->report);
    counted_retain(bulletin->order);
    return *bulletin;
}

void bulletin_release(struct bulletin *bulletin)
{
    counted_release(bulletin->decided);
    counted_release(bulletin->outlook);
    counted_release(bulletin->value);
    counted_release(bulletin->plan);
    counted_release(bulletin->report);
    counted_release(bulletin->order);
    *bulletin = (struct bulletin){0};
}
