/* What the targets for data files share. */
#ifndef ROUNDEL_TESTS_FUZZ_DATASETS_H
#define ROUNDEL_TESTS_FUZZ_DATASETS_H

#include "data/ndarray.h"
#include "fuzz.h"

#define NAMES(...)                                                                                 \
    ((struct name_list){(char *[]){__VA_ARGS__}, sizeof((char *[]){__VA_ARGS__}) / sizeof(char *)})

struct data_request request_of(const struct data_spec *spec, enum answers answers,
                               uint32_t outputs);

/* A data set that is checked to be fit for training, or NULL after a sound refusal. */
struct dataset *parse_checked(const struct data_request *request, const void *bytes, size_t size);

/* These bytes, and the same gzipped, must give exactly `expected`, which may be NULL. */
void check_reads_as(const struct data_request *request, const void *bytes, size_t size,
                    const struct dataset *expected);
void check_gzip_reads_as(const struct data_request *request, const void *bytes, size_t size,
                         const struct dataset *expected);

/* Takes the array for the answers of a data set, in each way that a job can ask for them. */
void check_as_answers(const struct ndarray *array);

#endif
