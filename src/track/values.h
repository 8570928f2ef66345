/* What a run can log. */
#ifndef ROUNDEL_TRACK_VALUES_H
#define ROUNDEL_TRACK_VALUES_H

#include <stdbool.h>
#include <stdint.h>

/* These numbers are stored in run folders. */
enum value_kind {
    VALUE_SCALAR,
    VALUE_TEXT,      /* UTF-8. */
    VALUE_IMAGE,     /* A PNG, JPEG or GIF file; see image_type. */
    VALUE_HISTOGRAM, /* {"edges": [n + 1 numbers], "counts": [n numbers], "non_finite": count} */
    VALUE_TABLE,     /* {"columns": [text], "rows": [[text, number, boolean or null]]} */
    VALUE_ARTIFACT,  /* A file, of which the folder keeps the last version. */
    VALUE_KINDS
};

/* Asks for one more than the step of the series' last point, and 0 at first. */
#define STEP_NEXT INT64_MIN

/* Stored and sent as it is, little-endian. */
struct point {
    int64_t step;
    double value;       /* Of a scalar. Otherwise the size in bytes. */
    double time_s;      /* Unix seconds. */
    double simulated_s; /* NaN outside a simulation. */
};

/* The machine's use of CPU, memory and GPUs is logged under names that start so. */
#define USAGE_PREFIX "system/"
#define EVALUATION_PREFIX "eval/"

/* A series holds the points of one key, in the order in which they were logged. */
struct series_key {
    const char *name; /* Any UTF-8, so clean or escape it. */
    const char *site; /* A valid name; NULL for the run's own, such as a round's means. */
    enum value_kind kind;
    bool by_round; /* Scalars that came with updates and evaluations. The step is the round. */
};

/* "scalar", "text", "image", "histogram", "table" or "artifact". */
const char *value_kind_name(enum value_kind kind);

#endif
