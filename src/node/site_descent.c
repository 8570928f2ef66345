#include "node/site_descent.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

enum { LIST_SIZE = 256 };

enum status site_descent_choose(struct site_descent *descent, const char *name, struct error *err)
{
    char known[LIST_SIZE] = "";
    for (size_t i = 0; descent_at(i) != NULL; i++) {
        if (strcmp(descent_at(i)->name, name) == 0) {
            descent->optimizer = descent_at(i);
            return STATUS_OK;
        }
        text_append(known, sizeof known, "%s%s", i > 0 ? ", " : "", descent_at(i)->name);
    }
    return FAIL(err, STATUS_INVALID,
                "a run that averages gradients cannot use the optimizer \"%.80s\"; use one of %s, "
                "or average weights",
                name, known);
}

enum status site_descent_open(struct site_descent *descent, size_t count, struct error *err)
{
    site_descent_close(descent);
    descent->count = count;
    descent->table = calloc(count, sizeof *descent->table);
    descent->gradients = calloc(count, sizeof *descent->gradients);
    return descent->table != NULL && descent->gradients != NULL ? STATUS_OK : FAIL_MEMORY(err);
}

void site_descent_close(struct site_descent *descent)
{
    free(descent->table);
    free(descent->gradients);
    *descent = (struct site_descent){.optimizer = descent->optimizer};
}

static void compare_row(struct site_descent *descent, size_t index, const char *tensor,
                        const struct logger *logger)
{
    const struct descent_row *row = &descent->table[index];
    for (size_t i = 0; !descent->warned && i < descent->optimizer->setting_count; i++) {
        double own = descent->gradients[index].settings[i];
        double mean = row->settings[i] / row->used;
        descent->warned = fabs(mean - own) > 1e-6 * own;
        if (descent->warned) {
            log_write(logger, LOG_WARNING, NULL,
                      "round %u stepped %.200s with %s %g, the sites' mean, but this site's is %g; "
                      "give all sites the same, and let a schedule follow the round's number",
                      descent->sent_round, tensor, descent->optimizer->settings[i].key, mean, own);
        }
    }
}

void site_descent_begin(struct site_descent *descent, uint32_t round,
                        const struct manifest *weights, const struct logger *logger)
{
    for (size_t i = 0; i < descent->count; i++) {
        if (descent->sent_round + 1 == round && descent->gradients[i].given &&
            descent->table[i].used > 0) {
            compare_row(descent, i, manifest_at(weights, i)->name, logger);
        }
        descent->gradients[i].given = false;
    }
    descent->sent_round = round;
}

static enum status take_setting(const struct strategy *optimizer, const struct metric *given,
                                const char *tensor, double *values, struct error *err)
{
    char known[LIST_SIZE] = "";
    for (size_t i = 0; i < optimizer->setting_count; i++) {
        const struct setting *setting = &optimizer->settings[i];
        text_append(known, sizeof known, "%s%s", i > 0 ? ", " : "", setting->key);
        if (strcmp(setting->key, given->name) != 0) {
            continue;
        }
        values[i] = given->value;
        return values[i] >= setting->min &&
                       (setting->below_max ? values[i] < setting->max : values[i] <= setting->max)
                   ? STATUS_OK
                   : FAIL(err, STATUS_INVALID,
                          "%s cannot take %s %g for tensor %.200s; use at least %g and %s %g",
                          optimizer->name, setting->key, values[i], tensor, setting->min,
                          setting->below_max ? "less than" : "at most", setting->max);
    }
    return FAIL(err, STATUS_INVALID,
                "in a run that averages gradients, %s has no setting \"%.80s\"; use only %s, or "
                "average weights",
                optimizer->name, given->name, known);
}

enum status site_descent_give(struct site_descent *descent, size_t row, const char *tensor,
                              const void *data, const struct metrics *settings, struct error *err)
{
    const struct strategy *optimizer = descent->optimizer;
    struct gradient gradient = {.given = true, .data = data};
    for (size_t i = 0; i < optimizer->setting_count; i++) {
        (void)text_to_double(optimizer->settings[i].fallback, &gradient.settings[i]);
    }
    for (size_t i = 0; i < settings->count; i++) {
        TRY(take_setting(optimizer, &settings->items[i], tensor, gradient.settings, err));
    }
    descent->gradients[row] = gradient;
    return STATUS_OK;
}

enum status site_descent_check(const struct site_descent *descent, struct error *err)
{
    bool any = descent->optimizer == NULL;
    for (size_t i = 0; !any && i < descent->count; i++) {
        any = descent->gradients[i].given;
    }
    return any ? STATUS_OK
               : FAIL(err, STATUS_INVALID,
                      "the job averages gradients, but this site has none for the round; compute "
                      "them before submitting, or skip");
}

void site_descent_write(const struct site_descent *descent, void *out)
{
    for (size_t i = 0; i < descent->count; i++) {
        const struct gradient *gradient = &descent->gradients[i];
        struct descent_row row = {.used = gradient->given,
                                  .steps = ceil(descent->table[i].steps) + gradient->given};
        if (gradient->given) {
            memcpy(row.settings, gradient->settings, sizeof row.settings);
        }
        memcpy((char *)out + i * sizeof row, &row, sizeof row);
    }
}
