#include "cli/output.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/json_text.h"

enum status output_check(struct error *err)
{
    if (!ferror(stdout)) {
        return STATUS_OK;
    }
    error_format_errno(err, errno, "cannot write to standard output");
    return STATUS_FAILED;
}

const char *output_number(double value, char out[DOUBLE_TEXT_SIZE])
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

enum status output_json_text(const char *text, struct error *err)
{
    if (text == NULL) {
        printf("null");
        return STATUS_OK;
    }
    if (needs_no_escape(text)) {
        printf("\"%s\"", text);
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
        (void)(*c == 0x7F ? fputs("\\u007F", stdout) : putchar(*c));
    }
    free(quoted);
    return STATUS_OK;
}

void output_json_number(double value)
{
    char text[DOUBLE_TEXT_SIZE];
    printf(isfinite(value) ? "%s" : "\"%s\"", output_number(value, text));
}

enum status output_json_metrics(const struct metrics *metrics, struct error *err)
{
    printf("{");
    for (size_t i = 0; i < metrics->count; i++) {
        printf("%s", i > 0 ? ", " : "");
        TRY(output_json_text(metrics->items[i].name, err));
        printf(": ");
        output_json_number(metrics->items[i].value);
    }
    printf("}");
    return STATUS_OK;
}

void choices_add(struct choices *choices, const char *name)
{
    for (size_t i = 0; i < choices->count; i++) {
        if (strcmp(choices->names[i], name) == 0) {
            return;
        }
    }
    if (choices->count == COUNT_OF(choices->names)) {
        choices->more = true;
    } else {
        text_copy(choices->names[choices->count++], sizeof choices->names[0], name);
    }
}

enum status choices_refuse(const struct choices *choices, const char *dir, const char *what,
                           const char *wanted, struct error *err)
{
    if (choices->count == 0) {
        return FAIL(err, STATUS_INVALID, "%s has no %s \"%.200s\", nor any other so far", dir, what,
                    wanted);
    }
    char list[sizeof err->message] = "";
    for (size_t i = 0; i < choices->count; i++) {
        text_append(list, sizeof list, "%s\"%s\"", i > 0 ? ", " : "", choices->names[i]);
    }
    return FAIL(err, STATUS_INVALID, "%s has no %s \"%.200s\"; it has %s%s", dir, what, wanted,
                list, choices->more ? " and more" : "");
}
