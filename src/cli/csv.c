#include "cli/csv.h"

#include <string.h>

#include "base/text.h"

enum { PIECE_BYTES = 256 };

static bool is_formula(const char *text)
{
    double number;
    const char *start = text + strspn(text, " ");
    return *start != '\0' && strchr("=+-@", *start) != NULL && !text_to_double(start, &number);
}

/* How much of `text` to clean at once, without splitting a character. */
static size_t piece_length(const char *text)
{
    size_t length = strnlen(text, PIECE_BYTES);
    for (int back = 0; back < 3 && length == (size_t)(PIECE_BYTES - back); back++) {
        length -= ((unsigned char)text[length] & 0xC0) == 0x80;
    }
    return length;
}

void csv_write_text(FILE *out, const char *text)
{
    /* Some spreadsheets split on semicolons, which would start a new cell in the middle. */
    bool quoted = strpbrk(text, ",;\"") != NULL;
    (void)fputs(quoted ? "\"" : "", out);
    (void)fputs(is_formula(text) ? "'" : "", out);
    while (*text != '\0') {
        char piece[PIECE_BYTES + 1] = {0};
        char clean[4 * PIECE_BYTES + 1];
        size_t length = piece_length(text);
        memcpy(piece, text, length);
        text += length;
        text_clean(clean, sizeof clean, piece);
        for (const char *c = clean; *c != '\0'; c++) {
            if (*c == '"') {
                (void)putc('"', out);
            }
            (void)putc(*c, out);
        }
    }
    (void)fputs(quoted ? "\"" : "", out);
}
