/* When a site's steps make a round: the part of the site core that follows an order's schedule. */
#ifndef ROUNDEL_CORE_SITE_PACING_H
#define ROUNDEL_CORE_SITE_PACING_H

#include "core/message.h"

struct effort {
    double steps;
    double examples;
    double ms;
};

/* All zero at first. */
struct pacing {
    struct schedule schedule; /* Of the latest training task. */
    int64_t began_ms;
    int64_t told_ms;      /* `schedule.others` is as of then, */
    double told_examples; /* when this site had done so many. */

    /* As of the program's last question. */
    int64_t asked_ms;
    uint64_t steps;
    uint64_t examples;
    uint32_t steps_left; /* The answer. */
    int64_t to_go_ms;    /* Until the examples are reached; 0 if unknown. */

    struct effort recent; /* Fading sums, also over earlier rounds. */
};

void pacing_begin(struct pacing *pacing, const struct schedule *schedule, int64_t now_ms);
void pacing_on_order(struct pacing *pacing, const struct schedule *schedule, int64_t now_ms);

/* Sets `steps_left`: 0 if the round's work is done, else how many steps to take before asking
 * again.
 */
void pacing_on_steps(struct pacing *pacing, uint64_t steps, uint64_t examples, int64_t now_ms);

/* Whether the others need a report before the next heartbeat. A crowd's `pause_ms` holds it back.
 */
bool pacing_has_news(const struct pacing *pacing, int64_t pause_ms, int64_t now_ms);

struct headway pacing_progress(const struct pacing *pacing, bool training, int64_t now_ms);

#endif
