/* An event file. No mutation finds a checksum, so its records are also read with new ones. Each
 * value that it gives must be one that a run can keep. */
#include <sys/mman.h>

#include "exchange/events.h"
#include "imports.h"

static void write_resealed(FILE *out, const uint8_t *bytes, size_t size)
{
    enum { HEAD = 12, TAIL = 4 };
    for (size_t at = 0; at + HEAD < size;) {
        size_t length = bytes[at] | (size_t)bytes[at + 1] << 8;
        at += HEAD;
        length = length < size - at ? length : size - at;
        event_write(out, &(struct buffer){.bytes = (char *)bytes + at, .size = length});
        at += length + TAIL;
    }
}

static bool import(const uint8_t *bytes, size_t size, bool resealed)
{
    char path[32];
    FILE *file = fdopen(memfd_create("events", MFD_CLOEXEC), "w");
    CHECK(file != NULL);
    if (resealed) {
        write_resealed(file, bytes, size);
    } else {
        CHECK(fwrite(bytes, 1, size, file) == size);
    }
    CHECK(fflush(file) == 0);
    (void)snprintf(path, sizeof path, "/proc/self/fd/%d", fileno(file));
    bool accepted = fuzz_import(import_tensorboard, path, NULL);
    (void)fclose(file);
    return accepted;
}

bool fuzz_one(const uint8_t *bytes, size_t size)
{
    (void)import(bytes, size, true);
    return import(bytes, size, false);
}
