#include "core/site_pacing.h"

#include <math.h>

enum {
    ASK_EVERY_MS = 50, /* The program hears this soon that its round has moved on. */
    MEMORY_MS = 250,   /* Of the rate, so that a slow first step is soon forgotten. */
    FASTEST_REPORT_MS = 20,
};

static double examples_per_ms(const struct pacing *pacing)
{
    return pacing->recent.ms > 0 ? pacing->recent.examples / pacing->recent.ms : 0;
}

static double per_step(const struct pacing *pacing, double amount)
{
    return pacing->recent.steps > 0 ? amount / pacing->recent.steps : 0;
}

struct headway pacing_progress(const struct pacing *pacing, bool training, int64_t now_ms)
{
    double rate = examples_per_ms(pacing);
    struct headway progress = {.per_s = fmin(1000 * rate, (double)LIMIT_EXAMPLES)};
    if (training) {
        /* The steps under way will count, but a program that is late to ask may be stuck. */
        double guessed = rate * (double)(now_ms - pacing->asked_ms);
        double allowed = pacing->steps_left * per_step(pacing, pacing->recent.examples);
        progress.examples =
            fmin((double)pacing->examples + fmin(guessed, allowed), (double)LIMIT_EXAMPLES);
        progress.per_s = guessed > 2 * allowed + rate * MEMORY_MS ? 0 : progress.per_s;
    }
    return progress;
}

void pacing_begin(struct pacing *pacing, const struct schedule *schedule, int64_t now_ms)
{
    *pacing = (struct pacing){.schedule = *schedule,
                              .began_ms = now_ms,
                              .told_ms = now_ms,
                              .asked_ms = now_ms,
                              .steps_left = 1,
                              .recent = pacing->recent};
}

void pacing_on_order(struct pacing *pacing, const struct schedule *schedule, int64_t now_ms)
{
    pacing->schedule.others = schedule->others;
    pacing->told_ms = now_ms;
    pacing->told_examples = pacing_progress(pacing, true, now_ms).examples;
}

static void measure(struct pacing *pacing, uint64_t steps, uint64_t examples, int64_t now_ms)
{
    struct effort *recent = &pacing->recent;
    double took_ms = (double)(now_ms - pacing->asked_ms);
    double fade = MEMORY_MS / (MEMORY_MS + 4 * took_ms);
    recent->steps = fade * recent->steps + fmax((double)steps - (double)pacing->steps, 0);
    recent->examples =
        fade * recent->examples + fmax((double)examples - (double)pacing->examples, 0);
    recent->ms = fade * recent->ms + took_ms;
    pacing->asked_ms = now_ms;
    pacing->steps = steps;
    pacing->examples = examples;
}

/* How many of its own steps it will take until all sites together have the examples. */
static double steps_to_examples(const struct pacing *pacing, double step_ms)
{
    const struct forecast *others = &pacing->schedule.others;
    double own = (double)pacing->examples;
    double total = own + others->examples +
                   others->per_s * (double)(pacing->asked_ms - pacing->told_ms) / 1000 +
                   others->unmeasured * fmax(own - pacing->told_examples, 0);
    double gain = per_step(pacing, pacing->recent.examples) * (1 + others->unmeasured) +
                  others->per_s * step_ms / 1000;
    double missing = pacing->schedule.examples - total;
    return missing > 0 && gain > 0 ? missing / gain : missing;
}

void pacing_on_steps(struct pacing *pacing, uint64_t steps, uint64_t examples, int64_t now_ms)
{
    const struct schedule *schedule = &pacing->schedule;
    measure(pacing, steps, examples, now_ms);
    double step_ms = per_step(pacing, pacing->recent.ms);
    /* An estimate is trusted for half of the way, and then made again. */
    double trusted = INFINITY;
    if (schedule->steps > 0) {
        trusted = (double)schedule->steps - (double)steps;
    } else if (schedule->examples > 0) {
        trusted = steps_to_examples(pacing, step_ms) / 2;
        pacing->to_go_ms = (int64_t)fmin(fmax(2 * trusted * step_ms, 0), LIMIT_DURATION_MS);
    } else if (schedule->interval_ms > 0) {
        double left_ms = (double)(pacing->began_ms + schedule->interval_ms - now_ms);
        trusted = step_ms > 0 ? left_ms / step_ms / 2 : left_ms;
    }
    double most =
        fmin(fmin((double)steps, LIMIT_STEPS), step_ms > 0 ? ASK_EVERY_MS / step_ms : INFINITY);
    pacing->steps_left = trusted <= 0 && steps > 0 ? 0 : (uint32_t)fmax(fmin(trusted, most), 1);
}

/* Reports come thick at first, while the rates are young, and again as the end draws near. */
bool pacing_has_news(const struct pacing *pacing, int64_t pause_ms, int64_t now_ms)
{
    int64_t age_ms = now_ms - pacing->told_ms;
    return pacing->schedule.examples > 0 && pacing->steps_left > 0 &&
           age_ms >= FASTEST_REPORT_MS + pause_ms &&
           (age_ms >= pacing->to_go_ms || age_ms >= pacing->told_ms - pacing->began_ms);
}
