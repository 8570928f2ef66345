/* The calls by which pickles spell plain data, worked out here instead of being made. */
#include <string.h>

#include "base/text.h"
#include "data/pickle_state.h"

enum callable { CALL_SCALAR, CALL_DTYPE, CALL_ENCODE, CALL_BYTES, CALL_SET };
enum { SCALAR_BYTES_MAX = 8 };

static const struct {
    const char *module;
    const char *name;
    enum callable callable;
} callables[] = {
    {"numpy.core.multiarray", "scalar", CALL_SCALAR},
    {"numpy._core.multiarray", "scalar", CALL_SCALAR},
    {"numpy", "dtype", CALL_DTYPE},
    /* Protocols before 3 have no opcode for bytes, and those before 4 none for sets. */
    {"_codecs", "encode", CALL_ENCODE},
    {"__builtin__", "bytes", CALL_BYTES},
    {"__builtin__", "set", CALL_SET},
    {"__builtin__", "frozenset", CALL_SET},
    {"builtins", "set", CALL_SET},
    {"builtins", "frozenset", CALL_SET},
};

bool pickle_text_is(const struct pickle_value *value, const char *text)
{
    return value != NULL && value->kind == PICKLE_TEXT && value->count == strlen(text) &&
           memcmp(value->text, text, value->count) == 0;
}

bool pickle_name_callable(const struct pickle_value *module, const struct pickle_value *name,
                          struct pickle_value *out)
{
    for (size_t i = 0; i < COUNT_OF(callables); i++) {
        if (pickle_text_is(module, callables[i].module) &&
            pickle_text_is(name, callables[i].name)) {
            *out = (struct pickle_value){.kind = PICKLE_CALLABLE, .form = callables[i].callable};
            return true;
        }
    }
    return false;
}

uint64_t pickle_little_endian(const uint8_t *bytes, size_t size)
{
    uint64_t bits = 0;
    while (size > 0) {
        bits = bits << 8 | bytes[--size];
    }
    return bits;
}

int64_t pickle_signed(uint64_t bits, size_t size)
{
    bool negative = size > 0 && size < 8 && bits >> (8 * size - 1) != 0;
    return (int64_t)(negative ? bits | UINT64_MAX << 8 * size : bits);
}

static const char *find_letter(const char *letters, int letter)
{
    return letter != '\0' ? strchr(letters, letter) : NULL;
}

/* The byte that so many hexadecimal digits spell, or -1. */
static int take_hex(const uint8_t **at, const uint8_t *end, int digits)
{
    static const char hex[] = "0123456789abcdef";
    int value = 0;
    for (; digits > 0; digits--) {
        const char *digit = *at < end ? find_letter(hex, *(*at)++) : NULL;
        if (digit == NULL) {
            return -1;
        }
        value = value * 16 + (int)(digit - hex);
    }
    return value <= UINT8_MAX ? value : -1;
}

/* The next byte of a text, or its next character as Latin-1; or -1. */
static int take_byte(enum text_form form, const uint8_t **at, const uint8_t *end)
{
    int byte = *(*at)++;
    if (form == TEXT_UTF8 && byte >= 0x80) {
        return (byte & 0xFE) == 0xC2 && *at < end ? (byte & 3) << 6 | (*(*at)++ & 0x3F) : -1;
    }
    if (form == TEXT_BYTES || form == TEXT_UTF8 || byte != '\\' || *at == end) {
        return byte;
    }
    int escape = *(*at)++;
    if (escape == (form == TEXT_UNICODE_ESCAPES ? 'u' : 'x')) {
        return take_hex(at, end, escape == 'u' ? 4 : 2);
    }
    return escape == 'n' ? '\n' : escape == 'r' ? '\r' : escape == 't' ? '\t' : escape;
}

/* A dtype keeps its letter in `integer`, its width in `count`, and in `form` whether it is
 * big-endian. */
static bool make_dtype(const struct pickle_value *code, struct pickle_value *out)
{
    if (code == NULL || code->kind != PICKLE_TEXT || code->count < 2 || code->text[0] == 'O' ||
        code->text[0] == 'V') {
        return false;
    }
    bool plain = code->count == 2 && find_letter("1248", code->text[1]) != NULL;
    *out = (struct pickle_value){.kind = PICKLE_DTYPE,
                                 .count = plain ? (uint32_t)(code->text[1] - '0') : 0,
                                 .integer = code->text[0]};
    return true;
}

static bool make_scalar(const struct pickle_value *dtype, const struct pickle_value *data,
                        struct pickle_value *out)
{
    if (dtype == NULL || dtype->kind != PICKLE_DTYPE || data == NULL || data->kind != PICKLE_TEXT) {
        return false;
    }
    size_t width = dtype->count;
    bool real = dtype->integer == 'f' && width >= sizeof(float);
    *out = (struct pickle_value){.kind = PICKLE_OTHER};
    if (!real && (width == 0 || find_letter("iub", (int)dtype->integer) == NULL)) {
        return true;
    }
    uint8_t bytes[SCALAR_BYTES_MAX] = {0};
    const uint8_t *at = data->text;
    const uint8_t *end = at + data->count;
    for (size_t i = 0; i < width; i++) {
        int byte = at < end ? take_byte(data->form, &at, end) : -1;
        if (byte < 0) {
            return false;
        }
        bytes[dtype->form ? width - 1 - i : i] = (uint8_t)byte;
    }
    uint64_t bits = pickle_little_endian(bytes, width);
    if (real && width == sizeof(float)) {
        float single;
        memcpy(&single, &(uint32_t){(uint32_t)bits}, sizeof single);
        *out = (struct pickle_value){.kind = PICKLE_REAL, .real = single};
    } else if (real) {
        out->kind = PICKLE_REAL;
        memcpy(&out->real, &bits, sizeof out->real);
    } else if (dtype->integer == 'i' || bits <= INT64_MAX) {
        out->kind = PICKLE_INTEGER;
        out->integer = dtype->integer == 'i' ? pickle_signed(bits, width) : (int64_t)bits;
    }
    return at == end;
}

bool pickle_apply(const struct pickle *pickle, const struct pickle_value *callable,
                  const struct pickle_value *arguments, struct pickle_value *out)
{
    if (callable->kind != PICKLE_CALLABLE || arguments->kind != PICKLE_LIST) {
        return false;
    }
    struct pickle_cursor cursor = pickle_items(pickle, arguments);
    const struct pickle_value *first = pickle_next(&cursor);
    const struct pickle_value *second = pickle_next(&cursor);
    switch (callable->form) {
    case CALL_SCALAR:
        return make_scalar(first, second, out);
    case CALL_DTYPE:
        return make_dtype(first, out);
    case CALL_ENCODE:
        if (first == NULL || first->kind != PICKLE_TEXT) {
            return false;
        }
        *out = *first;
        return pickle_text_is(second, "latin1");
    case CALL_BYTES:
        *out = (struct pickle_value){.kind = PICKLE_TEXT, .text = (const uint8_t *)""};
        return first == NULL;
    default:
        /* No trace has a set where it matters, and two lists must not share their links. */
        *out = (struct pickle_value){.kind = PICKLE_OTHER};
        return true;
    }
}

bool pickle_set_state(const struct pickle *pickle, struct pickle_value *object,
                      const struct pickle_value *state)
{
    if (object->kind != PICKLE_DTYPE || state->kind != PICKLE_LIST) {
        return false;
    }
    struct pickle_cursor cursor = pickle_items(pickle, state);
    (void)pickle_next(&cursor); /* The version. */
    object->form = pickle_text_is(pickle_next(&cursor), ">");
    return true;
}
