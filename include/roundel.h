/* Roundel: train one model across machines that keep their data.
 *
 * This header is the reference for tracking a program, at its end, and for writing a site in C:
 *
 *     roundel_site_create(invite, NULL, &site, &err);
 *     roundel_site_add_tensor(site, "w", ROUNDEL_F32, shape, 1, ROUNDEL_PARAMETER, w, &err);
 *     roundel_site_join(site, &err);
 *     while (roundel_site_next(site, &task, &err) == ROUNDEL_OK && task != ROUNDEL_DONE) {
 *         train(w);
 *         roundel_site_submit(site, examples, NULL, 0, &err);
 *     }
 *     roundel_site_destroy(site);
 *
 * A site belongs to one thread at a time, and callbacks run on that thread, inside a call. The
 * network runs on threads of the library's own. Arguments are borrowed unless a call says
 * otherwise. The library never exits and installs no signal handler. In a forked child, every call
 * on the parent's site fails or does nothing. */
#ifndef ROUNDEL_H
#define ROUNDEL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#ifndef ROUNDEL_API
#define ROUNDEL_API __attribute__((visibility("default")))
#endif

/* Such as "0.1.0". */
ROUNDEL_API const char *roundel_version(void);

/* Later versions may add failures. */
enum roundel_status {
    ROUNDEL_OK = 0,
    ROUNDEL_FAILED = 1,   /* The run or this machine failed, or the site gave up waiting. */
    ROUNDEL_INVALID = 2,  /* A wrong call or bad input. The site can go on. */
    ROUNDEL_MISMATCH = 3, /* The model differs from the run's. */
    ROUNDEL_REFUSED = 4,  /* The invite is revoked, replaced, foreign or used by a newer process. */
    ROUNDEL_INTERRUPTED = 5, /* A callback asked to stop. The call may be made again. */
};

/* One printable line with the thing, the cause and the remedy. Any `err` may be NULL. */
struct roundel_error {
    char message[1024];
};

struct roundel_site;

/* ---- Before joining ---- */

/* Reads the invite file; NULL means the one that $ROUNDEL_INVITE names. `dir` is the site's own
 * folder; NULL means runs/JOB-SITE. Dials nobody yet. */
ROUNDEL_API enum roundel_status roundel_site_create(const char *invite, const char *dir,
                                                    struct roundel_site **out,
                                                    struct roundel_error *err);

/* Tells the coordinator, if it can within a moment, that the site has gone. NULL is fine. */
ROUNDEL_API void roundel_site_destroy(struct roundel_site *site);

enum roundel_dtype {
    ROUNDEL_F64,
    ROUNDEL_F32,
    ROUNDEL_F16,
    ROUNDEL_BF16,
    ROUNDEL_I64,
    ROUNDEL_I32,
    ROUNDEL_I16,
    ROUNDEL_I8,
    ROUNDEL_U64,
    ROUNDEL_U32,
    ROUNDEL_U16,
    ROUNDEL_U8,
    ROUNDEL_BOOL,
};

enum roundel_role {
    ROUNDEL_PARAMETER,
    ROUNDEL_BUFFER, /* Always averaged plainly, such as BatchNorm statistics. */
    ROUNDEL_FROZEN, /* Loaded once, unless already equal, and never sent back. */
    ROUNDEL_LOCAL,  /* Neither sent nor overwritten. */
    /* An optimizer's state, under ROUNDEL_AVERAGE_OPTIMIZER only. It travels with the weights and
     * is averaged plainly, but is left out of the model file. */
    ROUNDEL_SLOT,
};

/* Adds one tensor of the model. `data` is row-major, stays valid as long as the site, and is read
 * and overwritten in place; NULL leaves that to the copy callback. */
ROUNDEL_API enum roundel_status roundel_site_add_tensor(struct roundel_site *site, const char *name,
                                                        enum roundel_dtype dtype,
                                                        const uint64_t *shape, size_t rank,
                                                        enum roundel_role role, void *data,
                                                        struct roundel_error *err);

/* Adds `name` as a second name of the tensor `original`, which was added before. It travels once.
 */
ROUNDEL_API enum roundel_status roundel_site_add_tie(struct roundel_site *site, const char *name,
                                                     const char *original,
                                                     struct roundel_error *err);

/* Copies between one whole tensor and the library's `size` row-major bytes: into the tensor if
 * `load`, else out of it. `index` counts roundel_site_add_tensor calls from 0. Returning false
 * makes the running call return ROUNDEL_INTERRUPTED. */
typedef bool roundel_copy_fn(void *context, size_t index, bool load, void *bytes, size_t size);
ROUNDEL_API void roundel_site_on_copy(struct roundel_site *site, roundel_copy_fn *copy,
                                      void *context);

enum roundel_level { ROUNDEL_INFO = 1, ROUNDEL_WARNING = 2, ROUNDEL_ERROR = 3 };

/* Hears what the site waits for, and why. Without it those lines go to standard error. */
typedef void roundel_log_fn(void *context, enum roundel_level level, const char *line);
ROUNDEL_API void roundel_site_on_log(struct roundel_site *site, roundel_log_fn *log, void *context);

/* Called about ten times a second during a wait. Returning false ends it: ROUNDEL_INTERRUPTED. */
typedef bool roundel_wait_fn(void *context);
ROUNDEL_API void roundel_site_on_wait(struct roundel_site *site, roundel_wait_fn *keep_waiting,
                                      void *context);

/* Says that this site can evaluate, so that roundel_site_next may ask it to. */
ROUNDEL_API void roundel_site_offer_evaluation(struct roundel_site *site);

/* Under ROUNDEL_AVERAGE_GRADIENTS: the optimizer with which the run is to take each step, the same
 * at every site. docs/sync.md lists the names and their settings. */
ROUNDEL_API enum roundel_status
roundel_site_use_optimizer(struct roundel_site *site, const char *name, struct roundel_error *err);

/* Says that this program does what roundel_site_part asks. Otherwise it cannot join a run that asks
 * anything. */
ROUNDEL_API void roundel_site_offer_part(struct roundel_site *site);

/* For a peer of a swarm: the HOST:PORT to listen on, and the one that the others are to dial. NULL
 * leaves either to the job and the invite. Under a coordinator both are ignored. */
ROUNDEL_API enum roundel_status roundel_site_listen(struct roundel_site *site, const char *listen,
                                                    const char *advertise,
                                                    struct roundel_error *err);

/* Insists on local privacy, whatever the job says. Each round's change is clipped to the L2 norm
 * `clip` and gets Gaussian noise of deviation `noise` times `clip` before it leaves; training
 * metrics and changes to buffers stay here. If the job asks for it too, the lower clip and the
 * higher noise hold. A job that needs more of the site is refused, here and on joining. */
ROUNDEL_API enum roundel_status roundel_site_set_privacy(struct roundel_site *site, double clip,
                                                         double noise, struct roundel_error *err);

/* Waits until the coordinator has admitted the site, for the job's `give_up` at most. A model that
 * differs from the run's fails here, or, if the run has no model yet, in roundel_site_next. */
ROUNDEL_API enum roundel_status roundel_site_join(struct roundel_site *site,
                                                  struct roundel_error *err);

/* ---- Rounds ---- */

enum roundel_task {
    ROUNDEL_DONE,     /* The run is over, and the tensors hold its final model. */
    ROUNDEL_TRAIN,    /* Answer with roundel_site_submit or roundel_site_skip. */
    ROUNDEL_EVALUATE, /* Answer with roundel_site_submit or roundel_site_fail. */
};

/* Waits for the next task, and loads the global model into the tensors. */
ROUNDEL_API enum roundel_status roundel_site_next(struct roundel_site *site, enum roundel_task *out,
                                                  struct roundel_error *err);

struct roundel_metric {
    const char *name;
    double value;
};

/* Answers the task. After training it copies the tensors, and sends them in the background. Zero
 * examples count as a skip. */
ROUNDEL_API enum roundel_status roundel_site_submit(struct roundel_site *site, uint64_t examples,
                                                    const struct roundel_metric *metrics,
                                                    size_t metric_count, struct roundel_error *err);

/* For a loop that counts steps. Given the steps and examples of the open training task so far: 0 if
 * it is time to submit, by the job's `sync` section or because the run has moved on. Otherwise, how
 * many more steps to take before asking again. Never waits, and runs no callback. */
ROUNDEL_API uint32_t roundel_site_steps_left(struct roundel_site *site, uint64_t steps,
                                             uint64_t examples);

/* Under ROUNDEL_AVERAGE_GRADIENTS: gives one parameter's gradient, as the mean over the examples
 * that will be submitted, and the optimizer's settings for this step, such as "lr". `index` is as
 * for the copy callback. `data` is read by roundel_site_submit; if it is NULL, the callback is then
 * asked for the gradient in the place of the values. A parameter that is left out has none. */
ROUNDEL_API enum roundel_status roundel_site_set_gradient(struct roundel_site *site, size_t index,
                                                          const void *data,
                                                          const struct roundel_metric *settings,
                                                          size_t setting_count,
                                                          struct roundel_error *err);

/* Where the strategy has a part at the site, before each submit: the optimizer's steps in this
 * round, their mean learning rate and their momentum; and under ROUNDEL_PART_LOSS that loss. A
 * round without steps counts as a skip. */
ROUNDEL_API enum roundel_status roundel_site_set_steps(struct roundel_site *site, uint64_t steps,
                                                       double lr, double momentum, double loss,
                                                       struct roundel_error *err);

/* Sits this round out. `reason` goes to the coordinator. */
ROUNDEL_API enum roundel_status roundel_site_skip(struct roundel_site *site, const char *reason,
                                                  struct roundel_error *err);

/* Reports that the site's own code failed. During an evaluation that excludes only the evaluation;
 * at any other time the site is finished and can only be destroyed. `kind`, such as an exception's
 * type, goes to the coordinator, and so do `text` and `trace` unless they are NULL: pass them only
 * if they may leave this machine. */
ROUNDEL_API void roundel_site_fail(struct roundel_site *site, const char *kind, const char *text,
                                   const char *trace);

/* Leaves in good order: an open training task is dropped, and from now on roundel_site_next gives
 * only evaluations and, in the end, the final model. */
ROUNDEL_API void roundel_site_retire(struct roundel_site *site);

/* False once the open task has become pointless, because the run has moved on or ended. Long tasks
 * may check this and skip. */
ROUNDEL_API bool roundel_site_is_wanted(struct roundel_site *site);

/* Of the latest task: the round being trained, or the one whose model is being evaluated. Rounds
 * count from 1, and may repeat or jump. */
ROUNDEL_API uint32_t roundel_site_round(const struct roundel_site *site);

/* Fixed by the job's seed, that round and the site's name. Below 2^32. */
ROUNDEL_API uint32_t roundel_site_seed(const struct roundel_site *site);

/* The job's `config` as a JSON object. Valid until the next roundel_site_next. */
ROUNDEL_API const char *roundel_site_config(const struct roundel_site *site);

/* ---- Tensors beside the model ---- */

struct roundel_array {
    const char *name;
    enum roundel_dtype dtype;
    const uint64_t *shape;
    size_t rank;
    const void *data; /* Row-major; maybe unaligned. */
};

enum roundel_shelf {
    /* Private to this site and kept in its folder. A change counts only if the update that it was
     * submitted with is included. */
    ROUNDEL_STATE,
    /* Read: what the job's strategy sent with the model. Written: sent along with the update. */
    ROUNDEL_EXTRA,
    /* Read only; see roundel_part. One array for each floating-point parameter, under the first of
     * its names: F64 for F64, and otherwise F32. */
    ROUNDEL_CORRECTION,
};

/* What the shelf held when the open task began; valid until that task is answered. */
ROUNDEL_API enum roundel_status roundel_site_read(struct roundel_site *site,
                                                  enum roundel_shelf shelf,
                                                  const struct roundel_array **out,
                                                  size_t *out_count, struct roundel_error *err);

/* Copies `arrays` as the whole of the shelf, for the next submit of the open training task. Without
 * this call the state stays as it was, and nothing extra is sent. */
ROUNDEL_API enum roundel_status roundel_site_write(struct roundel_site *site,
                                                   enum roundel_shelf shelf,
                                                   const struct roundel_array *arrays, size_t count,
                                                   struct roundel_error *err);

/* ---- What the invite says; known from roundel_site_create on ---- */

ROUNDEL_API const char *roundel_site_name(const struct roundel_site *site);

/* The site's number from 0 under `roundel run`, else -1. */
ROUNDEL_API int64_t roundel_site_index(const struct roundel_site *site);

/* Whether `roundel simulate` has started the program. It then plays many clients: the name, index,
 * indices, state and local tensors are those of the latest task's. Before the first task and after
 * the last, the name is "worker-N", and there is no index. */
ROUNDEL_API bool roundel_site_is_simulated(const struct roundel_site *site);

/* Whether the job's `sync` section says when steps make a round. */
ROUNDEL_API bool roundel_site_has_schedule(const struct roundel_site *site);

enum roundel_averaging {
    ROUNDEL_AVERAGE_WEIGHTS,
    ROUNDEL_AVERAGE_OPTIMIZER, /* Weights and slots: `optimizer_state: average`. */
    ROUNDEL_AVERAGE_GRADIENTS, /* `sync: {average: gradients}` */
};

ROUNDEL_API enum roundel_averaging roundel_site_averaging(const struct roundel_site *site);

/* The name of the job's strategy. */
ROUNDEL_API const char *roundel_site_strategy(const struct roundel_site *site);

/* What that strategy asks of each training task, beside roundel_site_set_steps. */
enum roundel_part {
    ROUNDEL_PART_NONE,
    ROUNDEL_PART_PULL,  /* Add pull * (parameter - correction) to each gradient. */
    ROUNDEL_PART_DRIFT, /* Use SGD, and after each step subtract lr * correction. */
    ROUNDEL_PART_STEPS, /* Use SGD, and start its momentum afresh. */
    ROUNDEL_PART_LOSS,  /* Measure the loss before training. */
};

/* `out_pull` may be NULL. */
ROUNDEL_API enum roundel_part roundel_site_part(const struct roundel_site *site, double *out_pull);

/* The job's `sync: {every: N}`, as adapted for the latest training task; or 0. */
ROUNDEL_API uint32_t roundel_site_sync_steps(const struct roundel_site *site);

/* Whether the job's `optimizer_state` keeps an optimizer's state from round to round; `otherwise`
 * if the job does not say. */
ROUNDEL_API bool roundel_site_keeps_optimizer(const struct roundel_site *site, bool otherwise);

/* Where the job partitions a data set, the examples that are this site's, ascending; else NULL and
 * 0. The first call reads the job's data. Valid as long as the site. */
ROUNDEL_API enum roundel_status roundel_site_indices(struct roundel_site *site,
                                                     const uint32_t **out, size_t *out_count,
                                                     struct roundel_error *err);

/* ---- Tracking, with or without a site ----
 *
 * Any thread may log. A call only appends to a bounded queue, and never waits for the disk or the
 * network. It cannot fail: a value that is unusable or does not fit is warned of once, from within
 * a call, and the program goes on. */

struct roundel_run;

/* Begins a run in a new folder under runs/ or, with `dir`, begins or continues the run there.
 * `options` is NULL or a JSON object with any of these members:
 *   "config"   an object
 *   "project"  a name
 *   "tags"     an array of names
 *   "record"   which of "command", "git", "packages", "console" and "usage" to record; all of them
 *              unless it is given
 *   "python"   for an interpreter: its "version", its "path", and the folder of its "script"
 * Warnings go to `log`, or without it to standard error. A wrong call, and a folder that is live or
 * holds something else, give ROUNDEL_INVALID; a disk that is full or failing is only warned of. */
ROUNDEL_API enum roundel_status roundel_run_open(const char *name, const char *dir,
                                                 const char *options, roundel_log_fn *log,
                                                 void *context, struct roundel_run **out,
                                                 struct roundel_error *err);

/* Saves what is queued, within a bounded time, and marks the run as finished, or with a `failure`
 * as failed. No other call on it may be running. A run that is still open at exit() is saved then,
 * and marked as stopped. NULL is fine, and a site's run is left alone. */
ROUNDEL_API void roundel_run_close(struct roundel_run *run, const char *failure);

/* What a site logs to, until roundel_site_destroy; NULL before it has joined. Scalars go to the
 * coordinator. Everything else stays in the site's folder. */
ROUNDEL_API struct roundel_run *roundel_site_run(struct roundel_site *site);

/* An absolute path. */
ROUNDEL_API const char *roundel_run_dir(const struct roundel_run *run);

/* As a step: one more than the last that was logged under that name, and 0 at first. */
#define ROUNDEL_NEXT_STEP INT64_MIN

ROUNDEL_API void roundel_run_log(struct roundel_run *run, const char *name, int64_t step,
                                 double value);
ROUNDEL_API void roundel_run_log_text(struct roundel_run *run, const char *name, int64_t step,
                                      const char *text);

/* Rows of pixels with 1 to 4 channels: grey, grey and alpha, RGB or RGBA. */
ROUNDEL_API void roundel_run_log_image(struct roundel_run *run, const char *name, int64_t step,
                                       const uint8_t *pixels, uint32_t height, uint32_t width,
                                       uint32_t channels);
ROUNDEL_API void roundel_run_log_histogram(struct roundel_run *run, const char *name, int64_t step,
                                           const double *values, size_t count);

/* Such as {"columns": ["class", "recall"], "rows": [["cat", 0.9], ["dog", null]]}. */
ROUNDEL_API void roundel_run_log_table(struct roundel_run *run, const char *name, int64_t step,
                                       const char *json);

/* Copies a file into the run as an artifact, in place of any of that name. A NULL `name` is the
 * file's own. The file may be removed or replaced as soon as this returns. */
ROUNDEL_API void roundel_run_save(struct roundel_run *run, const char *name, int64_t step,
                                  const char *path);

#ifdef __cplusplus
}
#endif

#endif
