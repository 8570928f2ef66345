/* A site's part in averaging gradients: the table of policy/descent.h, and which parameters have a
 * gradient. One thread at a time. */
#ifndef ROUNDEL_NODE_SITE_DESCENT_H
#define ROUNDEL_NODE_SITE_DESCENT_H

#include "base/log.h"
#include "base/metrics.h"
#include "policy/descent.h"

/* What one row's tensor sends in the place of its values. */
struct gradient {
    bool given;
    const void *data; /* NULL leaves it to the copy hook. */
    double settings[STRATEGY_SETTINGS_MAX];
};

/* All zero for a site that sends weights. */
struct site_descent {
    const struct strategy *optimizer;
    size_t count; /* Of the tensors of layout_weights, which both arrays follow. */
    struct descent_row *table;
    struct gradient *gradients;
    uint32_t sent_round; /* `gradients` holds that round's settings; 0 for none. */
    bool warned;
};

/* Refuses an unknown name, listing the known ones. */
enum status site_descent_choose(struct site_descent *descent, const char *name, struct error *err);

enum status site_descent_open(struct site_descent *descent, size_t count, struct error *err);
void site_descent_close(struct site_descent *descent);

/* For a training task whose table has just been loaded. Warns once if the step that made this model
 * took other settings than this site gave for it. */
void site_descent_begin(struct site_descent *descent, uint32_t round,
                        const struct manifest *weights, const struct logger *logger);

/* Refuses, by name, a setting that the optimizer lacks or a value that it cannot take. */
enum status site_descent_give(struct site_descent *descent, size_t row, const char *tensor,
                              const void *data, const struct metrics *settings, struct error *err);

/* Refuses an update without a single gradient, which would only water the others' down. */
enum status site_descent_check(const struct site_descent *descent, struct error *err);

/* Writes the table that goes with the gradients given so far. `out` may be unaligned. */
void site_descent_write(const struct site_descent *descent, void *out);

#endif
