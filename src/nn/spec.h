/* How a job describes the built-in trainer's network and training. Plain data, owned by the job. */
#ifndef ROUNDEL_NN_SPEC_H
#define ROUNDEL_NN_SPEC_H

#include <stddef.h>
#include <stdint.h>

enum layer_kind {
    LAYER_DENSE,
    LAYER_CONV,
    LAYER_RELU,
    LAYER_MAX_POOL,
    LAYER_DROPOUT,
    LAYER_FLATTEN,
    LAYER_STANDARDIZE,
};

struct layer_spec {
    enum layer_kind kind;
    uint32_t outputs; /* Dense: units. Conv: channels. */
    uint32_t kernel;  /* Conv and max-pool; square. */
    uint32_t stride;  /* Conv and max-pool. */
    uint32_t padding; /* Conv. */
    double rate;      /* Dropout. */
};

struct network_spec {
    struct layer_spec *layers;
    size_t layer_count;
};

enum task { TASK_CLASSIFICATION, TASK_REGRESSION };
enum optimizer_kind { OPTIMIZER_SGD, OPTIMIZER_ADAM };

struct train_spec {
    enum task task;
    enum optimizer_kind optimizer;
    double lr;
    double lr_decay;         /* Multiplies the rate after every */
    uint32_t lr_decay_every; /* so many rounds, where 0 is as 1, */
    double lr_min;           /* down to this. */
    double momentum;         /* SGD. */
    double beta1;            /* Adam, as are the next two. */
    double beta2;
    double eps;
    double weight_decay;
    uint32_t batch;
    uint32_t epochs; /* Exactly one of these two is positive. */
    uint32_t steps;
    bool gives_utility; /* The job's selector goes by it. */
};

#endif
