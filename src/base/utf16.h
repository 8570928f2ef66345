/* Telling whether an editor or a shell has saved a file as UTF-16. */
#ifndef ROUNDEL_BASE_UTF16_H
#define ROUNDEL_BASE_UTF16_H

#include <stddef.h>
#include <string.h>

enum utf16_order { UTF16_NONE, UTF16_LITTLE_ENDIAN, UTF16_BIG_ENDIAN };

/* For a format that starts with a byte order mark or an ASCII character, as YAML and JSON do, so
 * that two bytes tell. A table can start with anything; see data/encoding.h. */
static inline enum utf16_order utf16_order_of(const char *bytes, size_t size)
{
    if (size < 2) {
        return UTF16_NONE;
    }
    if (memcmp(bytes, "\xFF\xFE", 2) == 0 || bytes[1] == '\0') {
        return UTF16_LITTLE_ENDIAN;
    }
    return memcmp(bytes, "\xFE\xFF", 2) == 0 || bytes[0] == '\0' ? UTF16_BIG_ENDIAN : UTF16_NONE;
}

#endif
