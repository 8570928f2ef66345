#include "data/npz.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zip.h>

#include "base/array.h"
#include "base/blob.h"
#include "base/text.h"
#include "data/format.h"
#include "data/gzip.h"
#include "data/npy.h"
#include "data/spelling.h"

enum { MEMBER_NAME_SIZE = 32, MEMBER_NONE = -1, MEMBER_TWICE = -2 };

struct pair {
    const char *inputs;
    const char *answers;
};

static const struct pair named_parts[] = {
    [DATA_TRAIN] = {"x_train.npy", "y_train.npy"},
    [DATA_TEST] = {"x_test.npy", "y_test.npy"},
};
static const struct pair plain_pairs[] = {{"x.npy", "y.npy"}, {"arr_0.npy", "arr_1.npy"}};

static zip_int64_t find_member(zip_t *zip, const char *wanted)
{
    zip_int64_t found = MEMBER_NONE;
    zip_int64_t count = zip_get_num_entries(zip, 0);
    for (zip_int64_t i = 0; i < count; i++) {
        const char *name = zip_get_name(zip, (zip_uint64_t)i, ZIP_FL_ENC_RAW);
        char spelling[MEMBER_NAME_SIZE];
        text_copy(spelling, sizeof spelling, name != NULL ? name : "");
        spelling_write(spelling, spelling);
        if (strcmp(spelling, wanted) == 0) {
            found = found == MEMBER_NONE ? i : MEMBER_TWICE;
        }
    }
    return found;
}

static bool has_member(zip_t *zip, const char *wanted)
{
    return find_member(zip, wanted) != MEMBER_NONE;
}

static const struct pair *find_pair(zip_t *zip, enum data_part part)
{
    if (has_member(zip, named_parts[part].inputs)) {
        return &named_parts[part];
    }
    for (size_t i = 0; i < COUNT_OF(plain_pairs); i++) {
        if (has_member(zip, plain_pairs[i].inputs)) {
            return &plain_pairs[i];
        }
    }
    return NULL;
}

static enum status fail_lacking(zip_t *zip, const char *path, const char *wanted, struct error *err)
{
    if (has_member(zip, "[content_types].xml") || has_member(zip, "xl/workbook.xml") ||
        has_member(zip, "content.xml") || has_member(zip, "mimetype")) {
        return FAIL(err, STATUS_INVALID, "%s is an Excel or OpenDocument file; " SAVE_AS_CSV, path);
    }
    char members[256] = "";
    bool arrays = false;
    zip_int64_t count = zip_get_num_entries(zip, 0);
    for (zip_int64_t i = 0; i < count && i < 8; i++) {
        const char *name = zip_get_name(zip, (zip_uint64_t)i, ZIP_FL_ENC_RAW);
        name = name != NULL ? name : "";
        arrays = arrays || strstr(name, ".npy") != NULL;
        text_append(members, sizeof members, "%s%s", i > 0 ? ", " : "", name);
    }
    if (!arrays) {
        return FAIL(err, STATUS_INVALID,
                    "%s is a zip archive without arrays; unpack it and name the data file", path);
    }
    return FAIL(err, STATUS_INVALID,
                "%s holds %s%s but no %s; save it as with numpy.savez(file, x=inputs, y=labels)",
                path, members, count > 8 ? ", ..." : "", wanted);
}

static enum status fail_zip(const char *name, zip_error_t *problem, struct error *err)
{
    if (zip_error_code_zip(problem) == ZIP_ER_MEMORY) {
        return FAIL_MEMORY(err);
    }
    const char *reason = zip_error_strerror(problem);
    return FAIL(err, STATUS_INVALID, "%s cannot be unpacked (%s); copy or save the file again",
                name, reason != NULL ? reason : "no reason given");
}

/* Reads on until `content` holds `most` bytes or the member ends. */
static enum status unpack(const char *name, zip_file_t *file, uint64_t most, struct buffer *content,
                          struct error *err)
{
    while (content->size < most) {
        size_t room = most - content->size < MIB ? most - content->size : MIB;
        if (!array_reserve(&content->bytes, &content->capacity, content->size + room, 1)) {
            return FAIL_MEMORY(err);
        }
        zip_int64_t got = zip_fread(file, content->bytes + content->size, room);
        if (got < 0) {
            return fail_zip(name, zip_file_get_error(file), err);
        }
        if (got == 0) {
            break;
        }
        content->size += (size_t)got;
    }
    return STATUS_OK;
}

/* Unpacks the data only once the header agrees with the size that the archive declares. */
static enum status unpack_array(const char *name, zip_file_t *file, uint64_t declared,
                                size_t archive_bytes, struct buffer *content, struct ndarray *array,
                                struct error *err)
{
    TRY(unpack(name, file, LIMIT_NPY_HEADER_BYTES, content, err));
    bool whole = content->size < LIMIT_NPY_HEADER_BYTES;
    TRY(npy_parse(name, (uint8_t *)content->bytes, whole ? content->size : declared, array, err));
    if (whole) {
        return STATUS_OK;
    }
    TRY(unpack_check_ratio(name, archive_bytes, declared,
                           "save it with numpy.savez, which does not pack", err));
    /* Asking for one byte too many makes libzip reach the end, where it checks the CRC. */
    TRY(unpack(name, file, declared + 1, content, err));
    return npy_parse(name, (uint8_t *)content->bytes, content->size, array, err);
}

typedef enum status take_array(const struct data_request *request, const struct ndarray *array,
                               struct dataset *dataset, struct error *err);

static enum status read_member(const struct data_request *request, zip_t *zip, size_t archive_bytes,
                               const char *member, take_array *take, struct dataset *dataset,
                               struct error *err)
{
    zip_int64_t index = find_member(zip, member);
    if (index == MEMBER_NONE) {
        return fail_lacking(zip, request->path, member, err);
    }
    char name[PATH_MAX];
    (void)snprintf(name, sizeof name, "%s: %s", request->path, member);
    if (index == MEMBER_TWICE) {
        return FAIL(err, STATUS_INVALID, "%s is there twice, but for letter case; keep one", name);
    }
    zip_stat_t info;
    zip_file_t *file = zip_stat_index(zip, (zip_uint64_t)index, 0, &info) == 0
                           ? zip_fopen_index(zip, (zip_uint64_t)index, 0)
                           : NULL;
    if (file == NULL) {
        return fail_zip(name, zip_get_error(zip), err);
    }
    struct buffer content = {0};
    struct ndarray array;
    enum status status = unpack_array(name, file, info.size, archive_bytes, &content, &array, err);
    if (status == STATUS_OK) {
        status = take(request, &array, dataset, err);
    }
    free(content.bytes);
    zip_fclose(file);
    return status;
}

static enum status read_pair(const struct data_request *request, zip_t *zip, size_t archive_bytes,
                             struct dataset *dataset, struct error *err)
{
    const struct pair *pair = find_pair(zip, request->part);
    if (pair == NULL && request->answers == ANSWERS_NONE) {
        /* Predicting on the other part is harmless; training or evaluating on it is not. */
        pair = find_pair(zip, request->part == DATA_TRAIN ? DATA_TEST : DATA_TRAIN);
    }
    if (pair == NULL) {
        return fail_lacking(zip, request->path,
                            request->part == DATA_TRAIN ? "x or x_train" : "x or x_test", err);
    }
    TRY(read_member(request, zip, archive_bytes, pair->inputs, ndarray_to_inputs, dataset, err));
    return request->answers == ANSWERS_NONE
               ? STATUS_OK
               : read_member(request, zip, archive_bytes, pair->answers, ndarray_to_answers,
                             dataset, err);
}

enum status npz_parse(const struct data_request *request, const uint8_t *bytes, size_t size,
                      struct dataset *dataset, struct error *err)
{
    zip_error_t problem;
    zip_error_init(&problem);
    zip_source_t *source = zip_source_buffer_create(bytes, size, 0, &problem);
    zip_t *zip = source != NULL ? zip_open_from_source(source, ZIP_RDONLY, &problem) : NULL;
    if (zip == NULL) {
        zip_source_free(source); /* Otherwise the archive owns it. */
    }
    enum status status = zip != NULL ? read_pair(request, zip, size, dataset, err)
                                     : fail_zip(request->path, &problem, err);
    zip_discard(zip);
    zip_error_fini(&problem);
    return status;
}

bool npz_has_test_part(const char *path)
{
    zip_t *zip = zip_open(path, ZIP_RDONLY, NULL);
    bool both = zip != NULL && has_member(zip, named_parts[DATA_TEST].inputs) &&
                find_pair(zip, DATA_TRAIN) != NULL;
    zip_discard(zip);
    return both;
}
