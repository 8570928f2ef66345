/* What a strategy asks of each site beside training; node/site_strategy.h does it. Any thread. */
#ifndef ROUNDEL_POLICY_SITE_PART_H
#define ROUNDEL_POLICY_SITE_PART_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Where the sites share a value for each parameter, it travels as a slot with this prefix. */
#define CONTROL_PREFIX "roundel.control/"

/* An extra tensor of F64 numbers about the training, by which the update is weighed. */
#define CLAIMS_NAME "roundel.claims"
enum { CLAIMS = 2 };

/* What the program that trains has to do. The numbers equal those of roundel.h. */
enum chore_kind {
    CHORE_NONE,
    CHORE_PULL,  /* Adds the first setting times (value - correction) to each gradient. */
    CHORE_DRIFT, /* After each step of SGD, subtracts the rate times the correction. */
    CHORE_STEPS, /* Only counts the steps of SGD, whose momentum starts afresh. */
    CHORE_LOSS,  /* Measures the loss before training. */
};

/* One round's training. */
struct step_tally {
    uint64_t steps;
    double rate; /* The mean over the steps. */
    double momentum;
    double loss; /* Of the model that the round started from. */
};

/* Neighbouring values of one parameter. */
struct site_values {
    size_t count;
    const double *start;  /* The model that the round started from. */
    double *own;          /* What this site remembers; at first zero. */
    double *control;      /* What the sites share; at first zero. */
    double *correction;   /* Before training. */
    const double *change; /* After training, as is the effort. */
    const struct step_tally *effort;
};

/* Each function may be NULL. */
struct site_part {
    enum chore_kind chore;
    void (*correct)(const struct site_values *values);  /* Writes `correction`. */
    void (*remember)(const struct site_values *values); /* Changes `own`, and `control` to send. */
    void (*claim)(const double *settings, const struct step_tally *effort, double out[CLAIMS]);
    bool (*is_sound)(const double claims[CLAIMS]); /* Given finite ones. */
};

#endif
