#include "data/number.h"

#include <math.h>
#include <string.h>

#include "base/text.h"

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

/* Not strcasecmp, which heeds the locale. `word` is in lower case. */
static bool is_word(const char *cell, const char *word)
{
    for (; *word != '\0'; cell++, word++) {
        if (*cell != *word && !(*word >= 'a' && *word <= 'z' && *cell == *word - 'a' + 'A')) {
            return false;
        }
    }
    return *cell == '\0';
}

/* The length of the first of `choices` that `text` starts with, or else 0. */
static size_t prefix_length(const char *text, const char *const *choices, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (text[0] == choices[i][0] && text_starts_with(text, choices[i])) {
            return strlen(choices[i]);
        }
    }
    return 0;
}

/* Copies a number from `from` to `to` in the spelling of C. */
struct copier {
    const char *from;
    char *to;
};

static void copy_sign(struct copier *copier)
{
    static const char *const minuses[] = {"-", "\u2212", "\u2013"};
    size_t length = prefix_length(copier->from, minuses, COUNT_OF(minuses));
    if (length > 0) {
        *copier->to++ = '-';
    }
    copier->from += length > 0 ? length : *copier->from == '+';
}

static size_t copy_digits(struct copier *copier)
{
    size_t count = 0;
    for (; is_digit(*copier->from); count++) {
        *copier->to++ = *copier->from++;
    }
    return count;
}

/* Copies the groups of three that follow a first group, all set off in the same way. */
static bool copy_groups(struct copier *copier, enum decimal_mark mark)
{
    const char *const gaps[] = {
        mark == DECIMAL_COMMA ? "." : ",", " ", "'", "\u00A0", "\u2009", "\u202F", "\u2019"};
    const char *gap = copier->from;
    size_t length = prefix_length(gap, gaps, COUNT_OF(gaps));
    while (length > 0 && strncmp(copier->from, gap, length) == 0) {
        copier->from += length;
        if (copy_digits(copier) != 3) {
            return false;
        }
    }
    return true;
}

static bool respell(const char *cell, enum decimal_mark mark, char out[LIMIT_NUMBER_BYTES + 1])
{
    if (strnlen(cell, LIMIT_NUMBER_BYTES + 1) > LIMIT_NUMBER_BYTES) {
        return false;
    }
    struct copier copier = {cell, out};
    copy_sign(&copier);
    bool leading_zero = *copier.from == '0';
    size_t digits = copy_digits(&copier);
    const char *first_end = copier.from;
    if (digits >= 1 && digits <= 3 && !leading_zero && !copy_groups(&copier, mark)) {
        return false;
    }
    bool grouped = copier.from != first_end;
    if (*copier.from == (mark == DECIMAL_COMMA ? ',' : '.')) {
        copier.from++;
        *copier.to++ = '.';
        digits += copy_digits(&copier);
    }
    if (!grouped && (*copier.from == 'e' || *copier.from == 'E')) {
        *copier.to++ = *copier.from++;
        copy_sign(&copier);
        if (copy_digits(&copier) == 0) {
            return false;
        }
    }
    *copier.to = '\0';
    return digits > 0 && *copier.from == '\0';
}

bool number_parse(const char *cell, enum decimal_mark mark, double *out)
{
    char plain[LIMIT_NUMBER_BYTES + 1];
    return respell(cell, mark, plain) && text_to_double(plain, out);
}

bool number_parse_truth(const char *cell, double *out)
{
    bool yes = is_word(cell, "true") || is_word(cell, "yes");
    if (!yes && !is_word(cell, "false") && !is_word(cell, "no")) {
        return false;
    }
    *out = yes;
    return true;
}

enum mark_clue number_clue(const char *cell)
{
    if (strpbrk(cell, ".,") == NULL) {
        return CLUE_NONE;
    }
    char plain[LIMIT_NUMBER_BYTES + 1];
    bool point = respell(cell, DECIMAL_POINT, plain);
    if (respell(cell, DECIMAL_COMMA, plain)) {
        return point ? CLUE_EITHER : CLUE_COMMA;
    }
    return point ? CLUE_POINT : CLUE_NONE;
}

bool number_is_missing(const char *cell)
{
    static const char *const words[] = {"",     "na",   "n/a", "n.a.", "#n/a", "<na>",   "nan",
                                        "null", "none", "?",   ".",    "-",    "\u2013", "\u2014"};
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (is_word(cell, words[i])) {
            return true;
        }
    }
    return false;
}

bool number_fits_float(double value)
{
    return fabs(value) < 0x1.ffffffp127; /* From here on it rounds to infinity. */
}

bool number_parses(const char *cell)
{
    double value;
    return number_parse(cell, DECIMAL_POINT, &value) || number_parse(cell, DECIMAL_COMMA, &value);
}
