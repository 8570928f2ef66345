#include "base/text.h"

#include <errno.h>
#include <locale.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static int lower(char c)
{
    return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c;
}

bool name_is_valid(const char *name)
{
    size_t length = 0;
    for (; name[length] != '\0'; length++) {
        char c = name[length];
        bool plain = is_digit(c) || (lower(c) >= 'a' && lower(c) <= 'z');
        if (!plain && (length == 0 || strchr("_.-", c) == NULL)) {
            return false;
        }
    }
    return length >= 1 && length <= LIMIT_NAME_BYTES;
}

bool text_starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool text_consists_of(const char *text, const char *characters)
{
    return text[0] != '\0' && text[strspn(text, characters)] == '\0';
}

/* The length of the character at `text`, or 0 if it is not well-formed UTF-8. */
static size_t utf8_decode(const char *text, size_t size, uint32_t *point)
{
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)text;
    *point = bytes[0];
    if (bytes[0] < 0x80) {
        return 1;
    }
    size_t length = bytes[0] >= 0xF0 ? 4 : bytes[0] >= 0xE0 ? 3 : 2;
    if (bytes[0] < 0xC2 || bytes[0] > 0xF4 || length > size) {
        return 0;
    }
    uint32_t value = bytes[0] & (0x7FU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xC0) != 0x80) {
            return 0;
        }
        value = value << 6 | (bytes[i] & 0x3FU);
    }
    if (value < least[length] || value > 0x10FFFF || (value >= 0xD800 && value <= 0xDFFF)) {
        return 0;
    }
    *point = value;
    return length;
}

bool text_is_utf8(const char *text, size_t size)
{
    uint32_t point;
    for (size_t at = 0, length; at < size; at += length) {
        length = utf8_decode(text + at, size - at, &point);
        if (length == 0) {
            return false;
        }
    }
    return true;
}

/* Drops a character that was cut in half at the end of `text`. */
static void drop_cut_character(char *text, size_t length)
{
    size_t start = length;
    while (start > 0 && length - start < 4) {
        start--;
        if (((unsigned char)text[start] & 0xC0) != 0x80) {
            break;
        }
    }
    if (!text_is_utf8(text + start, length - start)) {
        text[start] = '\0';
    }
}

void text_copy(char *out, size_t size, const char *text)
{
    size_t length = strnlen(text, size - 1);
    bool cut = text[length] != '\0';
    memmove(out, text, length);
    out[length] = '\0';
    if (cut) {
        drop_cut_character(out, length);
    }
}

void text_append(char *out, size_t size, const char *format, ...)
{
    size_t used = strlen(out);
    va_list arguments;
    va_start(arguments, format);
    int wanted = vsnprintf(out + used, size - used, format, arguments);
    va_end(arguments);
    if (wanted >= 0 && (size_t)wanted >= size - used) {
        drop_cut_character(out, size - 1);
    }
}

static bool is_inert(uint32_t point)
{
    bool control = point < 0x20 || (point >= 0x7F && point <= 0x9F);
    bool reorders = (point >= 0x2028 && point <= 0x202E) || (point >= 0x2066 && point <= 0x2069);
    bool marks_direction = point == 0x061C || point == 0x200E || point == 0x200F;
    return !control && !reorders && !marks_direction;
}

void text_clean(char *out, size_t size, const char *text)
{
    size_t used = 0;
    for (; used + 1 < size && *text >= ' ' && *text <= '~'; text++) {
        out[used++] = *text; /* Most text is plain throughout. */
    }
    for (size_t left = strlen(text); left > 0;) {
        uint32_t point;
        size_t length = utf8_decode(text, left, &point);
        char piece[12] = {0};
        if (length > 0 && is_inert(point)) {
            memcpy(piece, text, length);
        } else if (point == '\n' || point == '\r' || point == '\t') {
            (void)snprintf(piece, sizeof piece, "\\%c",
                           point == '\n' ? 'n' : (point == '\r' ? 'r' : 't'));
        } else {
            (void)snprintf(piece, sizeof piece, length > 1 ? "\\u%04x" : "\\x%02x", point);
        }
        size_t piece_length = strlen(piece);
        if (used + piece_length >= size) {
            break;
        }
        memcpy(out + used, piece, piece_length + 1);
        used += piece_length;
        length = length > 0 ? length : 1;
        text += length;
        left -= length;
    }
    out[used] = '\0';
}

enum { NEAREST_MAX = 64 };

/* Edits between two words, where swapping neighbours is one edit and case is free. */
static size_t edit_distance(const char *a, const char *b)
{
    size_t rows = strnlen(a, NEAREST_MAX);
    size_t columns = strnlen(b, NEAREST_MAX);
    unsigned char cost[NEAREST_MAX + 1][NEAREST_MAX + 1] = {{0}};
    for (size_t i = 0; i <= rows; i++) {
        for (size_t j = 0; j <= columns; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = (unsigned char)(i + j);
                continue;
            }
            int best = cost[i - 1][j - 1] + (lower(a[i - 1]) != lower(b[j - 1]));
            best = cost[i - 1][j] + 1 < best ? cost[i - 1][j] + 1 : best;
            best = cost[i][j - 1] + 1 < best ? cost[i][j - 1] + 1 : best;
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1] &&
                cost[i - 2][j - 2] + 1 < best) {
                best = cost[i - 2][j - 2] + 1;
            }
            cost[i][j] = (unsigned char)best;
        }
    }
    return cost[rows][columns];
}

const char *text_nearest(const char *word, const char *const *choices, size_t count)
{
    const char *nearest = NULL;
    size_t least = strnlen(word, NEAREST_MAX) / 2 + 1;
    for (size_t i = 0; i < count; i++) {
        size_t distance = edit_distance(word, choices[i]);
        if (distance < least && distance < strlen(choices[i])) {
            least = distance;
            nearest = choices[i];
        }
    }
    return nearest;
}

/* The host program may have chosen a locale with decimal commas. The C locale is built into the C
 * library, so asking for it allocates nothing and needs no freeing. */
static locale_t c_locale(void)
{
    return newlocale(LC_ALL_MASK, "C", (locale_t)0);
}

bool text_to_double(const char *text, double *out)
{
    if (text[0] == '\0' || (unsigned char)text[0] <= ' ' || strpbrk(text, "xX(") != NULL) {
        return false;
    }
    char *end;
    *out = strtod_l(text, &end, c_locale());
    return *end == '\0';
}

bool text_to_u64(const char *text, uint64_t *out)
{
    if (!is_digit(text[0])) {
        return false;
    }
    char *end;
    errno = 0;
    *out = strtoull(text, &end, 10);
    return *end == '\0' && errno == 0;
}

const char *text_from_double(double value, char out[DOUBLE_TEXT_SIZE])
{
    if (!isfinite(value)) {
        text_copy(out, DOUBLE_TEXT_SIZE,
                  isnan(value) ? "NaN" : (value > 0 ? "Infinity" : "-Infinity"));
        return out;
    }
    locale_t previous = uselocale(c_locale());
    for (int digits = 15; digits <= 17; digits++) {
        (void)snprintf(out, DOUBLE_TEXT_SIZE, "%.*g", digits, value);
        if (strtod(out, NULL) == value) {
            break;
        }
    }
    uselocale(previous);
    return out;
}

const char *text_from_bytes(uint64_t bytes, char out[BYTES_TEXT_SIZE])
{
    static const char *const units[] = {"B", "kB", "MB", "GB", "TB", "PB", "EB"};
    size_t unit = 0;
    double value = (double)bytes;
    for (; value >= 1000; unit++) {
        value /= 1000;
    }
    (void)snprintf(out, BYTES_TEXT_SIZE, "%.*f %s", unit > 0, value, units[unit]);
    return out;
}
