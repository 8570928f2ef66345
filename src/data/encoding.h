/* Text in the encodings that spreadsheets save. Any thread. */
#ifndef ROUNDEL_DATA_ENCODING_H
#define ROUNDEL_DATA_ENCODING_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

/* UTF-8 without a byte order mark and without NUL, also at its end. */
struct utf8_text {
    const char *bytes;
    size_t size;
    char *owned; /* The caller frees this, also on failure. NULL if `bytes` are borrowed. */
};

/* Judges by the first bytes only. */
bool encoding_is_text(const uint8_t *bytes, size_t size);

/* Reads UTF-8, UTF-16, UTF-32 with a byte order mark, or else Windows-1252. */
enum status encoding_decode(const char *name, const uint8_t *bytes, size_t size,
                            struct utf8_text *out, struct error *err);

#endif
