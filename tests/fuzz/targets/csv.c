/* A table, read for several kinds of job. How it was saved must not change what it says. Its values
 * must be finite. */
#include "data/csv_columns.h"
#include "datasets.h"

static void check_windows_reads_alike(const struct data_request *request, const uint8_t *bytes,
                                      size_t size, const struct dataset *expected)
{
    bool plain = text_is_utf8((const char *)bytes, size) && bytes[0] != 0xEF &&
                 memchr(bytes, '\r', size) == NULL && memchr(bytes, '\0', size) == NULL;
    if (!plain) {
        return;
    }
    struct buffer text = {0};
    fuzz_append(&text, "\xEF\xBB\xBF", 3);
    for (size_t i = 0; i < size; i++) {
        if (bytes[i] == '\n') {
            fuzz_append(&text, "\r", 1);
        }
        fuzz_append(&text, &bytes[i], 1);
    }
    check_reads_as(request, text.bytes, text.size, expected);
    free(text.bytes);
}

/* A model keeps these names, and finds its inputs by them when it predicts. */
static void check_names_find_themselves(const struct name_list *columns)
{
    for (size_t i = 0; i < columns->count; i++) {
        const char *name = columns->names[i];
        CHECK_THAT(name[0] != '\0' && text_is_utf8(name, strlen(name)), name);
        CHECK_THAT(column_is_named(name, name), name);
    }
}

bool fuzz_one(const uint8_t *bytes, size_t size)
{
    const struct data_spec plain = {0};
    const struct data_spec named = {.classes = NAMES("cat", "dog", "1.5", "total", "NA"),
                                    .ignore = NAMES("id"),
                                    .missing = MISSING_DROP_ROW};
    const struct data_spec chosen = {.features = NAMES("b", "a"), .decimal = DECIMAL_COMMA};
    const struct data_request requests[] = {
        request_of(&plain, ANSWERS_CLASSES, 10), request_of(&named, ANSWERS_CLASSES, 5),
        request_of(&chosen, ANSWERS_VALUES, 1), request_of(&plain, ANSWERS_NONE, 0)};
    bool accepted = false;
    for (size_t i = 0; i < COUNT_OF(requests); i++) {
        struct dataset *dataset = parse_checked(&requests[i], bytes, size);
        if (dataset != NULL && !accepted) {
            check_names_find_themselves(&dataset->columns);
            check_windows_reads_alike(&requests[i], bytes, size, dataset);
            check_gzip_reads_as(&requests[i], bytes, size, dataset);
            accepted = true;
        }
        dataset_destroy(dataset);
    }
    return accepted;
}
