/* Reads anybody's safetensors header.
 *
 * Jansson gets one key or one entry at a time, and only the braces, colons and commas between them
 * are read here. A tree of the whole header would take ten times its size for an honest model, and
 * gigabytes for a hostile one. */
#include <errno.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "base/json_text.h"
#include "base/text.h"
#include "tensor/manifest_private.h"

#define SAVE_AGAIN "; copy or save the model again"

struct parser {
    const char *at;
    const char *end;
    struct manifest *manifest;
    bool seen_metadata;
    const char *remedy; /* For the owner of a file; empty if the error has its own. */
    struct error *err;
};

#define FLAW(parser, ...)                                                                          \
    ((parser)->remedy = SAVE_AGAIN, FAIL((parser)->err, STATUS_MISMATCH, __VA_ARGS__))

/* What a manifest refuses is the blob's flaw. */
static enum status blame_blob(enum status status)
{
    return status == STATUS_INVALID ? STATUS_MISMATCH : status;
}

/* The next character that is not white space, or NUL at the end. */
static int peek(struct parser *parser)
{
    while (parser->at < parser->end && *parser->at != '\0' &&
           strchr(" \t\r\n", *parser->at) != NULL) {
        parser->at++;
    }
    return parser->at < parser->end ? *parser->at : '\0';
}

static bool take(struct parser *parser, char c)
{
    bool found = peek(parser) == c;
    parser->at += found;
    return found;
}

static enum status expect(struct parser *parser, char c)
{
    return take(parser, c) ? STATUS_OK
                           : FLAW(parser, "the header is not valid JSON: '%c' is missing", c);
}

/* Reads the value that comes next, if it starts with `opening` and fits `limit_bytes`. */
static enum status read_json(struct parser *parser, char opening, size_t limit_bytes, json_t **out)
{
    if (peek(parser) != opening) {
        return FLAW(parser, "the header lacks %s where one belongs",
                    opening == '"' ? "a string" : "a tensor's description");
    }
    size_t left = (size_t)(parser->end - parser->at);
    json_error_t problem;
    errno = 0;
    *out = json_parse(parser->at, left < limit_bytes ? left : limit_bytes,
                      JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK | JSON_REJECT_DUPLICATES, &problem);
    if (*out != NULL) {
        parser->at += problem.position;
        return STATUS_OK;
    }
    /* Jansson reports most failed allocations as bad syntax, or without a word. */
    if (errno == ENOMEM || problem.text[0] == '\0') {
        return FAIL_MEMORY(parser->err);
    }
    if (left > limit_bytes && (size_t)problem.position == limit_bytes) {
        char limit[BYTES_TEXT_SIZE];
        return FLAW(parser, "a tensor's description is longer than the limit of %s",
                    text_from_bytes(limit_bytes, limit));
    }
    return FLAW(parser, "the header is not valid JSON: %s", problem.text);
}

/* Calls `read_value` with the parser at each member's value. */
static enum status read_object(struct parser *parser,
                               enum status (*read_value)(struct parser *, const char *key))
{
    TRY(expect(parser, '{'));
    if (take(parser, '}')) {
        return STATUS_OK;
    }
    do {
        json_t *key = NULL;
        TRY(read_json(parser, '"', SIZE_MAX, &key));
        enum status status = expect(parser, ':');
        if (status == STATUS_OK) {
            status = read_value(parser, json_string_value(key));
        }
        json_decref(key);
        TRY(status);
    } while (take(parser, ','));
    return expect(parser, '}');
}

static enum status read_note(struct parser *parser, const char *key)
{
    json_t *value = NULL;
    TRY(read_json(parser, '"', SIZE_MAX, &value));
    enum status status =
        manifest_add_note(parser->manifest, key, json_string_value(value), parser->err);
    json_decref(value);
    return blame_blob(status);
}

static enum status read_metadata(struct parser *parser)
{
    if (parser->seen_metadata) {
        return FLAW(parser, "the header has " METADATA_KEY " twice");
    }
    parser->seen_metadata = true;
    if (peek(parser) == 'n' && parser->end - parser->at >= 4 &&
        memcmp(parser->at, "null", 4) == 0) {
        parser->at += 4;
        return STATUS_OK;
    }
    return read_object(parser, read_note);
}

static bool read_numbers(const json_t *list, uint64_t *out, size_t most, size_t *out_count)
{
    *out_count = json_array_size(list);
    if (!json_is_array(list) || *out_count > most) {
        return false;
    }
    for (size_t i = 0; i < *out_count; i++) {
        const json_t *item = json_array_get(list, i);
        if (!json_is_integer(item) || json_integer_value(item) < 0) {
            return false;
        }
        out[i] = (uint64_t)json_integer_value(item);
    }
    return true;
}

static enum status add_tensor(struct parser *parser, const char *name, const json_t *entry)
{
    struct manifest *manifest = parser->manifest;
    const char *spelled = json_string_value(json_object_get(entry, "dtype"));
    enum dtype dtype;
    uint64_t shape[LIMIT_TENSOR_RANK];
    uint64_t range[2];
    size_t rank;
    size_t ends;
    if (spelled == NULL) {
        return FLAW(parser, "tensor %.200s has no dtype", name);
    }
    if (!dtype_parse(spelled, &dtype)) {
        parser->remedy = "; convert it to F32, F16 or BF16";
        return FAIL(parser->err, STATUS_MISMATCH,
                    "tensor %.200s has the dtype %.40s, which is not supported", name, spelled);
    }
    if (!read_numbers(json_object_get(entry, "shape"), shape, COUNT_OF(shape), &rank)) {
        return FLAW(parser, "the shape of tensor %.200s is not a list of at most %d sizes", name,
                    LIMIT_TENSOR_RANK);
    }
    if (!read_numbers(json_object_get(entry, "data_offsets"), range, 2, &ends) || ends != 2 ||
        range[0] > range[1]) {
        return FLAW(parser, "the data_offsets of tensor %.200s are not a start and an end", name);
    }
    TRY(blame_blob(manifest_add(manifest, name, dtype, shape, rank, parser->err)));
    struct tensor *tensor = &manifest->tensors[manifest->count - 1];
    tensor->offset = manifest->data_offset + range[0];
    if (tensor->bytes != range[1] - range[0]) {
        char text[TENSOR_TEXT_SIZE];
        return FLAW(parser, "tensor %.200s is %s, which takes %" PRIu64 " bytes, but has %" PRIu64,
                    name, tensor_describe(tensor, text), tensor->bytes, range[1] - range[0]);
    }
    return STATUS_OK;
}

static enum status read_member(struct parser *parser, const char *key)
{
    if (strcmp(key, METADATA_KEY) == 0) {
        return read_metadata(parser);
    }
    json_t *entry = NULL;
    TRY(read_json(parser, '{', LIMIT_HEADER_ENTRY_BYTES, &entry));
    enum status status = add_tensor(parser, key, entry);
    json_decref(entry);
    return status;
}

/* Empty tensors come first at their offset, in the canonical order. */
static int compare_places(const void *a, const void *b)
{
    const struct tensor *first = a;
    const struct tensor *second = b;
    if (first->offset != second->offset) {
        return first->offset < second->offset ? -1 : 1;
    }
    if (first->bytes != second->bytes) {
        return first->bytes < second->bytes ? -1 : 1;
    }
    int order = dtype_file_order(first->dtype) - dtype_file_order(second->dtype);
    return order != 0 ? order : strcmp(first->name, second->name);
}

static enum status check_coverage(struct parser *parser, uint64_t blob_bytes)
{
    struct manifest *manifest = parser->manifest;
    if (manifest->count > 1) {
        qsort(manifest->tensors, manifest->count, sizeof *manifest->tensors, compare_places);
    }
    TRY(blame_blob(manifest_index(manifest, parser->err)));
    uint64_t covered = manifest->data_offset;
    for (size_t i = 0; i < manifest->count; i++) {
        const struct tensor *tensor = &manifest->tensors[i];
        if (tensor->offset < covered) {
            return FLAW(parser, "tensors %.200s and %.200s overlap", tensor[-1].name, tensor->name);
        }
        if (tensor->offset > covered) {
            return FLAW(parser, "the data has a gap before tensor %.200s", tensor->name);
        }
        covered += tensor->bytes;
    }
    if (covered > blob_bytes) {
        return FLAW(parser, "the data is cut short, at %" PRIu64 " of %" PRIu64 " bytes",
                    blob_bytes, covered);
    }
    if (covered < blob_bytes) {
        return FLAW(parser, "%" PRIu64 " stray bytes follow the last tensor", blob_bytes - covered);
    }
    manifest->blob_bytes = blob_bytes;
    return STATUS_OK;
}

static enum status parse(struct parser *parser, const struct blob *blob, uint64_t length,
                         void *scratch)
{
    const void *text;
    TRY(blob_view(blob, LENGTH_BYTES, length, scratch, &text, parser->err));
    TRY(manifest_create(&parser->manifest, parser->err));
    parser->manifest->data_offset = LENGTH_BYTES + length;
    parser->at = text;
    parser->end = parser->at + length;
    TRY(read_object(parser, read_member));
    (void)peek(parser);
    if (parser->at != parser->end) {
        return FLAW(parser, "the header goes on after its JSON");
    }
    return check_coverage(parser, blob_ref(blob)->size);
}

/* The first bytes of a blob. */
struct opening {
    unsigned char bytes[SNIFF_BYTES];
    size_t size;
    uint64_t header_length; /* Zero unless they look like safetensors. */
};

static enum status read_opening(const struct blob *blob, struct opening *out, struct error *err)
{
    uint64_t blob_bytes = blob_ref(blob)->size;
    *out = (struct opening){.size = blob_bytes < SNIFF_BYTES ? blob_bytes : SNIFF_BYTES};
    TRY(blob_read(blob, 0, out->bytes, out->size, err));
    uint64_t length;
    memcpy(&length, out->bytes, sizeof length);
    if (out->bytes[LENGTH_BYTES] == '{' && length <= UINT32_MAX) {
        out->header_length = length;
    }
    return STATUS_OK;
}

static enum status read_header(struct parser *parser, const struct blob *blob, uint64_t length,
                               uint64_t limit_bytes, struct manifest **out)
{
    if (length > limit_bytes) {
        return FLAW(parser, "the header has %" PRIu64 " bytes, more than the limit of %" PRIu64,
                    length, limit_bytes);
    }
    if (length > blob_ref(blob)->size - LENGTH_BYTES) {
        return FLAW(parser, "the header is cut short");
    }
    void *scratch = malloc(blob_memory(blob) != NULL ? 1 : length);
    enum status status =
        scratch == NULL ? FAIL_MEMORY(parser->err) : parse(parser, blob, length, scratch);
    free(scratch);
    if (status != STATUS_OK) {
        manifest_destroy(parser->manifest);
        return status;
    }
    *out = parser->manifest;
    return STATUS_OK;
}

enum status header_read(const struct blob *blob, uint64_t limit_bytes, struct manifest **out,
                        struct error *err)
{
    struct opening opening;
    TRY(read_opening(blob, &opening, err));
    if (opening.header_length == 0) {
        return FAIL(err, STATUS_MISMATCH, "the safetensors header is missing");
    }
    return read_header(&(struct parser){.err = err}, blob, opening.header_length, limit_bytes, out);
}

enum status manifest_read(const struct blob *blob, struct manifest **out, struct error *err)
{
    struct opening opening;
    TRY(read_opening(blob, &opening, err));
    if (opening.header_length == 0) {
        return FAIL(err, STATUS_INVALID, "%s %s", blob_name(blob),
                    file_kind_advice(opening.bytes, opening.size));
    }
    struct parser parser = {.remedy = "", .err = err};
    enum status status = read_header(&parser, blob, opening.header_length, LIMIT_HEADER_BYTES, out);
    if (status == STATUS_MISMATCH) {
        return FAIL(err, STATUS_INVALID, "%s: %s%s", blob_name(blob), err->message, parser.remedy);
    }
    return status;
}
