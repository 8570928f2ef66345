/* Writes a safetensors header, byte for byte as the reference package does. Jansson cannot: it
 * spells control characters otherwise, and would need a tree many times the header's size. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "tensor/manifest_private.h"

/* Without `bytes` it only counts, which sizes the one allocation. */
struct writer {
    char *bytes;
    size_t size;
};

static void put_bytes(struct writer *writer, const void *bytes, size_t size)
{
    if (writer->bytes != NULL) {
        memcpy(writer->bytes + writer->size, bytes, size);
    }
    writer->size += size;
}

static void put(struct writer *writer, const char *text)
{
    put_bytes(writer, text, strlen(text));
}

static void put_escape(struct writer *writer, char c)
{
    static const char plain[] = "\"\\\b\f\n\r\t";
    static const char letters[] = "\"\\bfnrt";
    const char *known = strchr(plain, c);
    char escape[8];
    if (known != NULL) {
        (void)snprintf(escape, sizeof escape, "\\%c", letters[known - plain]);
    } else {
        (void)snprintf(escape, sizeof escape, "\\u%04x", (unsigned char)c);
    }
    put(writer, escape);
}

static void put_string(struct writer *writer, const char *text)
{
    put(writer, "\"");
    while (*text != '\0') {
        size_t length = 0;
        while ((unsigned char)text[length] >= ' ' && text[length] != '"' && text[length] != '\\') {
            length++;
        }
        put_bytes(writer, text, length);
        text += length;
        if (*text != '\0') {
            put_escape(writer, *text++);
        }
    }
    put(writer, "\"");
}

static void put_numbers(struct writer *writer, const uint64_t *numbers, size_t count)
{
    put(writer, "[");
    for (size_t i = 0; i < count; i++) {
        char digits[20];
        size_t start = sizeof digits;
        uint64_t rest = numbers[i];
        do {
            digits[--start] = (char)('0' + rest % 10);
            rest /= 10;
        } while (rest > 0);
        put(writer, i > 0 ? "," : "");
        put_bytes(writer, digits + start, sizeof digits - start);
    }
    put(writer, "]");
}

static void put_header(struct writer *writer, const struct manifest *manifest)
{
    const struct notes *notes = &manifest->notes;
    put(writer, "{");
    for (size_t i = 0; i < notes->count; i++) {
        put(writer, i == 0 ? "\"" METADATA_KEY "\":{" : ",");
        put_string(writer, notes->items[i].key);
        put(writer, ":");
        put_string(writer, notes->items[i].value);
    }
    put(writer, notes->count > 0 ? "}" : "");
    for (size_t i = 0; i < manifest->count; i++) {
        const struct tensor *tensor = &manifest->tensors[i];
        put(writer, i > 0 || notes->count > 0 ? "," : "");
        put_string(writer, tensor->name);
        put(writer, ":{\"dtype\":\"");
        put(writer, dtype_name(tensor->dtype));
        put(writer, "\",\"shape\":");
        put_numbers(writer, tensor->shape, tensor->rank);
        put(writer, ",\"data_offsets\":");
        put_numbers(writer, (uint64_t[]){tensor->offset, tensor->offset + tensor->bytes}, 2);
        put(writer, "}");
    }
    put(writer, "}");
    while (writer->size % 8 != 0) {
        put(writer, " ");
    }
}

enum status header_write(const struct manifest *manifest, char **out, size_t *out_size,
                         struct error *err)
{
    struct writer counter = {0};
    put_header(&counter, manifest);
    uint64_t length = counter.size;
    if (length > LIMIT_HEADER_BYTES) {
        char limit[BYTES_TEXT_SIZE];
        return FAIL(err, STATUS_INVALID,
                    "the list of tensors is longer than the limit of %s; use fewer tensors or "
                    "shorter names",
                    text_from_bytes(LIMIT_HEADER_BYTES, limit));
    }
    struct writer writer = {.bytes = malloc(LENGTH_BYTES + length)};
    if (writer.bytes == NULL) {
        return FAIL_MEMORY(err);
    }
    put_bytes(&writer, &length, LENGTH_BYTES);
    put_header(&writer, manifest);
    *out = writer.bytes;
    *out_size = writer.size;
    return STATUS_OK;
}
