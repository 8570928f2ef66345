/* Examples in memory, ready for training. Immutable once read; any thread. */
#ifndef ROUNDEL_DATA_DATASET_H
#define ROUNDEL_DATA_DATASET_H

#include <stdbool.h>

#include "base/log.h"
#include "data/spec.h"

enum { SAMPLE_RANK_MAX = 3 };

struct dataset {
    size_t count;
    size_t rank; /* 1 for rows of a table, 3 for images: channels, height, width. */
    uint32_t shape[SAMPLE_RANK_MAX];
    size_t width; /* Values in one example: the product of `shape`. */

    /* Exactly one of these holds count * width inputs. Pixels stand for their value over 255. */
    float *values;
    uint8_t *pixels;

    uint32_t *labels;    /* Classification: count class numbers. NULL if not asked for. */
    float *targets;      /* Regression: count * outputs values. NULL if not asked for. */
    size_t target_width; /* Values in one example's `targets`; 0 without them. */

    /* For a table, its input columns in the order of `values`, in a spelling that does not depend
     * on how a site saved them. Otherwise none. */
    struct name_list columns;
};

enum answers { ANSWERS_NONE, ANSWERS_CLASSES, ANSWERS_VALUES };

/* A folder of IDX files or an npz can hold both parts; any other file is whichever is asked for. */
enum data_part { DATA_TRAIN, DATA_TEST };

struct data_request {
    const char *path; /* CSV, npz, an IDX file of images, or a folder of IDX files. */
    enum data_part part;
    const struct data_spec *spec;
    enum answers answers;
    uint32_t outputs; /* Of the network: classes, or values for each example; 0 if unknown. */
    /* If it has any: take exactly these columns of a table, in this order, and ignore others. */
    struct name_list columns;
    struct logger logger; /* Hears of dropped rows, and of what was left out or rearranged. */
};

/* Errors name the file, the line or row and the column, and the remedy. Never yields 0 examples. */
enum status dataset_read(const struct data_request *request, struct dataset **out,
                         struct error *err);

/* Like dataset_read, given the content of the file. Only IDX labels are still read from disk. */
enum status dataset_parse(const struct data_request *request, const void *bytes, size_t size,
                          struct dataset **out, struct error *err);

/* Whether `path` holds a test part beside its training part. */
bool dataset_has_test_part(const char *path);

/* A copy of the given examples, in that order. */
enum status dataset_select(const struct dataset *dataset, const uint32_t *indices, size_t count,
                           struct dataset **out, struct error *err);

/* A view of up to `most` neighbouring examples, which borrows from `data`. */
struct dataset dataset_slice(const struct dataset *data, size_t first, size_t most);

/* Writes the inputs of the given examples, count * width floats. */
void dataset_gather(const struct dataset *dataset, const uint32_t *indices, size_t count,
                    float *out);

void dataset_destroy(struct dataset *dataset); /* NULL is fine. */

#endif
