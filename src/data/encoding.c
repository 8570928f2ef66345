#include "data/encoding.h"

#include <errno.h>
#include <iconv.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/text.h"

enum { SNIFF_BYTES = 4096 };

static const struct byte_order_mark {
    const char *bytes;
    size_t length;
    const char *encoding;
} marks[] = {
    {"\xEF\xBB\xBF", 3, "UTF-8"}, {"\xFF\xFE\0\0", 4, "UTF-32LE"}, {"\0\0\xFE\xFF", 4, "UTF-32BE"},
    {"\xFF\xFE", 2, "UTF-16LE"},  {"\xFE\xFF", 2, "UTF-16BE"},
};

static const struct byte_order_mark *find_mark(const uint8_t *bytes, size_t size)
{
    for (size_t i = 0; i < COUNT_OF(marks); i++) {
        if (size >= marks[i].length && memcmp(bytes, marks[i].bytes, marks[i].length) == 0) {
            return &marks[i];
        }
    }
    return NULL;
}

/* Digits and separators are ASCII, so in UTF-16 one of their two bytes is zero. */
static const char *guess_utf16(const uint8_t *bytes, size_t size)
{
    size_t zeros[2] = {0, 0};
    size = size < SNIFF_BYTES ? size : SNIFF_BYTES;
    for (size_t i = 0; i < size; i++) {
        zeros[i % 2] += bytes[i] == 0;
    }
    if (zeros[0] + zeros[1] <= size / 8) {
        return NULL;
    }
    if (zeros[0] > 4 * zeros[1]) {
        return "UTF-16BE";
    }
    return zeros[1] > 4 * zeros[0] ? "UTF-16LE" : NULL;
}

bool encoding_is_text(const uint8_t *bytes, size_t size)
{
    size = size < SNIFF_BYTES ? size : SNIFF_BYTES;
    size_t controls = 0;
    for (size_t i = 0; i < size; i++) {
        controls += bytes[i] < '\t' || (bytes[i] > '\r' && bytes[i] < ' ');
    }
    /* A few are a flaw in a text, which is better reported with its line. */
    return controls <= 1 + size / 32 || find_mark(bytes, size) != NULL ||
           guess_utf16(bytes, size) != NULL;
}

static size_t last_line(const char *text, size_t size)
{
    size_t line = 1;
    for (size_t i = 0; i < size; i++) {
        line += text[i] == '\r' || (text[i] == '\n' && (i == 0 || text[i - 1] != '\r'));
    }
    return line;
}

static enum status convert(const char *name, const char *encoding, struct utf8_text *text,
                           struct error *err)
{
    iconv_t converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)converter == -1) {
        return FAIL_ERRNO(err, "%s: cannot read %s here; save the file as \"CSV UTF-8\"", name,
                          encoding);
    }
    char *from = (char *)text->bytes;
    size_t left = text->size;
    size_t capacity = 0;
    size_t size = 0;
    int problem = E2BIG;
    while (problem == E2BIG && array_reserve(&text->owned, &capacity, size + left + 16, 1)) {
        char *to = text->owned + size;
        size_t room = capacity - size;
        problem = iconv(converter, &from, &left, &to, &room) == (size_t)-1 ? errno : 0;
        size = capacity - room;
    }
    iconv_close(converter);
    if (problem == E2BIG) {
        return FAIL_MEMORY(err);
    }
    if (problem != 0) {
        return FAIL(err, STATUS_INVALID,
                    "%s: line %zu is not text in %s; save the file as \"CSV UTF-8\"", name,
                    last_line(text->owned, size), encoding);
    }
    text->bytes = text->owned;
    text->size = size;
    return STATUS_OK;
}

enum status encoding_decode(const char *name, const uint8_t *bytes, size_t size,
                            struct utf8_text *out, struct error *err)
{
    const struct byte_order_mark *mark = find_mark(bytes, size);
    size_t skipped = mark != NULL ? mark->length : 0;
    *out = (struct utf8_text){(const char *)bytes + skipped, size - skipped, NULL};
    const char *encoding = mark != NULL ? mark->encoding : guess_utf16(bytes, size);
    bool wide = encoding != NULL && strcmp(encoding, "UTF-8") != 0;
    if (wide || !text_is_utf8(out->bytes, out->size)) {
        TRY(convert(name, encoding != NULL ? encoding : "WINDOWS-1252", out, err));
    }
    const char *nul = memchr(out->bytes, 0, out->size);
    if (nul != NULL) {
        return FAIL(err, STATUS_INVALID,
                    "%s: line %zu holds a zero byte, so the file is damaged or is not text; save "
                    "it again as CSV",
                    name, last_line(out->bytes, (size_t)(nul - out->bytes)));
    }
    if (out->size > 0 && out->bytes[out->size - 1] == '\x1A') {
        out->size--; /* How DOS programs end a file. */
    }
    return STATUS_OK;
}
