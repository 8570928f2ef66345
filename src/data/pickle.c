/* A pickle is a program for a stack machine, without jumps. Each opcode adds at most one value, and
 * nothing is copied or walked twice, so time and memory follow the file's size. */
#include "data/pickle.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/text.h"
#include "data/pickle_state.h"

enum { PROTOCOL_MAX = 5 };
#define MARK 0 /* On the stack, where no value has that number. */

struct machine {
    const char *name;
    const uint8_t *start;
    const uint8_t *opcode;
    const uint8_t *at;
    const uint8_t *end;
    struct pickle *pickle;
    uint32_t *stack;
    size_t depth;
    size_t stack_capacity;
    uint32_t *memo;
    size_t memo_count;
    size_t memo_capacity;
    struct error *err;
};

#define FAIL_DAMAGED(m)                                                                            \
    (error_format((m)->err,                                                                        \
                  "%s is not a whole pickle of plain data (see byte %td); copy it again, or save " \
                  "it as CSV",                                                                     \
                  (m)->name, (m)->opcode - (m)->start),                                            \
     STATUS_INVALID)
#define FAIL_LARGE(m)                                                                              \
    (error_format((m)->err, "%s holds more than the limit of %d values; use fewer", (m)->name,     \
                  LIMIT_PICKLE_VALUES),                                                            \
     STATUS_INVALID)

static enum status take(struct machine *m, uint64_t size, const uint8_t **out)
{
    if (size > (uint64_t)(m->end - m->at)) {
        return FAIL_DAMAGED(m);
    }
    *out = m->at;
    m->at += size;
    return STATUS_OK;
}

static enum status take_unsigned(struct machine *m, size_t size, uint64_t *out)
{
    const uint8_t *bytes;
    TRY(take(m, size, &bytes));
    *out = pickle_little_endian(bytes, size);
    return STATUS_OK;
}

static enum status take_line(struct machine *m, enum text_form form, struct pickle_value *out)
{
    const uint8_t *newline = memchr(m->at, '\n', (size_t)(m->end - m->at));
    if (newline == NULL) {
        return FAIL_DAMAGED(m);
    }
    *out = (struct pickle_value){
        .kind = PICKLE_TEXT, .form = form, .count = (uint32_t)(newline - m->at), .text = m->at};
    m->at = newline + 1;
    return STATUS_OK;
}

static enum status push_number(struct machine *m, uint32_t number)
{
    if (m->depth == LIMIT_PICKLE_VALUES) {
        return FAIL_LARGE(m);
    }
    if (!array_reserve(&m->stack, &m->stack_capacity, m->depth + 1, sizeof *m->stack)) {
        return FAIL_MEMORY(m->err);
    }
    m->stack[m->depth++] = number;
    return STATUS_OK;
}

static enum status add_value(struct machine *m, struct pickle_value value, uint32_t *out)
{
    struct pickle *pickle = m->pickle;
    if (pickle->value_count > LIMIT_PICKLE_VALUES) {
        return FAIL_LARGE(m);
    }
    if (!array_reserve(&pickle->values, &pickle->value_capacity, pickle->value_count + 1,
                       sizeof value)) {
        return FAIL_MEMORY(m->err);
    }
    *out = (uint32_t)pickle->value_count++;
    pickle->values[*out] = value;
    return STATUS_OK;
}

static enum status push(struct machine *m, struct pickle_value value)
{
    uint32_t number = 0;
    TRY(add_value(m, value, &number));
    return push_number(m, number);
}

/* The value `below` places under the top of the stack. It moves when another is added. */
static enum status peek(const struct machine *m, size_t below, struct pickle_value **out)
{
    if (below >= m->depth || m->stack[m->depth - 1 - below] == MARK) {
        return FAIL_DAMAGED(m);
    }
    *out = &m->pickle->values[m->stack[m->depth - 1 - below]];
    return STATUS_OK;
}

/* Protocol 0 writes numbers as lines. */
static enum status take_decimal(struct machine *m, bool real, struct pickle_value *out)
{
    struct pickle_value line;
    TRY(take_line(m, TEXT_BYTES, &line));
    char text[LIMIT_NUMBER_BYTES] = "";
    size_t size = line.count - (line.count > 0 && line.text[line.count - 1] == 'L');
    memcpy(text, line.text, size < sizeof text ? size : sizeof text - 1);
    bool negative = text[0] == '-';
    uint64_t magnitude;
    *out = (struct pickle_value){.kind = PICKLE_OTHER};
    if (real) {
        out->kind = PICKLE_REAL;
        out->real = text_to_double(text, &out->real) ? out->real : NAN;
    } else if (text_to_u64(text + negative, &magnitude) && magnitude <= INT64_MAX) {
        out->kind = PICKLE_INTEGER;
        out->integer = negative ? -(int64_t)magnitude : (int64_t)magnitude;
    }
    return STATUS_OK;
}

static enum status push_decimal(struct machine *m, bool real)
{
    struct pickle_value value;
    TRY(take_decimal(m, real, &value));
    return push(m, value);
}

static enum status push_integer(struct machine *m, uint64_t size, bool is_signed)
{
    const uint8_t *bytes;
    TRY(take(m, size, &bytes));
    if (size > sizeof(int64_t)) {
        return push(m, (struct pickle_value){.kind = PICKLE_OTHER});
    }
    uint64_t bits = pickle_little_endian(bytes, size);
    int64_t integer = is_signed ? pickle_signed(bits, size) : (int64_t)bits;
    return push(m, (struct pickle_value){.kind = PICKLE_INTEGER, .integer = integer});
}

static enum status push_long(struct machine *m, size_t length_bytes)
{
    uint64_t size;
    TRY(take_unsigned(m, length_bytes, &size));
    return push_integer(m, size, true);
}

static enum status push_double(struct machine *m)
{
    uint64_t bits;
    TRY(take_unsigned(m, sizeof bits, &bits));
    bits = __builtin_bswap64(bits);
    struct pickle_value value = {.kind = PICKLE_REAL};
    memcpy(&value.real, &bits, sizeof bits);
    return push(m, value);
}

static enum status push_text(struct machine *m, size_t length_bytes, enum text_form form)
{
    uint64_t size;
    struct pickle_value value = {.kind = PICKLE_TEXT, .form = form};
    TRY(take_unsigned(m, length_bytes, &size));
    TRY(take(m, size, &value.text));
    value.count = (uint32_t)size;
    return push(m, value);
}

static enum status push_line(struct machine *m, enum text_form form)
{
    struct pickle_value value;
    TRY(take_line(m, form, &value));
    if (form == TEXT_BYTE_ESCAPES) { /* Python 2 puts it in quotes. */
        if (value.count < 2) {
            return FAIL_DAMAGED(m);
        }
        value.text++;
        value.count -= 2;
    }
    return push(m, value);
}

/* How many values lie above the last mark, which is taken from under them. */
static enum status take_mark(struct machine *m, size_t *out)
{
    size_t count = 0;
    while (count < m->depth && m->stack[m->depth - 1 - count] != MARK) {
        count++;
    }
    if (count == m->depth) {
        return FAIL_DAMAGED(m);
    }
    m->depth--;
    memmove(m->stack + m->depth - count, m->stack + m->depth - count + 1, count * sizeof *m->stack);
    *out = count;
    return STATUS_OK;
}

/* Moves the top `count` values into a container. A set keeps none. */
static enum status move_items(struct machine *m, struct pickle_value *container, size_t count)
{
    struct pickle *pickle = m->pickle;
    if (count > m->depth || (container->kind == PICKLE_DICT && count % 2 != 0)) {
        return FAIL_DAMAGED(m);
    }
    if (pickle->link_count + count > LIMIT_PICKLE_VALUES) {
        return FAIL_LARGE(m);
    }
    if (!array_reserve(&pickle->links, &pickle->link_capacity, pickle->link_count + count,
                       sizeof *pickle->links)) {
        return FAIL_MEMORY(m->err);
    }
    m->depth -= count;
    for (size_t i = 0; container->kind != PICKLE_OTHER && i < count; i++) {
        uint32_t link = (uint32_t)pickle->link_count++;
        pickle->links[link] = (struct pickle_link){.value = m->stack[m->depth + i]};
        if (pickle->links[link].value == MARK) {
            return FAIL_DAMAGED(m);
        }
        *(container->count++ == 0 ? &container->items.first
                                  : &pickle->links[container->items.last].next) = link;
        container->items.last = link;
    }
    return STATUS_OK;
}

#define MARKED SIZE_MAX /* For a count: all above the last mark. */

static enum status gather(struct machine *m, enum pickle_kind kind, size_t count)
{
    if (count == MARKED) {
        TRY(take_mark(m, &count));
    }
    struct pickle_value container = {.kind = kind};
    TRY(move_items(m, &container, count));
    return push(m, container);
}

static enum status extend(struct machine *m, enum pickle_kind kind, size_t count)
{
    if (count == MARKED) {
        TRY(take_mark(m, &count));
    }
    struct pickle_value *container;
    TRY(peek(m, count, &container));
    return container->kind == kind ? move_items(m, container, count) : FAIL_DAMAGED(m);
}

/* Of `size` bytes, or a line if that is 0. */
static enum status take_memo_key(struct machine *m, size_t size, uint64_t *out)
{
    if (size > 0) {
        return take_unsigned(m, size, out);
    }
    struct pickle_value key;
    TRY(take_decimal(m, false, &key));
    *out = (uint64_t)key.integer;
    return key.kind == PICKLE_INTEGER ? STATUS_OK : FAIL_DAMAGED(m);
}

/* Picklers count keys up from 0 or 1, so a key is never above the bytes read so far. */
static enum status remember(struct machine *m, uint64_t key)
{
    struct pickle_value *top;
    TRY(peek(m, 0, &top));
    if (key > (uint64_t)(m->at - m->start) || key > LIMIT_PICKLE_VALUES) {
        return key > (uint64_t)(m->at - m->start) ? FAIL_DAMAGED(m) : FAIL_LARGE(m);
    }
    if (!array_reserve(&m->memo, &m->memo_capacity, key + 1, sizeof *m->memo)) {
        return FAIL_MEMORY(m->err);
    }
    for (; m->memo_count <= key; m->memo_count++) {
        m->memo[m->memo_count] = 0;
    }
    m->memo[key] = m->stack[m->depth - 1];
    return STATUS_OK;
}

static enum status put(struct machine *m, size_t key_bytes)
{
    uint64_t key;
    TRY(take_memo_key(m, key_bytes, &key));
    return remember(m, key);
}

static enum status get(struct machine *m, size_t key_bytes)
{
    uint64_t key;
    TRY(take_memo_key(m, key_bytes, &key));
    return key < m->memo_count && m->memo[key] != 0 ? push_number(m, m->memo[key])
                                                    : FAIL_DAMAGED(m);
}

static enum status push_callable(struct machine *m, const struct pickle_value *module,
                                 const struct pickle_value *name)
{
    struct pickle_value callable;
    if (module->kind != PICKLE_TEXT || name->kind != PICKLE_TEXT) {
        return FAIL_DAMAGED(m);
    }
    if (pickle_name_callable(module, name, &callable)) {
        return push(m, callable);
    }
    return FAIL(m->err, STATUS_INVALID,
                "%s asks to call %.*s.%.*s, and only plain data and NumPy's scalars are read; "
                "nothing was run. Save it with plain dicts and lists, or as CSV",
                m->name, module->count < 80 ? (int)module->count : 80, (const char *)module->text,
                name->count < 80 ? (int)name->count : 80, (const char *)name->text);
}

static enum status name_by_lines(struct machine *m)
{
    struct pickle_value module;
    struct pickle_value name;
    TRY(take_line(m, TEXT_BYTES, &module));
    TRY(take_line(m, TEXT_BYTES, &name));
    return push_callable(m, &module, &name);
}

/* The opcodes that work on the top two values. */
static enum status combine(struct machine *m, uint8_t opcode)
{
    struct pickle_value *lower;
    struct pickle_value *upper;
    TRY(peek(m, 1, &lower));
    TRY(peek(m, 0, &upper));
    if (opcode == 'b') {
        m->depth--;
        return pickle_set_state(m->pickle, lower, upper) ? STATUS_OK : FAIL_DAMAGED(m);
    }
    m->depth -= 2;
    if (opcode != 'R') {
        return push_callable(m, lower, upper);
    }
    struct pickle_value result;
    return pickle_apply(m->pickle, lower, upper, &result) ? push(m, result) : FAIL_DAMAGED(m);
}

static enum status drop(struct machine *m, size_t count)
{
    if (count == MARKED) {
        TRY(take_mark(m, &count));
    }
    return move_items(m, &(struct pickle_value){.kind = PICKLE_OTHER}, count);
}

static enum status check_protocol(struct machine *m)
{
    uint64_t protocol;
    TRY(take_unsigned(m, 1, &protocol));
    return protocol <= PROTOCOL_MAX
               ? STATUS_OK
               : FAIL(m->err, STATUS_INVALID,
                      "%s has pickle protocol %d; save it with protocol %d or lower", m->name,
                      (int)protocol, PROTOCOL_MAX);
}

/* The names are those of Python's pickletools. */
static enum status step(struct machine *m, uint8_t opcode)
{
    const uint8_t *skipped;
    /* clang-format off */
    switch (opcode) {
    case 0x80: return check_protocol(m);                       /* PROTO */
    case 0x95: return take(m, 8, &skipped);                    /* FRAME */
    case '(':  return push_number(m, MARK);                    /* MARK */
    case '0':  return drop(m, 1);                              /* POP */
    case '1':  return drop(m, MARKED);                         /* POP_MARK */
    case 'N':                                                  /* NONE */
    case 0x8F: return gather(m, PICKLE_OTHER, 0);              /* EMPTY_SET */
    case 0x88:                                                 /* NEWTRUE */
    case 0x89:                                                 /* NEWFALSE */
        return push(m, (struct pickle_value){.kind = PICKLE_INTEGER, .integer = opcode == 0x88});
    case 'I':                                                  /* INT */
    case 'L':  return push_decimal(m, false);                  /* LONG */
    case 'F':  return push_decimal(m, true);                   /* FLOAT */
    case 'K':  return push_integer(m, 1, false);               /* BININT1 */
    case 'M':  return push_integer(m, 2, false);               /* BININT2 */
    case 'J':  return push_integer(m, 4, true);                /* BININT */
    case 0x8A: return push_long(m, 1);                         /* LONG1 */
    case 0x8B: return push_long(m, 4);                         /* LONG4 */
    case 'G':  return push_double(m);                          /* BINFLOAT */
    case 'S':  return push_line(m, TEXT_BYTE_ESCAPES);         /* STRING */
    case 'V':  return push_line(m, TEXT_UNICODE_ESCAPES);      /* UNICODE */
    case 'U':                                                  /* SHORT_BINSTRING */
    case 'C':  return push_text(m, 1, TEXT_BYTES);             /* SHORT_BINBYTES */
    case 'T':                                                  /* BINSTRING */
    case 'B':  return push_text(m, 4, TEXT_BYTES);             /* BINBYTES */
    case 0x8E:                                                 /* BINBYTES8 */
    case 0x96: return push_text(m, 8, TEXT_BYTES);             /* BYTEARRAY8 */
    case 0x8C: return push_text(m, 1, TEXT_UTF8);              /* SHORT_BINUNICODE */
    case 'X':  return push_text(m, 4, TEXT_UTF8);              /* BINUNICODE */
    case 0x8D: return push_text(m, 8, TEXT_UTF8);              /* BINUNICODE8 */
    case ']':                                                  /* EMPTY_LIST */
    case ')':  return gather(m, PICKLE_LIST, 0);               /* EMPTY_TUPLE */
    case 0x85:                                                 /* TUPLE1 */
    case 0x86:                                                 /* TUPLE2 */
    case 0x87: return gather(m, PICKLE_LIST, opcode - 0x84U);  /* TUPLE3 */
    case 'l':                                                  /* LIST */
    case 't':  return gather(m, PICKLE_LIST, MARKED);          /* TUPLE */
    case '}':  return gather(m, PICKLE_DICT, 0);               /* EMPTY_DICT */
    case 'd':  return gather(m, PICKLE_DICT, MARKED);          /* DICT */
    case 0x91: return gather(m, PICKLE_OTHER, MARKED);         /* FROZENSET */
    case 'a':  return extend(m, PICKLE_LIST, 1);               /* APPEND */
    case 'e':  return extend(m, PICKLE_LIST, MARKED);          /* APPENDS */
    case 's':  return extend(m, PICKLE_DICT, 2);               /* SETITEM */
    case 'u':  return extend(m, PICKLE_DICT, MARKED);          /* SETITEMS */
    case 0x90: return extend(m, PICKLE_OTHER, MARKED);         /* ADDITEMS */
    case 'p':  return put(m, 0);                               /* PUT */
    case 'q':  return put(m, 1);                               /* BINPUT */
    case 'r':  return put(m, 4);                               /* LONG_BINPUT */
    case 0x94: return remember(m, m->memo_count);              /* MEMOIZE */
    case 'g':  return get(m, 0);                               /* GET */
    case 'h':  return get(m, 1);                               /* BINGET */
    case 'j':  return get(m, 4);                               /* LONG_BINGET */
    case 'c':  return name_by_lines(m);                        /* GLOBAL */
    case 0x93:                                                 /* STACK_GLOBAL */
    case 'R':                                                  /* REDUCE */
    case 'b':  return combine(m, opcode);                      /* BUILD */
    case 'i':                                                  /* INST, which is only named */
        TRY(name_by_lines(m));
        return FAIL_DAMAGED(m);
    default:   return FAIL_DAMAGED(m);
    }
    /* clang-format on */
}

static enum status run(struct machine *m)
{
    uint32_t none;
    TRY(add_value(m, (struct pickle_value){0}, &none));
    m->pickle->link_count = 1;
    for (;;) {
        const uint8_t *opcode;
        m->opcode = m->at;
        TRY(take(m, 1, &opcode));
        if (*opcode == '.') {
            break;
        }
        TRY(step(m, *opcode));
    }
    if (m->depth != 1 || m->stack[0] == MARK) {
        return FAIL_DAMAGED(m);
    }
    m->pickle->root = m->stack[0];
    m->opcode = m->at;
    return m->at == m->end ? STATUS_OK : FAIL_DAMAGED(m);
}

bool pickle_is_likely(const uint8_t *bytes, size_t size)
{
    /* Protocols 0 and 1 have no signature, and can be all text. */
    return size > 0 && (bytes[0] == 0x80 || bytes[0] == '}' || bytes[0] == ']' ||
                        (size > 2 && memcmp(bytes, "(dp", 3) == 0) ||
                        ((bytes[0] == '(' || bytes[0] == 'c') && bytes[size - 1] == '.'));
}

enum status pickle_parse(const char *name, const uint8_t *bytes, size_t size, struct pickle **out,
                         struct error *err)
{
    struct machine m = {.name = name, .start = bytes, .at = bytes, .end = bytes + size, .err = err};
    if (size > UINT32_MAX) {
        return FAIL_LARGE(&m);
    }
    m.pickle = calloc(1, sizeof *m.pickle);
    enum status status = m.pickle != NULL ? run(&m) : FAIL_MEMORY(err);
    free(m.stack);
    free(m.memo);
    if (status != STATUS_OK) {
        pickle_destroy(m.pickle);
        return status;
    }
    *out = m.pickle;
    return STATUS_OK;
}

void pickle_destroy(struct pickle *pickle)
{
    if (pickle != NULL) {
        free(pickle->values);
        free(pickle->links);
        free(pickle);
    }
}

const struct pickle_value *pickle_root(const struct pickle *pickle)
{
    return &pickle->values[pickle->root];
}

struct pickle_cursor pickle_items(const struct pickle *pickle, const struct pickle_value *container)
{
    bool holds = container->kind == PICKLE_LIST || container->kind == PICKLE_DICT;
    return (struct pickle_cursor){pickle, holds ? container->items.first : 0};
}

const struct pickle_value *pickle_next(struct pickle_cursor *cursor)
{
    if (cursor->next == 0) {
        return NULL;
    }
    struct pickle_link link = cursor->pickle->links[cursor->next];
    cursor->next = link.next;
    return &cursor->pickle->values[link.value];
}

const struct pickle_value *pickle_find(const struct pickle *pickle, const struct pickle_value *dict,
                                       const char *key)
{
    const struct pickle_value *found = NULL;
    struct pickle_cursor cursor = pickle_items(pickle, dict);
    while (dict->kind == PICKLE_DICT && cursor.next != 0) {
        bool matches = pickle_text_is(pickle_next(&cursor), key);
        const struct pickle_value *value = pickle_next(&cursor);
        found = matches ? value : found;
    }
    return found;
}

bool pickle_number(const struct pickle_value *value, double *out)
{
    if (value == NULL || (value->kind != PICKLE_INTEGER && value->kind != PICKLE_REAL)) {
        return false;
    }
    *out = value->kind == PICKLE_REAL ? value->real : (double)value->integer;
    return true;
}
