#include "exchange/proto.h"

#include <string.h>

enum { VARINT_BYTES = 10 };

void proto_raw(struct proto *out, const void *bytes, size_t size)
{
    struct error ignored;
    struct sink sink = buffer_sink(&out->buffer);
    out->failed = out->failed || sink.write(sink.context, bytes, size, &ignored) != STATUS_OK;
}

static size_t spell_varint(uint64_t value, uint8_t out[VARINT_BYTES])
{
    size_t size = 0;
    for (; value >= 0x80; value >>= 7) {
        out[size++] = (uint8_t)(value | 0x80);
    }
    out[size++] = (uint8_t)value;
    return size;
}

static void add_varint(struct proto *out, uint64_t value)
{
    uint8_t bytes[VARINT_BYTES];
    proto_raw(out, bytes, spell_varint(value, bytes));
}

void proto_integer(struct proto *out, unsigned number, int64_t value)
{
    add_varint(out, number << 3 | PROTO_VARINT);
    add_varint(out, (uint64_t)value);
}

void proto_float(struct proto *out, unsigned number, float value)
{
    add_varint(out, number << 3 | PROTO_FIXED32);
    proto_raw(out, &value, sizeof value);
}

void proto_double(struct proto *out, unsigned number, double value)
{
    add_varint(out, number << 3 | PROTO_FIXED64);
    proto_raw(out, &value, sizeof value);
}

void proto_bytes(struct proto *out, unsigned number, const void *bytes, size_t size)
{
    add_varint(out, number << 3 | PROTO_BYTES);
    add_varint(out, size);
    proto_raw(out, bytes, size);
}

void proto_text(struct proto *out, unsigned number, const char *text)
{
    proto_bytes(out, number, text, strlen(text));
}

size_t proto_begin(struct proto *out, unsigned number)
{
    add_varint(out, number << 3 | PROTO_BYTES);
    return out->buffer.size;
}

void proto_end(struct proto *out, size_t begun)
{
    uint8_t length[VARINT_BYTES];
    size_t content_bytes = out->buffer.size - begun;
    size_t length_bytes = spell_varint(content_bytes, length);
    proto_raw(out, length, length_bytes);
    if (!out->failed) {
        memmove(out->buffer.bytes + begun + length_bytes, out->buffer.bytes + begun, content_bytes);
        memcpy(out->buffer.bytes + begun, length, length_bytes);
    }
}

static bool take_bytes(struct piece *from, uint64_t size, struct piece *out)
{
    if (size > from->size) {
        return false;
    }
    *out = (struct piece){from->bytes, size};
    *from = (struct piece){(const char *)from->bytes + size, from->size - size};
    return true;
}

static bool take_varint(struct piece *from, struct proto_field *out)
{
    const uint8_t *bytes = from->bytes;
    for (size_t i = 0; i < from->size && i < VARINT_BYTES; i++) {
        out->integer |= (uint64_t)(bytes[i] & 0x7F) << 7 * i;
        if (bytes[i] < 0x80) {
            return take_bytes(from, i + 1, &out->bytes);
        }
    }
    return false;
}

bool proto_take_value(struct piece *from, enum proto_type type, struct proto_field *out)
{
    struct proto_field length = {0};
    float narrow;
    *out = (struct proto_field){.type = type};
    if (type == PROTO_VARINT) {
        return take_varint(from, out);
    }
    if (type == PROTO_FIXED64 && take_bytes(from, sizeof out->real, &out->bytes)) {
        memcpy(&out->real, out->bytes.bytes, sizeof out->real);
        return true;
    }
    if (type == PROTO_FIXED32 && take_bytes(from, sizeof narrow, &out->bytes)) {
        memcpy(&narrow, out->bytes.bytes, sizeof narrow);
        out->real = narrow;
        return true;
    }
    return type == PROTO_BYTES && take_varint(from, &length) &&
           take_bytes(from, length.integer, &out->bytes);
}

bool proto_take(struct piece *from, struct proto_field *out)
{
    struct piece rest = *from;
    struct proto_field key = {0};
    if (!take_varint(&rest, &key) ||
        !proto_take_value(&rest, (enum proto_type)(key.integer & 7), out)) {
        return false;
    }
    out->number = key.integer >> 3;
    *from = rest;
    return true;
}

struct proto_field proto_find(struct piece message, unsigned number)
{
    struct proto_field found = {0};
    for (struct proto_field field; proto_take(&message, &field);) {
        if (field.number == number) {
            found = field;
        }
    }
    return found;
}

bool proto_list_take(struct proto_list *list, struct proto_field *out)
{
    while (!proto_take_value(&list->packed, list->type, out)) {
        if (!proto_take(&list->message, out)) {
            return false;
        }
        bool wanted = out->number == list->number;
        if (wanted && out->type == list->type) {
            return true;
        }
        list->packed = wanted && out->type == PROTO_BYTES ? out->bytes : (struct piece){0};
    }
    return true;
}
