/* roundel.h: checks what a caller may get wrong, and translates types. */
#include "roundel.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "api/run.h"
#include "node/site.h"

static_assert((int)ROUNDEL_BOOL == (int)DTYPE_BOOL && (int)ROUNDEL_SLOT == (int)ROLE_SLOT &&
                  (int)ROUNDEL_ERROR == (int)LOG_ERROR && (int)ROUNDEL_EXTRA == (int)SHELF_EXTRA &&
                  (int)ROUNDEL_CORRECTION == (int)SHELF_CORRECTION &&
                  (int)ROUNDEL_PART_LOSS == (int)CHORE_LOSS &&
                  (int)ROUNDEL_EVALUATE == (int)SITE_EVALUATE,
              "the public enums mirror the internal ones");

struct roundel_site {
    struct site *site;
    struct listener listener;
    struct roundel_run run;
    struct roundel_array *shown[SHELF_COUNT];
    size_t shown_count[SHELF_COUNT];
};

static enum roundel_status conclude(enum status status, const struct error *why,
                                    struct roundel_error *err)
{
    if (status == STATUS_OK) {
        return ROUNDEL_OK;
    }
    if (err != NULL) {
        text_copy(err->message, sizeof err->message, why->message);
    }
    switch (status) {
    case STATUS_INVALID:
    case STATUS_NOT_FOUND:
        return ROUNDEL_INVALID;
    case STATUS_MISMATCH:
        return ROUNDEL_MISMATCH;
    case STATUS_REFUSED:
    case STATUS_SUPERSEDED:
        return ROUNDEL_REFUSED;
    case STATUS_CANCELLED:
        return ROUNDEL_INTERRUPTED;
    default:
        return ROUNDEL_FAILED;
    }
}

const char *roundel_version(void)
{
    return ROUNDEL_VERSION;
}

static enum status create(const char *invite, const char *dir, struct roundel_site **out,
                          struct error *err)
{
    invite = invite != NULL ? invite : getenv("ROUNDEL_INVITE");
    if (invite == NULL || invite[0] == '\0') {
        return FAIL(err, STATUS_INVALID,
                    "no invite was given and ROUNDEL_INVITE is not set; start this program with "
                    "`roundel run JOB -- COMMAND`, or name the file that `roundel invite` printed");
    }
    if (strchr(invite, '\n') != NULL || invite[0] == '{') {
        /* Not repeated in the message: it holds a key. */
        return FAIL(err, STATUS_INVALID,
                    "the invite was given as text; save it to a file and give that file's path");
    }
    struct roundel_site *site = calloc(1, sizeof *site);
    if (site == NULL) {
        return FAIL_MEMORY(err);
    }
    enum status status = site_create(invite, dir, &site->site, err);
    if (status != STATUS_OK) {
        free(site);
        return status;
    }
    site_hooks(site->site)->logger = (struct logger){listener_tell, &site->listener};
    site_hooks(site->site)->tracker_logger = (struct logger){listener_tell, &site->run.listener};
    *out = site;
    return STATUS_OK;
}

enum roundel_status roundel_site_create(const char *invite, const char *dir,
                                        struct roundel_site **out, struct roundel_error *err)
{
    struct error why;
    *out = NULL;
    return conclude(create(invite, dir, out, &why), &why, err);
}

void roundel_site_destroy(struct roundel_site *site)
{
    if (site != NULL) {
        site_destroy(site->site);
        for (enum shelf_kind shelf = 0; shelf < SHELF_COUNT; shelf++) {
            free(site->shown[shelf]);
        }
        free(site);
    }
}

struct roundel_run *roundel_site_run(struct roundel_site *site)
{
    if (site->run.tracker == NULL) {
        site->run.tracker = site_tracker(site->site);
        site->run.origin.site = site_name(site->site);
    }
    return site->run.tracker != NULL ? &site->run : NULL;
}

static enum status check_array(const struct roundel_array *array, struct error *err)
{
    if (array->name == NULL) {
        return FAIL(err, STATUS_INVALID, "a tensor has no name; give it one");
    }
    if ((unsigned)array->dtype >= DTYPE_COUNT) {
        return FAIL(err, STATUS_INVALID, "tensor %s has no known dtype; use one of roundel_dtype",
                    array->name);
    }
    if (array->rank > LIMIT_TENSOR_RANK || (array->rank > 0 && array->shape == NULL)) {
        return FAIL(err, STATUS_INVALID, "tensor %s needs a shape of at most %d dimensions",
                    array->name, LIMIT_TENSOR_RANK);
    }
    return STATUS_OK;
}

enum roundel_status roundel_site_add_tensor(struct roundel_site *site, const char *name,
                                            enum roundel_dtype dtype, const uint64_t *shape,
                                            size_t rank, enum roundel_role role, void *data,
                                            struct roundel_error *err)
{
    struct error why;
    enum status status = check_array(&(struct roundel_array){name, dtype, shape, rank, data}, &why);
    if (status == STATUS_OK && (unsigned)role > ROUNDEL_SLOT) {
        status = FAIL(&why, STATUS_INVALID, "tensor %s has no known role; use one of roundel_role",
                      name);
    }
    if (status == STATUS_OK) {
        status = site_add_tensor(site->site, name, (enum dtype)dtype, shape, rank, (enum role)role,
                                 data, &why);
    }
    return conclude(status, &why, err);
}

enum roundel_status roundel_site_add_tie(struct roundel_site *site, const char *name,
                                         const char *original, struct roundel_error *err)
{
    struct error why;
    return conclude(name != NULL && original != NULL
                        ? site_add_tie(site->site, name, original, &why)
                        : FAIL(&why, STATUS_INVALID, "a tie needs two names"),
                    &why, err);
}

void roundel_site_on_copy(struct roundel_site *site, roundel_copy_fn *copy, void *context)
{
    site_hooks(site->site)->copy = copy;
    site_hooks(site->site)->copy_context = context;
}

void roundel_site_on_log(struct roundel_site *site, roundel_log_fn *log, void *context)
{
    site->listener = site->run.listener = (struct listener){log, context};
}

void roundel_site_on_wait(struct roundel_site *site, roundel_wait_fn *keep_waiting, void *context)
{
    site_hooks(site->site)->keep_waiting = keep_waiting;
    site_hooks(site->site)->wait_context = context;
}

void roundel_site_offer_evaluation(struct roundel_site *site)
{
    site_offer_evaluation(site->site);
}

enum roundel_status roundel_site_use_optimizer(struct roundel_site *site, const char *name,
                                               struct roundel_error *err)
{
    struct error why;
    return conclude(site_use_optimizer(site->site, name != NULL ? name : "", &why), &why, err);
}

void roundel_site_offer_part(struct roundel_site *site)
{
    site_offer_chore(site->site);
}

enum roundel_status roundel_site_listen(struct roundel_site *site, const char *listen,
                                        const char *advertise, struct roundel_error *err)
{
    struct error why;
    return conclude(site_set_addresses(site->site, listen, advertise, &why), &why, err);
}

enum roundel_status roundel_site_set_privacy(struct roundel_site *site, double clip, double noise,
                                             struct roundel_error *err)
{
    struct error why;
    return conclude(site_insist_on_privacy(site->site, clip, noise, &why), &why, err);
}

enum roundel_status roundel_site_join(struct roundel_site *site, struct roundel_error *err)
{
    struct error why;
    return conclude(site_join(site->site, &why), &why, err);
}

enum roundel_status roundel_site_next(struct roundel_site *site, enum roundel_task *out,
                                      struct roundel_error *err)
{
    struct error why;
    enum site_task task = SITE_DONE;
    enum status status = site_next(site->site, &task, &why);
    *out = (enum roundel_task)task;
    return conclude(status, &why, err);
}

static enum status collect(const struct roundel_metric *metrics, size_t count, struct metrics *out,
                           struct error *err)
{
    /* One past the limit is enough to be refused. */
    for (size_t i = 0; i < count && out->count <= LIMIT_METRICS; i++) {
        const char *name = metrics[i].name;
        TRY(metrics_set(out, name != NULL ? name : "", metrics[i].value, err));
    }
    return STATUS_OK;
}

enum roundel_status roundel_site_submit(struct roundel_site *site, uint64_t examples,
                                        const struct roundel_metric *metrics, size_t metric_count,
                                        struct roundel_error *err)
{
    struct error why;
    struct metrics set = {0};
    enum status status = collect(metrics, metric_count, &set, &why);
    if (status == STATUS_OK) {
        status = site_submit(site->site, examples, &set, &why);
    }
    metrics_clear(&set);
    return conclude(status, &why, err);
}

uint32_t roundel_site_steps_left(struct roundel_site *site, uint64_t steps, uint64_t examples)
{
    return site_steps_left(site->site, steps, examples);
}

enum roundel_status roundel_site_set_gradient(struct roundel_site *site, size_t index,
                                              const void *data,
                                              const struct roundel_metric *settings,
                                              size_t setting_count, struct roundel_error *err)
{
    struct error why;
    struct metrics set = {0};
    enum status status = collect(settings, setting_count, &set, &why);
    if (status == STATUS_OK) {
        status = site_set_gradient(site->site, index, data, &set, &why);
    }
    metrics_clear(&set);
    return conclude(status, &why, err);
}

enum roundel_status roundel_site_set_steps(struct roundel_site *site, uint64_t steps, double lr,
                                           double momentum, double loss, struct roundel_error *err)
{
    struct error why;
    return conclude(
        site_set_effort(site->site, &(struct step_tally){steps, lr, momentum, loss}, &why), &why,
        err);
}

enum roundel_status roundel_site_skip(struct roundel_site *site, const char *reason,
                                      struct roundel_error *err)
{
    struct error why;
    return conclude(site_skip(site->site, reason != NULL ? reason : "no reason given", &why), &why,
                    err);
}

void roundel_site_fail(struct roundel_site *site, const char *kind, const char *text,
                       const char *trace)
{
    site_fail(site->site, kind != NULL ? kind : "an error", text, trace);
}

void roundel_site_retire(struct roundel_site *site)
{
    site_retire(site->site);
}

bool roundel_site_is_wanted(struct roundel_site *site)
{
    return site_is_wanted(site->site);
}

uint32_t roundel_site_round(const struct roundel_site *site)
{
    return site_round(site->site);
}

uint32_t roundel_site_seed(const struct roundel_site *site)
{
    return site_seed(site->site);
}

const char *roundel_site_config(const struct roundel_site *site)
{
    return site_config(site->site);
}

static enum status check_shelf(enum roundel_shelf shelf, struct error *err)
{
    return (unsigned)shelf < SHELF_COUNT
               ? STATUS_OK
               : FAIL(err, STATUS_INVALID, "unknown shelf; use one of roundel_shelf");
}

static enum status read_shelf(struct roundel_site *site, enum roundel_shelf shelf,
                              const struct roundel_array **out, size_t *out_count,
                              struct error *err)
{
    const struct named_array *arrays;
    size_t count;
    TRY(check_shelf(shelf, err));
    TRY(site_read(site->site, (enum shelf_kind)shelf, &arrays, &count, err));
    /* Within one task the count is the same, so an earlier answer stays where it is. */
    if (site->shown[shelf] == NULL || site->shown_count[shelf] < count) {
        free(site->shown[shelf]);
        site->shown[shelf] = calloc(count + 1, sizeof *site->shown[shelf]);
        site->shown_count[shelf] = count;
    }
    if (site->shown[shelf] == NULL) {
        return FAIL_MEMORY(err);
    }
    for (size_t i = 0; i < count; i++) {
        site->shown[shelf][i] =
            (struct roundel_array){arrays[i].name, (enum roundel_dtype)arrays[i].dtype,
                                   arrays[i].shape, arrays[i].rank, arrays[i].data};
    }
    *out = site->shown[shelf];
    *out_count = count;
    return STATUS_OK;
}

enum roundel_status roundel_site_read(struct roundel_site *site, enum roundel_shelf shelf,
                                      const struct roundel_array **out, size_t *out_count,
                                      struct roundel_error *err)
{
    struct error why;
    return conclude(read_shelf(site, shelf, out, out_count, &why), &why, err);
}

enum roundel_status roundel_site_write(struct roundel_site *site, enum roundel_shelf shelf,
                                       const struct roundel_array *arrays, size_t count,
                                       struct roundel_error *err)
{
    struct error why;
    struct named_array *named = calloc(count + 1, sizeof *named);
    enum status status = named != NULL ? check_shelf(shelf, &why) : FAIL_MEMORY(&why);
    for (size_t i = 0; status == STATUS_OK && i < count; i++) {
        status = check_array(&arrays[i], &why);
        named[i] = (struct named_array){arrays[i].name, (enum dtype)arrays[i].dtype,
                                        arrays[i].shape, arrays[i].rank, arrays[i].data};
    }
    if (status == STATUS_OK) {
        status = site_write(site->site, (enum shelf_kind)shelf, named, count, &why);
    }
    free(named);
    return conclude(status, &why, err);
}

const char *roundel_site_name(const struct roundel_site *site)
{
    return site_name(site->site);
}

int64_t roundel_site_index(const struct roundel_site *site)
{
    return site_index(site->site);
}

bool roundel_site_is_simulated(const struct roundel_site *site)
{
    return site_is_simulated(site->site);
}

bool roundel_site_has_schedule(const struct roundel_site *site)
{
    const struct sync_rule *sync = &site_job(site->site)->rules.sync;
    return sync->steps > 0 || sync->examples > 0 || sync->interval_ms > 0;
}

enum roundel_averaging roundel_site_averaging(const struct roundel_site *site)
{
    const struct job *job = site_job(site->site);
    if (job->method.gradients) {
        return ROUNDEL_AVERAGE_GRADIENTS;
    }
    return job->optimizer_state == OPTIMIZER_STATE_AVERAGE ? ROUNDEL_AVERAGE_OPTIMIZER
                                                           : ROUNDEL_AVERAGE_WEIGHTS;
}

const char *roundel_site_strategy(const struct roundel_site *site)
{
    return site_job(site->site)->method.strategy->name;
}

enum roundel_part roundel_site_part(const struct roundel_site *site, double *out_pull)
{
    const struct method *method = &site_job(site->site)->method;
    enum chore_kind chore =
        method->strategy->part != NULL ? method->strategy->part->chore : CHORE_NONE;
    if (out_pull != NULL) {
        *out_pull = chore == CHORE_PULL ? method->settings[0] : 0;
    }
    return (enum roundel_part)chore;
}

uint32_t roundel_site_sync_steps(const struct roundel_site *site)
{
    return site_sync_steps(site->site);
}

bool roundel_site_keeps_optimizer(const struct roundel_site *site, bool otherwise)
{
    enum optimizer_state state = site_job(site->site)->optimizer_state;
    if (roundel_site_part(site, NULL) == ROUNDEL_PART_STEPS) {
        return false;
    }
    return state == OPTIMIZER_STATE_DEFAULT ? otherwise : state != OPTIMIZER_STATE_RESET;
}

enum roundel_status roundel_site_indices(struct roundel_site *site, const uint32_t **out,
                                         size_t *out_count, struct roundel_error *err)
{
    struct error why;
    return conclude(site_indices(site->site, out, out_count, &why), &why, err);
}
