#include "data/dataset.h"

#include <assert.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "data/csv.h"
#include "data/format.h"
#include "data/gzip.h"
#include "data/idx.h"
#include "data/npy.h"
#include "data/npz.h"

enum { PEEK_BYTES = LIMIT_NPY_HEADER_BYTES }; /* Enough for any header. */

/* A file's bytes, out of their gzip wrapping if they had one. */
struct content {
    enum data_format format;
    const uint8_t *bytes;
    size_t size;
    struct buffer unpacked; /* Its bytes need freeing, also on failure. */
};

/* Looks at the start first, so as not to unpack what would be refused anyway. */
static enum status unwrap(const char *name, const uint8_t *bytes, size_t size, struct content *out,
                          struct error *err)
{
    *out = (struct content){.bytes = bytes, .size = size};
    TRY(format_detect(name, bytes, size, &out->format, err));
    if (out->format != FORMAT_GZIP) {
        return STATUS_OK;
    }
    struct buffer *unpacked = &out->unpacked;
    TRY(gzip_unpack(name, bytes, size, PEEK_BYTES, unpacked, err));
    TRY(format_detect(name, (uint8_t *)unpacked->bytes, unpacked->size, &out->format, err));
    if (out->format == FORMAT_GZIP || out->format == FORMAT_ZIP) {
        return FAIL(err, STATUS_INVALID, "%s is packed twice; unpack it with gunzip", name);
    }
    uint64_t most = LIMIT_DATA_BYTES;
    if (out->format == FORMAT_IDX) {
        TRY(idx_declared_size(name, (uint8_t *)unpacked->bytes, unpacked->size, &most, err));
    } else if (out->format == FORMAT_NPY) {
        TRY(npy_declared_size(name, (uint8_t *)unpacked->bytes, unpacked->size, &most, err));
    }
    TRY(gzip_unpack(name, bytes, size, most + 1, unpacked, err));
    if (unpacked->size > LIMIT_DATA_BYTES) {
        char limit[BYTES_TEXT_SIZE];
        return FAIL(err, STATUS_INVALID,
                    "%s unpacks to more than the limit of %s; use fewer examples", name,
                    text_from_bytes(LIMIT_DATA_BYTES, limit));
    }
    out->bytes = (uint8_t *)unpacked->bytes;
    out->size = unpacked->size;
    return STATUS_OK;
}

/* Refuses a large file of another kind before it fills memory. */
static enum status read_whole(const char *path, char **out, size_t *out_size, struct error *err)
{
    struct stat info;
    bool large = stat(path, &info) == 0 && S_ISREG(info.st_mode) && info.st_size > PEEK_BYTES;
    int fd = large ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (fd >= 0) {
        uint8_t start[PEEK_BYTES];
        enum data_format format;
        enum status status = file_read_at(fd, path, 0, start, sizeof start, err);
        close(fd);
        TRY(status);
        TRY(format_detect(path, start, sizeof start, &format, err));
    }
    return file_read(path, LIMIT_DATA_BYTES, out, out_size, err);
}

static enum status read_idx_labels(const struct data_request *request, struct dataset *dataset,
                                   struct error *err)
{
    char path[PATH_MAX];
    char *bytes;
    size_t size;
    TRY(idx_find_labels(request->path, path, err));
    TRY(read_whole(path, &bytes, &size, err));
    struct content content;
    struct ndarray array;
    enum status status = unwrap(path, (uint8_t *)bytes, size, &content, err);
    if (status == STATUS_OK) {
        status = idx_parse(path, content.bytes, content.size, &array, err);
    }
    if (status == STATUS_OK) {
        status = ndarray_to_answers(request, &array, dataset, err);
    }
    free(content.unpacked.bytes);
    free(bytes);
    return status;
}

static enum status parse_content(const struct data_request *request, const struct content *content,
                                 struct dataset *dataset, struct error *err)
{
    struct ndarray array;
    switch (content->format) {
    case FORMAT_IDX:
        TRY(idx_parse(request->path, content->bytes, content->size, &array, err));
        TRY(ndarray_to_inputs(request, &array, dataset, err));
        return request->answers == ANSWERS_NONE ? STATUS_OK
                                                : read_idx_labels(request, dataset, err);
    case FORMAT_NPY:
        if (request->answers != ANSWERS_NONE) {
            return FAIL(err, STATUS_INVALID,
                        "%s is a single array, without labels; save both as with "
                        "numpy.savez(file, x=inputs, y=labels)",
                        request->path);
        }
        TRY(npy_parse(request->path, content->bytes, content->size, &array, err));
        return ndarray_to_inputs(request, &array, dataset, err);
    case FORMAT_ZIP:
        return npz_parse(request, content->bytes, content->size, dataset, err);
    default:
        return csv_parse(request, content->bytes, content->size, dataset, err);
    }
}

enum status dataset_parse(const struct data_request *request, const void *bytes, size_t size,
                          struct dataset **out, struct error *err)
{
    struct dataset *dataset = calloc(1, sizeof *dataset);
    if (dataset == NULL) {
        return FAIL_MEMORY(err);
    }
    struct content content;
    enum status status = unwrap(request->path, bytes, size, &content, err);
    if (status == STATUS_OK) {
        status = parse_content(request, &content, dataset, err);
    }
    free(content.unpacked.bytes);
    if (status != STATUS_OK) {
        dataset_destroy(dataset);
        return status;
    }
    *out = dataset;
    return STATUS_OK;
}

enum status dataset_read(const struct data_request *request, struct dataset **out,
                         struct error *err)
{
    struct data_request of_file = *request;
    char images[PATH_MAX];
    struct stat info;
    if (stat(request->path, &info) == 0 && S_ISDIR(info.st_mode)) {
        TRY(idx_find_images(request->path, request->part, images, err));
        of_file.path = images;
    }
    char *bytes;
    size_t size;
    TRY(read_whole(of_file.path, &bytes, &size, err));
    enum status status = dataset_parse(&of_file, bytes, size, out, err);
    free(bytes);
    return status;
}

bool dataset_has_test_part(const char *path)
{
    struct stat info;
    if (stat(path, &info) != 0) {
        return false;
    }
    if (S_ISDIR(info.st_mode)) {
        char images[PATH_MAX];
        struct error ignored;
        return idx_find_images(path, DATA_TRAIN, images, &ignored) == STATUS_OK &&
               idx_find_images(path, DATA_TEST, images, &ignored) == STATUS_OK;
    }
    return S_ISREG(info.st_mode) && npz_has_test_part(path); /* A pipe can be read only once. */
}

/* A copy of the given rows, or NULL if there are no `rows`. Clears `*good` if memory is short. */
static void *copy_rows(const void *rows, size_t row_bytes, const uint32_t *indices, size_t count,
                       bool *good)
{
    if (rows == NULL) {
        return NULL;
    }
    assert(row_bytes > 0);
    char *copy = reallocarray(NULL, count > 0 ? count : 1, row_bytes);
    *good = *good && copy != NULL;
    for (size_t i = 0; copy != NULL && i < count; i++) {
        memcpy(copy + i * row_bytes, (const char *)rows + indices[i] * row_bytes, row_bytes);
    }
    return copy;
}

static bool copy_names(const struct name_list *from, struct name_list *to)
{
    if (from->count == 0) {
        return true;
    }
    to->names = calloc(from->count, sizeof *to->names);
    for (; to->names != NULL && to->count < from->count; to->count++) {
        to->names[to->count] = strdup(from->names[to->count]);
        if (to->names[to->count] == NULL) {
            break;
        }
    }
    return to->count == from->count;
}

enum status dataset_select(const struct dataset *dataset, const uint32_t *indices, size_t count,
                           struct dataset **out, struct error *err)
{
    for (size_t i = 0; i < count; i++) {
        assert(indices[i] < dataset->count);
    }
    struct dataset *copy = malloc(sizeof *copy);
    if (copy == NULL) {
        return FAIL_MEMORY(err);
    }
    *copy = *dataset;
    copy->count = count;
    copy->columns = (struct name_list){0};
    bool good = copy_names(&dataset->columns, &copy->columns);
    copy->values =
        copy_rows(dataset->values, dataset->width * sizeof(float), indices, count, &good);
    copy->pixels = copy_rows(dataset->pixels, dataset->width, indices, count, &good);
    copy->labels = copy_rows(dataset->labels, sizeof(uint32_t), indices, count, &good);
    copy->targets =
        copy_rows(dataset->targets, dataset->target_width * sizeof(float), indices, count, &good);
    if (!good) {
        dataset_destroy(copy);
        return FAIL_MEMORY(err);
    }
    *out = copy;
    return STATUS_OK;
}

/* Exactly pixel / 255 for each of the 256, with no slow division: the first product is exact, and
 * the second adds what its factor lacks. */
static inline float scale_pixel(float pixel)
{
    return pixel * 0x1.01p-8F + pixel * 0x1.010102p-24F;
}

/* Blocks of a fixed length are what compilers vectorise at -O2. */
static void scale_pixels(const uint8_t *restrict pixels, size_t count, float *restrict out)
{
    enum { BLOCK = 16 };
    for (; count >= BLOCK; count -= BLOCK, pixels += BLOCK, out += BLOCK) {
        for (size_t i = 0; i < BLOCK; i++) {
            out[i] = scale_pixel(pixels[i]);
        }
    }
    for (size_t i = 0; i < count; i++) {
        out[i] = scale_pixel(pixels[i]);
    }
}

struct dataset dataset_slice(const struct dataset *data, size_t first, size_t most)
{
    struct dataset slice = *data;
    slice.count = data->count - first < most ? data->count - first : most;
    slice.values = data->values != NULL ? data->values + first * data->width : NULL;
    slice.pixels = data->pixels != NULL ? data->pixels + first * data->width : NULL;
    slice.labels = data->labels != NULL ? data->labels + first : NULL;
    slice.targets = data->targets != NULL ? data->targets + first * data->target_width : NULL;
    return slice;
}

void dataset_gather(const struct dataset *dataset, const uint32_t *indices, size_t count,
                    float *out)
{
    size_t width = dataset->width;
    for (size_t i = 0; i < count; i++, out += width) {
        assert(indices[i] < dataset->count);
        if (dataset->pixels != NULL) {
            scale_pixels(dataset->pixels + indices[i] * width, width, out);
        } else {
            memcpy(out, dataset->values + indices[i] * width, width * sizeof *out);
        }
    }
}

void dataset_destroy(struct dataset *dataset)
{
    if (dataset == NULL) {
        return;
    }
    for (size_t i = 0; i < dataset->columns.count; i++) {
        free(dataset->columns.names[i]);
    }
    free(dataset->columns.names);
    free(dataset->values);
    free(dataset->pixels);
    free(dataset->labels);
    free(dataset->targets);
    free(dataset);
}
