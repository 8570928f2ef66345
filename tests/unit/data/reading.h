/* What the tests of data files share. */
#ifndef ROUNDEL_TESTS_DATA_READING_H
#define ROUNDEL_TESTS_DATA_READING_H

#include "support.h"

#include <zlib.h>

#include "data/dataset.h"

#define NAMES(...)                                                                                 \
    ((struct name_list){(char *[]){__VA_ARGS__}, sizeof((char *[]){__VA_ARGS__}) / sizeof(char *)})

#define ASSERT_ITEMS(items, type, ...)                                                             \
    assert_memory_equal((items), ((type[]){__VA_ARGS__}), sizeof((type[]){__VA_ARGS__}))

/* A request, and what came of it last. */
struct reading {
    struct data_spec spec;
    struct data_request request;
    struct dataset *dataset;
    char log[1024];
};

static inline void reading_log(void *context, enum log_level level, const char *site,
                               const char *line)
{
    (void)level;
    (void)site;
    struct reading *reading = context;
    text_append(reading->log, sizeof reading->log, "%s\n", line);
}

static inline void reading_start(struct reading *reading, const char *path, enum answers answers)
{
    *reading = (struct reading){.request = {.path = path,
                                            .spec = &reading->spec,
                                            .answers = answers,
                                            .logger = {reading_log, reading}}};
}

static inline void reading_clear(struct reading *reading)
{
    dataset_destroy(reading->dataset);
    reading->dataset = NULL;
    reading->log[0] = '\0';
}

/* From a copy of just that size, so that a sanitizer sees any step beyond it. */
static inline enum status read_bytes(struct reading *reading, const void *bytes, size_t size,
                                     struct error *err)
{
    reading_clear(reading);
    void *copy = malloc(size > 0 ? size : 1);
    REQUIRE(copy != NULL, "out of memory");
    memcpy(copy, bytes, size);
    enum status status = dataset_parse(&reading->request, copy, size, &reading->dataset, err);
    free(copy);
    REQUIRE((status == STATUS_OK) == (reading->dataset != NULL), "status %d", status);
    return status;
}

static inline enum status read_text(struct reading *reading, const char *text, struct error *err)
{
    return read_bytes(reading, text, strlen(text), err);
}

static inline enum status read_path(struct reading *reading, struct error *err)
{
    reading_clear(reading);
    enum status status = dataset_read(&reading->request, &reading->dataset, err);
    REQUIRE((status == STATUS_OK) == (reading->dataset != NULL), "status %d", status);
    return status;
}

/* `mode` is "wb", "ab" to add a stream, or "wbT" for no compression. */
static inline void write_gzip(const char *path, const char *mode, const void *bytes, size_t size)
{
    gzFile file = gzopen(path, mode);
    assert_non_null(file);
    assert_int_equal(gzwrite(file, bytes, (unsigned)size), size);
    assert_int_equal(gzclose(file), Z_OK);
}

#endif
