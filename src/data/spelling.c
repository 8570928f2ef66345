#include "data/spelling.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <uchar.h>

#include "base/text.h"

/* Stands for bytes that are copied as they are: no rule concerns characters of four bytes. */
enum { OPAQUE = 0x10000 };

static size_t decode(const char *text, size_t size, uint32_t *point)
{
    const unsigned char *bytes = (const unsigned char *)text;
    *point = bytes[0];
    if (bytes[0] < 0x80) {
        return 1;
    }
    size_t length = bytes[0] < 0xE0 ? 2 : 3;
    if (length > size || !text_is_utf8(text, length)) {
        *point = OPAQUE;
        return 1;
    }
    *point &= 0x7FU >> length;
    for (size_t i = 1; i < length; i++) {
        *point = *point << 6 | (bytes[i] & 0x3FU);
    }
    return length;
}

static char *encode(char *out, uint32_t point)
{
    if (point < 0x80) {
        *out++ = (char)point;
        return out;
    }
    if (point < 0x800) {
        *out++ = (char)(0xC0 | point >> 6);
    } else {
        *out++ = (char)(0xE0 | point >> 12);
        *out++ = (char)(0x80 | (point >> 6 & 0x3F));
    }
    *out++ = (char)(0x80 | (point & 0x3F));
    return out;
}

static bool is_space(uint32_t point)
{
    return point == ' ' || (point >= '\t' && point <= '\r') || point == 0xA0 ||
           (point >= 0x2000 && point <= 0x200A) || point == 0x202F || point == 0x3000;
}

static bool is_invisible(uint32_t point)
{
    return point == 0xAD || point == 0x200B || point == 0x200E || point == 0x200F ||
           point == 0x2060 || point == 0xFEFF;
}

static bool is_joiner(uint32_t point)
{
    return point == '_' || point == '-' || (point >= 0x2010 && point <= 0x2015) || point == 0x2212;
}

size_t spelling_blank_bytes(const char *text, size_t size)
{
    uint32_t point = OPAQUE;
    size_t length = size > 0 ? decode(text, size, &point) : 0;
    return is_space(point) || is_invisible(point) ? length : 0;
}

/* Latin, Greek and Cyrillic capitals: every `step`th point from `first` to `last`. */
static const struct capitals {
    uint16_t first, last, step, small;
} capitals[] = {
    {'A', 'Z', 1, 'a'},          {0xB5, 0xB5, 1, 0x3BC},    {0xC0, 0xD6, 1, 0xE0},
    {0xD8, 0xDE, 1, 0xF8},       {0x100, 0x12E, 2, 0x101},  {0x132, 0x136, 2, 0x133},
    {0x139, 0x147, 2, 0x13A},    {0x14A, 0x176, 2, 0x14B},  {0x178, 0x178, 1, 0xFF},
    {0x179, 0x17D, 2, 0x17A},    {0x218, 0x21A, 2, 0x219},  {0x386, 0x386, 1, 0x3AC},
    {0x388, 0x38A, 1, 0x3AD},    {0x38C, 0x38C, 1, 0x3CC},  {0x38E, 0x38F, 1, 0x3CD},
    {0x391, 0x3AB, 1, 0x3B1},    {0x3C2, 0x3C2, 1, 0x3C3},  {0x400, 0x40F, 1, 0x450},
    {0x410, 0x42F, 1, 0x430},    {0x490, 0x4BE, 2, 0x491},  {0x1E9E, 0x1E9E, 1, 0xDF},
    {0x1EA0, 0x1EFE, 2, 0x1EA1}, {0x2018, 0x2018, 1, '\''}, {0x2019, 0x2019, 1, '\''},
};

static uint32_t fold(uint32_t point)
{
    if (point == 0x130 || point == 0x131) {
        return 'i'; /* Turkish pairs these with "i" and "I". */
    }
    for (size_t i = 0; i < COUNT_OF(capitals) && point >= capitals[i].first; i++) {
        uint32_t offset = point - capitals[i].first;
        if (point <= capitals[i].last && offset % capitals[i].step == 0) {
            return capitals[i].small + offset;
        }
    }
    return point;
}

static const struct accent {
    uint32_t mark;
    const char32_t *plain;
    const char32_t *marked;
} accents[] = {
    {0x300, U"aeiou", U"àèìòù"},
    {0x301, U"aceilnorsuyzαεηιουω", U"áćéíĺńóŕśúýźάέήίόύώ"},
    {0x302, U"aceghijosuwy", U"âĉêĝĥîĵôŝûŵŷ"},
    {0x303, U"ainou", U"ãĩñõũ"},
    {0x304, U"aeiou", U"āēīōū"},
    {0x306, U"aegiouиу", U"ăĕğĭŏŭйў"},
    {0x307, U"cegiz", U"ċėġiż"},
    {0x308, U"aeiouyеіιυ", U"äëïöüÿёїϊϋ"},
    {0x30A, U"au", U"åů"},
    {0x30B, U"ou", U"őű"},
    {0x30C, U"cdelnrstz", U"čďěľňřšťž"},
    {0x326, U"st", U"șț"},
    {0x327, U"cgklnrst", U"çģķļņŗşţ"},
    {0x328, U"aeiu", U"ąęįų"},
};

/* The letter that `letter` and `mark` make together, or else 0. */
static uint32_t compose(uint32_t letter, uint32_t mark)
{
    for (size_t i = 0; i < COUNT_OF(accents) && mark >= accents[i].mark; i++) {
        for (size_t j = 0; mark == accents[i].mark && accents[i].plain[j] != 0; j++) {
            if (accents[i].plain[j] == letter) {
                return accents[i].marked[j];
            }
        }
    }
    return 0;
}

void spelling_write(char *out, const char *text)
{
    const char *end = text + strlen(text);
    char *letter_at = out; /* Where the last letter went, and where it ends. */
    char *letter_end = out;
    uint32_t letter = 0;
    bool gap = false;
    while (text < end) {
        char byte = *text;
        uint32_t point;
        text += decode(text, (size_t)(end - text), &point);
        if (point >= 0xFF01 && point <= 0xFF5E) {
            point -= 0xFF01 - '!'; /* ASCII in full width. */
        }
        if (is_invisible(point)) {
            continue;
        }
        if (is_space(point) || is_joiner(point)) {
            if (is_joiner(point)) {
                *out++ = point == '_' ? '_' : '-'; /* Stays only at either end. */
            }
            gap = letter != 0;
            continue;
        }
        uint32_t composed = gap ? 0 : compose(letter, point);
        if (gap) {
            out = letter_end;
            *out++ = '_';
            gap = false;
        }
        out = composed != 0 ? letter_at : out;
        letter = composed != 0 ? composed : fold(point);
        if (letter == 0xDF) {
            letter = 's';
            *out++ = 's';
        }
        letter_at = out;
        if (letter == OPAQUE) {
            *out++ = byte;
        } else {
            out = encode(out, letter);
        }
        letter_end = out;
    }
    *out = '\0';
}

char *spelling_create(const char *text)
{
    char *spelling = malloc(strlen(text) + 1);
    if (spelling != NULL) {
        spelling_write(spelling, text);
    }
    return spelling;
}
