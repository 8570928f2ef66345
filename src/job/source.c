#include "job/source.h"

#include <errno.h>
#include <iconv.h>
#include <stdlib.h>
#include <string.h>

#include "base/utf16.h"

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

uint32_t source_line_at(const char *text, size_t offset)
{
    uint32_t line = 1;
    for (size_t i = 0; i < offset && text[i] != '\0'; i++) {
        line += text[i] == '\n';
    }
    return line;
}

/* These two stop at what is not text, and say whether they reached the end. */
static bool copy_utf16(enum utf16_order order, const char *bytes, size_t size, char *out)
{
    iconv_t converter = iconv_open("UTF-8", order == UTF16_LITTLE_ENDIAN ? "UTF-16LE" : "UTF-16BE");
    if ((intptr_t)converter == -1) {
        return false;
    }
    char *from = (char *)bytes;
    char *to = out;
    size_t room = 2 * size;
    (void)iconv(converter, &from, &size, &to, &room);
    (void)iconv_close(converter);
    return size == 0 && out + strlen(out) == to;
}

static bool copy_utf8(const char *bytes, size_t size, char *out)
{
    for (size_t at = 0, length; at < size; at += length) {
        for (length = 1; at + length < size && (bytes[at + length] & 0xC0) == 0x80;) {
            length++;
        }
        if (bytes[at] == '\0' || !text_is_utf8(bytes + at, length)) {
            return false;
        }
        memcpy(out + at, bytes + at, length);
    }
    return true;
}

static void tidy(char *text)
{
    const char *from = text + (strncmp(text, BYTE_ORDER_MARK, 3) == 0 ? 3 : 0);
    for (; *from != '\0'; from++) {
        if (*from != '\r') {
            *text++ = *from;
        } else if (from[1] != '\n') {
            *text++ = '\n';
        }
    }
    *text = '\0';
}

enum status source_decode(const struct tree *tree, const char *bytes, size_t size, char **out,
                          struct error *err)
{
    char *text = calloc(2 * size + 4, 1);
    if (text == NULL) {
        return FAIL_MEMORY(err);
    }
    enum utf16_order order = utf16_order_of(bytes, size);
    errno = 0;
    bool whole =
        order != UTF16_NONE ? copy_utf16(order, bytes, size, text) : copy_utf8(bytes, size, text);
    tidy(text);
    if (whole) {
        *out = text;
        return STATUS_OK;
    }
    uint32_t line = source_line_at(text, SIZE_MAX);
    free(text);
    if (errno == ENOMEM) {
        return FAIL_MEMORY(err);
    }
    if (order != UTF16_NONE || memchr(bytes, '\0', size) != NULL) {
        return FAIL_AT(tree, line, err,
                       "this is not plain text; check that it is the job file, saved as UTF-8");
    }
    return FAIL_AT(tree, line, err,
                   "this line is not UTF-8, perhaps Windows-1252; save the file as UTF-8");
}

static const char quote_slip[] = "curly quotes are not quotes in YAML; type straight ones (\")";
static const char space_slip[] = "this line holds a non-breaking or invisible space; type an "
                                 "ordinary one, or put the text in quotes";
static const char dash_slip[] = "this line holds a long dash or a minus sign; type a hyphen (-), "
                                "or put the text in quotes";

static const struct {
    const char *character;
    const char *slip;
    bool harmless_inside; /* As in a name with an apostrophe. */
} look_alikes[] = {
    {"\u00A0", space_slip, false}, {"\u2007", space_slip, false}, {"\u200B", space_slip, false},
    {"\u202F", space_slip, false}, {"\u3000", space_slip, false}, {"\uFEFF", space_slip, false},
    {"\u2018", quote_slip, true},  {"\u2019", quote_slip, true},  {"\u201C", quote_slip, true},
    {"\u201D", quote_slip, true},  {"\u201E", quote_slip, true},  {"\u2013", dash_slip, true},
    {"\u2014", dash_slip, true},   {"\u2212", dash_slip, true},
};

const char *source_scalar_slip(const char *scalar)
{
    for (size_t i = 0; i < COUNT_OF(look_alikes); i++) {
        const char *found = strstr(scalar, look_alikes[i].character);
        if (found != NULL && (found == scalar || !look_alikes[i].harmless_inside)) {
            return look_alikes[i].slip;
        }
    }
    return NULL;
}

const char *source_line_slip(const char *text, uint32_t line)
{
    for (; line > 1 && *text != '\0'; text++) {
        line -= *text == '\n';
    }
    size_t length = strcspn(text, "#\n");
    if (memchr(text, '\t', strspn(text, " \t-")) != NULL) {
        return "YAML does not allow tabs for indenting; use spaces";
    }
    if (strncmp(text, "```", 3) == 0) {
        return "this line is a Markdown fence, not YAML; delete it and the closing one";
    }
    if (strncmp(text + strspn(text, " "), "//", 2) == 0) {
        return "\"//\" does not start a comment; use \"#\"";
    }
    for (size_t i = 0; i < COUNT_OF(look_alikes); i++) {
        const char *character = look_alikes[i].character;
        if (memmem(text, length, character, strlen(character)) != NULL) {
            return look_alikes[i].slip;
        }
    }
    const char *end = text + strspn(text, " -abcdefghijklmnopqrstuvwxyz0123456789_");
    if (*end == '=' || (*end == ':' && strchr(" \t\n", end[1]) == NULL)) {
        return "a key needs a colon and a space after it; write \"key: value\"";
    }
    return NULL;
}
