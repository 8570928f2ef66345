#include "base/cells.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/json_text.h"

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

const char *cell_number(double value, char out[DOUBLE_TEXT_SIZE])
{
    text_from_double(value, out);
    if (isfinite(value) && strpbrk(out, ".e") == NULL) {
        text_append(out, DOUBLE_TEXT_SIZE, ".0");
    }
    return out;
}

static bool needs_no_escape(const char *text)
{
    while (*text >= ' ' && *text <= '~' && *text != '"' && *text != '\\') {
        text++;
    }
    return *text == '\0';
}

enum status json_write_text(FILE *out, const char *text, struct error *err)
{
    if (text == NULL) {
        (void)fprintf(out, "null");
        return STATUS_OK;
    }
    if (needs_no_escape(text)) {
        (void)fprintf(out, "\"%s\"", text);
        return STATUS_OK;
    }
    char clean[LIMIT_LOG_LINE_BYTES];
    if (!text_is_utf8(text, strlen(text))) {
        text_clean(clean, sizeof clean, text);
        text = clean;
    }
    json_t *json = json_string(text);
    char *quoted = json_print(json, JSON_ENCODE_ANY | JSON_ENSURE_ASCII);
    json_decref(json);
    if (quoted == NULL) {
        return FAIL_MEMORY(err);
    }
    for (const char *c = quoted; *c != '\0'; c++) {
        /* The one control character that JSON lets through. */
        (void)(*c == 0x7F ? fputs("\\u007F", out) : putc(*c, out));
    }
    free(quoted);
    return STATUS_OK;
}

void json_write_number(FILE *out, double value)
{
    char text[DOUBLE_TEXT_SIZE];
    (void)fprintf(out, isfinite(value) ? "%s" : "\"%s\"", cell_number(value, text));
}

enum status json_write_metrics(FILE *out, const struct metrics *metrics, struct error *err)
{
    (void)fprintf(out, "{");
    for (size_t i = 0; i < metrics->count; i++) {
        (void)fprintf(out, "%s", i > 0 ? ", " : "");
        TRY(json_write_text(out, metrics->items[i].name, err));
        (void)fprintf(out, ": ");
        json_write_number(out, metrics->items[i].value);
    }
    (void)fprintf(out, "}");
    return STATUS_OK;
}
