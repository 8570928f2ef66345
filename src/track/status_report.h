/* How a federation stands, and its rounds, for `roundel status` and the dashboard. Any thread of
 * any process but the run's owner. */
#ifndef ROUNDEL_TRACK_STATUS_REPORT_H
#define ROUNDEL_TRACK_STATUS_REPORT_H

#include <stdio.h>

#include "store/history.h"

struct status_report {
    const char *dir;
    char name[NAME_SIZE];
    uint32_t total_rounds;
    struct run_summary summary;
    uint32_t first; /* The rounds that it lists. */
    uint32_t last;
};

/* Lists the committed ones of rounds `first` to `last`, and of those the latest `most`. `dir` is
 * borrowed. Call status_report_clear also after a failure. */
enum status status_report_read(const char *dir, uint32_t first, uint32_t last, uint32_t most,
                               struct status_report *out, struct error *err);
void status_report_clear(struct status_report *report);

/* Index 0 is about updates, and index 1 about evaluations. */
struct round_view {
    uint32_t number;
    int64_t took_ms;
    double simulated_s; /* The clock at its commit; NAN for a real run. */
    char sha256[65];
    json_t *included;
    json_t *excluded[2];
    struct metrics means[2];
};

typedef enum status round_visit(void *context, const struct round_view *round, struct error *err);

/* In order, until `visit` fails. */
enum status status_report_rounds(const struct status_report *report, round_visit *visit,
                                 void *context, struct error *err);

/* The object of `roundel status --json`. It ends early, with STATUS_OK, once `out` has an error. */
enum status status_report_write(const struct status_report *report, FILE *out, struct error *err);

#endif
