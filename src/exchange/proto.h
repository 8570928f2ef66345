/* The wire format of Protocol Buffers, as far as TensorBoard's events use it. Any thread. */
#ifndef ROUNDEL_EXCHANGE_PROTO_H
#define ROUNDEL_EXCHANGE_PROTO_H

#include "base/blob.h"
#include "base/piece.h"

/* Zero it to start, and free `buffer.bytes`. Once memory has been short, calls do nothing. */
struct proto {
    struct buffer buffer;
    bool failed;
};

void proto_raw(struct proto *out, const void *bytes, size_t size);
void proto_integer(struct proto *out, unsigned number, int64_t value);
void proto_float(struct proto *out, unsigned number, float value);
void proto_double(struct proto *out, unsigned number, double value);
void proto_bytes(struct proto *out, unsigned number, const void *bytes, size_t size);
void proto_text(struct proto *out, unsigned number, const char *text);

/* All that is written between the two is the content of field `number`. */
size_t proto_begin(struct proto *out, unsigned number);
void proto_end(struct proto *out, size_t begun);

enum proto_type { PROTO_VARINT = 0, PROTO_FIXED64 = 1, PROTO_BYTES = 2, PROTO_FIXED32 = 5 };

struct proto_field {
    uint64_t number;
    enum proto_type type;
    uint64_t integer;   /* Of a varint; else 0. */
    double real;        /* Of a fixed field, read as a double or a float; else 0. */
    struct piece bytes; /* Of the value, whatever its type. */
};

/* These take one off the front. False at the end, or if what is left is malformed. */
bool proto_take(struct piece *from, struct proto_field *out);
bool proto_take_value(struct piece *from, enum proto_type type, struct proto_field *out);

/* The last field of that number; all zero, with a NULL `bytes.bytes`, if there is none. */
struct proto_field proto_find(struct piece message, unsigned number);

/* Reads a repeated field, packed or not. Zero it, and set the first three members. */
struct proto_list {
    struct piece message;
    unsigned number;
    enum proto_type type;
    struct piece packed;
};

bool proto_list_take(struct proto_list *list, struct proto_field *out);

#endif
