#include "datasets.h"

#include <math.h>

#define ZLIB_CONST
#include <zlib.h>

struct data_request request_of(const struct data_spec *spec, enum answers answers, uint32_t outputs)
{
    /* The path lacks the word "images", so no file of IDX labels is looked for. */
    return (struct data_request){.path = "input",
                                 .spec = spec,
                                 .answers = answers,
                                 .outputs = outputs,
                                 .logger.write = fuzz_check_log};
}

static void check_finite(const float *values, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        CHECK(isfinite(values[i]));
    }
}

static void check_answers(const struct data_request *request, const struct dataset *dataset)
{
    CHECK((dataset->labels != NULL) == (request->answers == ANSWERS_CLASSES));
    CHECK((dataset->targets != NULL) == (request->answers == ANSWERS_VALUES));
    for (size_t i = 0; dataset->labels != NULL && i < dataset->count; i++) {
        CHECK(dataset->labels[i] < request->outputs);
    }
    if (dataset->targets != NULL) {
        CHECK(dataset->target_width == request->outputs);
        check_finite(dataset->targets, dataset->count * dataset->target_width);
    }
}

struct dataset *parse_checked(const struct data_request *request, const void *bytes, size_t size)
{
    struct error err = {""};
    struct dataset *dataset;
    enum status status = dataset_parse(request, bytes, size, &dataset, &err);
    if (status != STATUS_OK) {
        bool lacks_labels = status == STATUS_NOT_FOUND && request->answers != ANSWERS_NONE;
        fuzz_check_refusal(status, lacks_labels ? status : STATUS_INVALID, &err);
        CHECK_THAT(strncmp(err.message, "input", 5) == 0, err.message);
        return NULL;
    }
    size_t width = 1;
    for (size_t i = 0; i < dataset->rank; i++) {
        width *= dataset->shape[i];
    }
    CHECK(dataset->count > 0 && width > 0 && width == dataset->width);
    CHECK((dataset->values != NULL) != (dataset->pixels != NULL));
    if (dataset->values != NULL) {
        check_finite(dataset->values, dataset->count * width);
    }
    check_answers(request, dataset);
    return dataset;
}

static bool same(const void *a, const void *b, size_t size)
{
    return a == NULL || b == NULL ? a == b : memcmp(a, b, size) == 0;
}

void check_reads_as(const struct data_request *request, const void *bytes, size_t size,
                    const struct dataset *expected)
{
    struct dataset *again = parse_checked(request, bytes, size);
    CHECK((again == NULL) == (expected == NULL));
    if (again == NULL) {
        return;
    }
    size_t count = again->count;
    CHECK(count == expected->count && same(again->shape, expected->shape, sizeof again->shape));
    CHECK(same(again->values, expected->values, count * again->width * sizeof(float)));
    CHECK(same(again->pixels, expected->pixels, count * again->width));
    CHECK(same(again->labels, expected->labels, count * sizeof(uint32_t)));
    CHECK(same(again->targets, expected->targets, count * again->target_width * sizeof(float)));
    CHECK(again->columns.count == expected->columns.count);
    for (size_t i = 0; i < again->columns.count; i++) {
        CHECK(strcmp(again->columns.names[i], expected->columns.names[i]) == 0);
    }
    dataset_destroy(again);
}

void check_gzip_reads_as(const struct data_request *request, const void *bytes, size_t size,
                         const struct dataset *expected)
{
    if (size >= 2 && (memcmp(bytes, "\x1F\x8B", 2) == 0 || memcmp(bytes, "PK", 2) == 0)) {
        return; /* What is packed twice is refused. */
    }
    enum { SMALLEST_WINDOW = 9, WITH_GZIP_HEADER = 16 };
    z_stream stream = {.next_in = bytes, .avail_in = (uInt)size};
    CHECK(deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, SMALLEST_WINDOW + WITH_GZIP_HEADER, 1,
                       Z_DEFAULT_STRATEGY) == Z_OK);
    stream.avail_out = (uInt)deflateBound(&stream, size) + 64;
    uint8_t *packed = stream.next_out = malloc(stream.avail_out);
    CHECK(packed != NULL && deflate(&stream, Z_FINISH) == Z_STREAM_END);
    check_reads_as(request, packed, stream.total_out, expected);
    deflateEnd(&stream);
    free(packed);
}

void check_as_answers(const struct ndarray *array)
{
    const struct data_spec plain = {0};
    const struct data_spec words = {.classes = NAMES("cat", "dog", "true", "caf\u00E9")};
    const struct data_spec numbers = {.classes = NAMES("-1", "1", "2.5")};
    const struct data_request requests[] = {
        request_of(&plain, ANSWERS_CLASSES, 10), request_of(&words, ANSWERS_CLASSES, 4),
        request_of(&numbers, ANSWERS_CLASSES, 3), request_of(&plain, ANSWERS_VALUES, 1),
        request_of(&plain, ANSWERS_VALUES, 3)};
    for (size_t i = 0; i < COUNT_OF(requests); i++) {
        struct error err;
        struct dataset dataset = {.count = array->shape[0]};
        if (ACCEPTS(ndarray_to_answers(&requests[i], array, &dataset, &err), STATUS_INVALID)) {
            check_answers(&requests[i], &dataset);
        }
        free(dataset.labels);
        free(dataset.targets);
    }
}
