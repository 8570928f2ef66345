#include "data/npy.h"

#include <string.h>

#include "base/text.h"

enum { WORD_SIZE = 32 };

/* The header is a Python literal: {'descr': '<f4', 'fortran_order': False, 'shape': (3,), } */
struct literal {
    const char *at;
    char descr[WORD_SIZE];
    bool records;
    bool has_order;
    bool has_shape;
};

static bool take(struct literal *literal, const char *token)
{
    literal->at += strspn(literal->at, " \t\r\n");
    size_t length = strlen(token);
    if (strncmp(literal->at, token, length) != 0) {
        return false;
    }
    literal->at += length;
    return true;
}

static bool take_span(struct literal *literal, size_t length, char out[WORD_SIZE])
{
    if (length >= WORD_SIZE) {
        return false;
    }
    memcpy(out, literal->at, length);
    out[length] = '\0';
    literal->at += length;
    return true;
}

static bool take_string(struct literal *literal, char out[WORD_SIZE])
{
    const char *quote = take(literal, "'") ? "'" : (take(literal, "\"") ? "\"" : NULL);
    return quote != NULL && take_span(literal, strcspn(literal->at, quote), out) &&
           take(literal, quote);
}

static bool take_shape(struct literal *literal, struct ndarray *array)
{
    if (!take(literal, "(")) {
        return false;
    }
    for (array->rank = 0; !take(literal, ")"); array->rank++) {
        char digits[WORD_SIZE];
        uint64_t length;
        if (!take_span(literal, strspn(literal->at, "0123456789"), digits) ||
            !text_to_u64(digits, &length)) {
            return false;
        }
        if (array->rank < LIMIT_ARRAY_RANK) {
            array->shape[array->rank] = length;
        }
        take(literal, "L"); /* From Python 2. */
        take(literal, ",");
    }
    return true;
}

static bool take_dictionary(struct literal *literal, struct ndarray *array)
{
    bool good = take(literal, "{");
    while (good && !take(literal, "}")) {
        char key[WORD_SIZE];
        if (!take_string(literal, key) || !take(literal, ":")) {
            return false;
        }
        if (strcmp(key, "descr") == 0) {
            literal->records = take(literal, "[");
            good = !literal->records && take_string(literal, literal->descr);
        } else if (strcmp(key, "fortran_order") == 0) {
            array->column_major = take(literal, "True");
            good = literal->has_order = array->column_major || take(literal, "False");
        } else {
            good = literal->has_shape = strcmp(key, "shape") == 0 && take_shape(literal, array);
        }
        take(literal, ",");
    }
    return good && literal->has_order && literal->has_shape && strlen(literal->descr) >= 2;
}

static bool is_supported(char kind, uint64_t width)
{
    bool machine_width = width == 2 || width == 4 || width == 8;
    switch (kind) {
    case ELEMENT_FLOAT:
        return machine_width;
    case ELEMENT_SIGNED:
    case ELEMENT_UNSIGNED:
        return machine_width || width == 1;
    case ELEMENT_BOOL:
        return width == 1;
    case ELEMENT_UTF32:
    case ELEMENT_BYTES:
        return width >= 1 && width <= LIMIT_CELL_BYTES;
    default:
        return false;
    }
}

static enum status parse_descr(const char *descr, struct ndarray *array, struct error *err)
{
    if (descr[1] == 'O') {
        return FAIL(err, STATUS_INVALID,
                    "%s holds Python objects, which are never loaded because that can run code; "
                    "save numbers with .astype(\"float32\") and text labels with .astype(str)",
                    array->name);
    }
    uint64_t width;
    if (strchr("<>|=", descr[0]) == NULL || !text_to_u64(descr + 2, &width) ||
        !is_supported(descr[1], width)) {
        return FAIL(err, STATUS_INVALID,
                    "%s has the type \"%s\", which cannot be read; convert it with "
                    ".astype(\"float32\")",
                    array->name, descr);
    }
    array->big_endian = descr[0] == '>';
    array->kind = (enum element_kind)descr[1];
    array->element_bytes = array->kind == ELEMENT_UTF32 ? 4 * width : width;
    return STATUS_OK;
}

/* Finds where the literal starts and ends. */
static bool find_header(const uint8_t *bytes, uint64_t size, size_t *start, uint64_t *end)
{
    if (size < 12 || memcmp(bytes, "\x93NUMPY", 6) != 0 || bytes[6] < 1 || bytes[6] > 3) {
        return false;
    }
    *start = bytes[6] == 1 ? 10 : 12;
    uint64_t length = 0;
    for (size_t at = *start; at > 8; at--) {
        length = length << 8 | bytes[at - 1];
    }
    *end = *start + length;
    return *end <= size && *end <= LIMIT_NPY_HEADER_BYTES;
}

static enum status parse_header(const char *name, const uint8_t *bytes, uint64_t size,
                                struct ndarray *out, struct error *err)
{
    char text[LIMIT_NPY_HEADER_BYTES] = "";
    size_t start = 0;
    uint64_t end = 0;
    if (find_header(bytes, size, &start, &end)) {
        memcpy(text, bytes + start, end - start);
    } else if (end > LIMIT_NPY_HEADER_BYTES) {
        char limit[BYTES_TEXT_SIZE];
        return FAIL(err, STATUS_INVALID,
                    "%s has a header longer than the limit of %s; save it again as a plain array",
                    name, text_from_bytes(LIMIT_NPY_HEADER_BYTES, limit));
    }
    *out = (struct ndarray){.name = name};
    struct literal literal = {.at = text};
    bool parsed = take_dictionary(&literal, out);
    if (literal.records) {
        return FAIL(err, STATUS_INVALID,
                    "%s holds records with named fields; save it as CSV, or as a plain array from "
                    "numpy.lib.recfunctions.structured_to_unstructured",
                    name);
    }
    if (!parsed) {
        return FAIL(err, STATUS_INVALID,
                    "%s does not start with a whole npy header of version 1 to 3; save it again "
                    "with NumPy",
                    name);
    }
    TRY(parse_descr(literal.descr, out, err));
    if (out->rank < 1 || out->rank > LIMIT_ARRAY_RANK) {
        return FAIL(err, STATUS_INVALID,
                    "%s has %zu dimensions; save it with 1 to %d, the examples first", name,
                    out->rank, LIMIT_ARRAY_RANK);
    }
    out->bytes = bytes + end;
    return STATUS_OK;
}

enum status npy_declared_size(const char *name, const uint8_t *bytes, size_t size, uint64_t *out,
                              struct error *err)
{
    struct ndarray array;
    TRY(parse_header(name, bytes, size, &array, err));
    TRY(ndarray_size(&array, out, err));
    *out += (uint64_t)(array.bytes - bytes);
    return STATUS_OK;
}

enum status npy_parse(const char *name, const uint8_t *bytes, uint64_t size, struct ndarray *out,
                      struct error *err)
{
    TRY(parse_header(name, bytes, size, out, err));
    return ndarray_check_size(out, size - (uint64_t)(out->bytes - bytes), err);
}
