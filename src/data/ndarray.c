#include "data/ndarray.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "data/classes.h"
#include "data/number.h"

/* An axis this short is taken for colour channels. */
enum { CHANNELS_MAX = 4 };

enum status ndarray_size(const struct ndarray *array, uint64_t *out_bytes, struct error *err)
{
    uint64_t size = array->element_bytes;
    for (size_t i = 0; i < array->rank; i++) {
        if (array->shape[i] == 0) {
            return FAIL(err, STATUS_INVALID, "%s is an empty array; save it with its examples",
                        array->name);
        }
        if (array->shape[i] > UINT32_MAX || __builtin_mul_overflow(size, array->shape[i], &size) ||
            size > LIMIT_DATA_BYTES) {
            char limit[BYTES_TEXT_SIZE];
            return FAIL(err, STATUS_INVALID,
                        "%s is larger than the limit of %s; use fewer or smaller examples",
                        array->name, text_from_bytes(LIMIT_DATA_BYTES, limit));
        }
    }
    *out_bytes = size;
    return STATUS_OK;
}

enum status ndarray_check_size(const struct ndarray *array, uint64_t size, struct error *err)
{
    uint64_t declared;
    TRY(ndarray_size(array, &declared, err));
    if (size != declared) {
        return FAIL(err, STATUS_INVALID,
                    "%s is %s: its header announces %" PRIu64 " bytes of data; copy it again",
                    array->name, size < declared ? "cut short" : "too long", declared);
    }
    return STATUS_OK;
}

static uint64_t load_bits(const uint8_t *bytes, size_t size, bool big_endian)
{
    uint64_t bits = 0;
    for (size_t i = 0; i < size; i++) {
        bits = bits << 8 | bytes[big_endian ? i : size - 1 - i];
    }
    return bits;
}

static double float_from_bits(uint64_t bits, size_t size)
{
    if (size == sizeof(double)) {
        double value;
        memcpy(&value, &bits, sizeof value);
        return value;
    }
    if (size == sizeof(float)) {
        uint32_t low = (uint32_t)bits;
        float value;
        memcpy(&value, &low, sizeof value);
        return value;
    }
    int exponent = (int)(bits >> 10 & 0x1F);
    double fraction = (double)(bits & 0x3FF);
    double value = exponent == 0 ? ldexp(fraction, -24) : ldexp(fraction + 1024, exponent - 25);
    if (exponent == 0x1F) {
        value = fraction == 0 ? INFINITY : NAN;
    }
    return bits & 0x8000 ? -value : value;
}

static bool holds_text(const struct ndarray *array)
{
    return array->kind == ELEMENT_UTF32 || array->kind == ELEMENT_BYTES;
}

static double load_number(const struct ndarray *array, size_t index)
{
    size_t size = array->element_bytes;
    uint64_t bits = load_bits(array->bytes + index * size, size, array->big_endian);
    if (array->kind == ELEMENT_FLOAT) {
        return float_from_bits(bits, size);
    }
    if (array->kind == ELEMENT_SIGNED) {
        uint64_t sign = UINT64_C(1) << ((8 * size - 1) % 64);
        return (double)(int64_t)((bits ^ sign) - sign);
    }
    return array->kind == ELEMENT_BOOL ? bits != 0 : (double)bits;
}

/* Writes a string element as UTF-8 without padding. That takes no more bytes than the element. */
static const char *load_text(const struct ndarray *array, size_t index, char *out)
{
    static const uint8_t leads[] = {0, 0xC0, 0xE0, 0xF0};
    const uint8_t *bytes = array->bytes + index * array->element_bytes;
    size_t unit = array->kind == ELEMENT_UTF32 ? 4 : 1;
    size_t length = 0;
    for (size_t at = 0; at < array->element_bytes; at += unit) {
        uint64_t point = load_bits(bytes + at, unit, array->big_endian);
        int rest = unit == 1 ? 0 : (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
        out[length++] = (char)(leads[rest] | point >> 6 * rest);
        while (rest-- > 0) {
            out[length++] = (char)(0x80 | (point >> 6 * rest & 0x3F));
        }
    }
    out[length] = '\0';
    length = strlen(out);
    while (length > 0 && out[length - 1] == ' ') {
        out[--length] = '\0';
    }
    return out + strspn(out, " ");
}

/* The array as examples of channels, rows and columns; strides count elements. */
struct view {
    size_t shape[LIMIT_ARRAY_RANK];
    size_t strides[LIMIT_ARRAY_RANK];
};

static struct view view_of(const struct ndarray *array, bool channels_last)
{
    static const size_t moved[LIMIT_ARRAY_RANK] = {0, 2, 3, 1};
    struct view view = {{1, 1, 1, 1}, {0}};
    size_t stride = 1;
    for (size_t i = 0; i < array->rank && i < LIMIT_ARRAY_RANK; i++) {
        size_t axis = array->column_major ? i : array->rank - 1 - i;
        size_t place = axis == 0 ? 0 : axis + LIMIT_ARRAY_RANK - array->rank;
        place = channels_last ? moved[place] : place;
        view.shape[place] = array->shape[axis];
        view.strides[place] = stride;
        stride *= array->shape[axis];
    }
    return view;
}

static enum status fail_value(const struct ndarray *array, size_t example, double value,
                              struct error *err)
{
    char text[DOUBLE_TEXT_SIZE];
    return FAIL(err, STATUS_INVALID, "%s: example %zu holds %s, which is %s; correct or remove it",
                array->name, example + 1, text_from_double(value, text),
                isfinite(value) ? "too large for a 32-bit float" : "not a finite number");
}

/* Copies every element, in the view's order, to `pixels` or else to `values`. */
static enum status copy_view(const struct ndarray *array, const struct view *view, uint8_t *pixels,
                             float *values, struct error *err)
{
    size_t rows = view->shape[1] * view->shape[2];
    for (size_t example = 0; example < view->shape[0]; example++) {
        for (size_t row = 0; row < rows; row++) {
            size_t at = example * view->strides[0] + row / view->shape[2] * view->strides[1] +
                        row % view->shape[2] * view->strides[2];
            for (size_t column = 0; column < view->shape[3]; column++, at += view->strides[3]) {
                if (pixels != NULL) {
                    *pixels++ = array->bytes[at];
                    continue;
                }
                double value = load_number(array, at);
                if (!number_fits_float(value)) {
                    return fail_value(array, example, value, err);
                }
                *values++ = (float)value;
            }
        }
    }
    return STATUS_OK;
}

static enum status to_floats(const struct ndarray *array, const struct view *view, float **out,
                             struct error *err)
{
    if (holds_text(array)) {
        return FAIL(err, STATUS_INVALID,
                    "%s holds text, not numbers; convert it with .astype(\"float32\")",
                    array->name);
    }
    struct ndarray widened = *array;
    widened.element_bytes = sizeof(float);
    uint64_t size;
    TRY(ndarray_size(&widened, &size, err));
    *out = malloc(size);
    return *out == NULL ? FAIL_MEMORY(err) : copy_view(array, view, NULL, *out, err);
}

static bool has_channels_last(const struct data_request *request, const struct ndarray *array)
{
    if (array->rank != 4 || array->shape[3] > CHANNELS_MAX) {
        return false;
    }
    bool last = array->shape[1] > CHANNELS_MAX;
    log_write(&request->logger, last ? LOG_INFO : LOG_WARNING, NULL,
              "%s: reading images of shape (%" PRIu64 ", %" PRIu64 ", %" PRIu64 ") as %s",
              array->name, array->shape[1], array->shape[2], array->shape[3],
              last ? "height, width, channels" : "channels, height, width");
    return last;
}

enum status ndarray_to_inputs(const struct data_request *request, const struct ndarray *array,
                              struct dataset *dataset, struct error *err)
{
    if (request->columns.count > 0 && request->spec->features.count == 0) {
        return FAIL(err, STATUS_INVALID,
                    "%s has no column names, and the model takes its inputs by name; save the "
                    "table as CSV with a header",
                    array->name);
    }
    bool channels_last = has_channels_last(request, array);
    struct view view = view_of(array, channels_last);
    dataset->count = view.shape[0];
    dataset->width = view.shape[1] * view.shape[2] * view.shape[3];
    dataset->rank = array->rank <= 2 ? 1 : 3;
    for (size_t i = 0; i < dataset->rank; i++) {
        dataset->shape[i] = (uint32_t)view.shape[LIMIT_ARRAY_RANK - dataset->rank + i];
    }
    bool bytes = array->kind == ELEMENT_UNSIGNED && array->element_bytes == 1;
    if (!bytes || (dataset->rank == 1 && !array->from_idx)) {
        return to_floats(array, &view, &dataset->values, err);
    }
    dataset->pixels = malloc(dataset->count * dataset->width);
    if (dataset->pixels == NULL) {
        return FAIL_MEMORY(err);
    }
    if (array->column_major || channels_last) {
        return copy_view(array, &view, dataset->pixels, NULL, err);
    }
    memcpy(dataset->pixels, array->bytes, dataset->count * dataset->width);
    return STATUS_OK;
}

/* `scratch` has room for an element or a number as text. */
static enum status assign_labels(const struct data_request *request, const struct ndarray *array,
                                 struct classes *classes, char *scratch, struct dataset *dataset,
                                 struct error *err)
{
    const struct name_list *listed = &request->spec->classes;
    bool by_position = array->from_idx && classes_are_words(classes);
    for (size_t i = 0; i < dataset->count; i++) {
        double number = NAN;
        const char *label;
        if (holds_text(array)) {
            label = load_text(array, i, scratch);
            if (!number_parse(label, DECIMAL_POINT, &number)) {
                number_parse_truth(label, &number);
            }
        } else {
            number = load_number(array, i);
            if (!isfinite(number)) {
                return fail_value(array, i, number, err);
            }
            label = text_from_double(number, scratch);
        }
        if (array->kind == ELEMENT_BOOL) {
            label = number != 0 ? "true" : "false";
        }
        if (by_position && number >= 0 && number < (double)listed->count &&
            number == floor(number)) {
            label = listed->names[(size_t)number];
        }
        dataset->labels[i] = classes_assign(classes, label, number, i + 1);
    }
    return classes_check(classes, err);
}

static enum status to_labels(const struct data_request *request, const struct ndarray *array,
                             struct dataset *dataset, struct error *err)
{
    struct data_request named = *request;
    named.path = array->name;
    struct classes *classes;
    TRY(classes_create(&named, "example", &classes, err));
    char *scratch = malloc(array->element_bytes + DOUBLE_TEXT_SIZE);
    dataset->labels = calloc(dataset->count, sizeof *dataset->labels);
    enum status status = scratch == NULL || dataset->labels == NULL
                             ? FAIL_MEMORY(err)
                             : assign_labels(request, array, classes, scratch, dataset, err);
    free(scratch);
    classes_destroy(classes);
    return status;
}

enum status ndarray_to_answers(const struct data_request *request, const struct ndarray *array,
                               struct dataset *dataset, struct error *err)
{
    struct view view = view_of(array, false);
    if (view.shape[0] != dataset->count) {
        return FAIL(err, STATUS_INVALID,
                    "%s has %zu answers for %zu examples; check that the two belong together",
                    array->name, view.shape[0], dataset->count);
    }
    size_t width = view.shape[1] * view.shape[2] * view.shape[3];
    if (request->answers == ANSWERS_CLASSES) {
        if (width != 1) {
            return FAIL(err, STATUS_INVALID,
                        "%s has %zu values for each example, not one label; turn one-hot rows "
                        "into labels with .argmax(1)",
                        array->name, width);
        }
        return to_labels(request, array, dataset, err);
    }
    if (request->outputs != 0 && width != request->outputs) {
        return FAIL(err, STATUS_INVALID,
                    "%s has %zu values for each example, but the model has %u outputs; make the "
                    "two equal",
                    array->name, width, request->outputs);
    }
    dataset->target_width = width;
    return to_floats(array, &view, &dataset->targets, err);
}
