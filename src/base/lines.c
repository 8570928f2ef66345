#include "base/lines.h"

#include "base/text.h"

enum { ESCAPE = 0x1B, LONGEST_CHARACTER = 4 };

static void emit(struct line_splitter *splitter)
{
    char clean[LIMIT_LOG_LINE_BYTES];
    splitter->line[splitter->length] = '\0';
    text_clean(clean, sizeof clean, splitter->line);
    splitter->length = 0;
    splitter->emit(splitter->context, clean);
}

/* Whether `byte` belongs to an escape sequence. */
static bool skip_escape(struct line_splitter *splitter, unsigned char byte)
{
    if (byte == ESCAPE) {
        splitter->escape = ESCAPE_BEGUN;
    } else if (splitter->escape == ESCAPE_NONE) {
        return false;
    } else if (splitter->escape == ESCAPE_BEGUN) {
        bool more = byte == '[' || byte < '0';
        splitter->escape = byte == ']' ? ESCAPE_STRING : (more ? ESCAPE_CONTROL : ESCAPE_NONE);
    } else if (splitter->escape == ESCAPE_CONTROL ? byte >= '@' : byte == '\a') {
        splitter->escape = ESCAPE_NONE;
    }
    return true;
}

static void add(struct line_splitter *splitter, unsigned char byte)
{
    if (splitter->returned) {
        splitter->returned = false;
        splitter->length = 0;
    }
    size_t room = sizeof splitter->line - 1 - splitter->length;
    bool starts_character = (byte & 0xC0) != 0x80;
    if (room == 0 || (room < LONGEST_CHARACTER && starts_character)) {
        emit(splitter);
    }
    splitter->line[splitter->length++] = (char)(byte == '\t' || byte == '\0' ? ' ' : byte);
}

void line_splitter_feed(struct line_splitter *splitter, const char *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        unsigned char byte = (unsigned char)bytes[i];
        if (byte == '\n') {
            splitter->escape = ESCAPE_NONE;
            emit(splitter);
        } else if (skip_escape(splitter, byte)) {
            continue;
        } else if (byte == '\r') {
            splitter->returned = true;
        } else if (byte == '\b') {
            splitter->length -= splitter->length > 0;
        } else {
            add(splitter, byte);
        }
    }
}

void line_splitter_flush(struct line_splitter *splitter)
{
    if (splitter->length > 0) {
        emit(splitter);
    }
}
