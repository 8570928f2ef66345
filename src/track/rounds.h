/* The metrics that came with a federation's updates and evaluations, as series; see series.h. */
#ifndef ROUNDEL_TRACK_ROUNDS_H
#define ROUNDEL_TRACK_ROUNDS_H

#include "track/series.h"

enum status rounds_list(const char *dir, bool with_sites, series_visit *visit, void *context,
                        struct error *err);
enum status rounds_points(const char *dir, const struct series_key *key, uint64_t skip,
                          points_visit *visit, void *context, struct error *err);

#endif
