/* The built-in trainer: one network, its optimizer and their buffers. It knows nothing of sites or
 * rounds. One thread at a time. */
#ifndef ROUNDEL_NN_TRAINER_H
#define ROUNDEL_NN_TRAINER_H

#include "base/metrics.h"
#include "data/dataset.h"
#include "nn/spec.h"
#include "policy/site_part.h"
#include "tensor/layout.h"

struct trainer;

/* How many values the network puts out: the last dense layer's. */
uint32_t network_outputs(const struct network_spec *network);

/* Fits the layers to the shape of `like`'s examples, and starts the weights from `seed`. Errors
 * name the layer that does not fit. The specs must outlive the trainer. */
enum status trainer_create(const struct network_spec *network, const struct train_spec *train,
                           const struct dataset *like, uint64_t seed, struct trainer **out,
                           struct error *err);
void trainer_destroy(struct trainer *trainer); /* NULL is fine. */

/* A tensor that callers may read and overwrite between calls. */
struct trainer_tensor {
    const char *name;
    enum dtype dtype;
    size_t rank;
    uint64_t shape[4];
    enum role role;
    void *data;
    size_t bytes;
};

/* The model, named and shaped as in the equivalent torch.nn.Sequential. */
const struct trainer_tensor *trainer_model(const struct trainer *trainer, size_t *out_count);

enum { OPTIMIZER_TENSORS_MAX = 3 };

/* The optimizer's state, step count included, each of rank 1. All zero is a fresh optimizer. */
const struct trainer_tensor *trainer_optimizer(const struct trainer *trainer, size_t *out_count);

struct training {
    const struct dataset *data;
    uint32_t round;
    uint64_t seed;                   /* Decides the batches and the dropout. */
    bool (*carry_on)(void *context); /* Optional; asked between batches. */
    void *context;

    /* For a strategy with a part at the site. The corrections follow trainer_model, with NULL for a
     * buffer. `effort` is filled in. */
    enum chore_kind chore;
    double pull;
    const float *const *corrections;
    struct step_tally *effort;
};

/* One round's training, from the weights and optimizer state as they are. Sets "loss" and, for
 * classes, "accuracy". STATUS_CANCELLED if `carry_on` said no. If it diverges, the error holds
 * nothing of the data and may leave the site.
 *
 * A standardize layer applies the moments in its buffers, or those of `data` while they are all
 * zero, and is left holding those of `data`. */
enum status trainer_train(struct trainer *trainer, const struct training *training,
                          struct metrics *out, struct error *err);

/* Whether the values to predict are so large that a network will hardly reach them. */
bool trainer_targets_are_large(const struct dataset *data, size_t outputs);
#define LARGE_TARGETS_REMEDY                                                                       \
    "give the values to predict in a unit that brings them near 1, the same at every site"

/* Sets "loss", and "accuracy" or, for regression, "mae". */
enum status trainer_evaluate(struct trainer *trainer, const struct dataset *data,
                             struct metrics *out, struct error *err);

/* Writes count * network_outputs values for the examples from `first` on: each class's probability,
 * or the predicted values. */
void trainer_predict(struct trainer *trainer, const struct dataset *data, size_t first,
                     size_t count, float *out);

#endif
