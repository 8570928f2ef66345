#include "exchange/events.h"

#include <errno.h>
#include <pthread.h>

#include "base/array.h"
#include "base/limits.h"

static uint32_t remainders[256];

static void fill_remainders(void)
{
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t remainder = byte;
        for (int bit = 0; bit < 8; bit++) {
            remainder = remainder >> 1 ^ ((remainder & 1) != 0 ? 0x82F63B78 : 0);
        }
        remainders[byte] = remainder;
    }
}

/* CRC-32C, which is not zlib's, masked as TensorFlow does. */
static uint32_t checksum(const void *bytes, size_t size)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_remainders);
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < size; i++) {
        crc = crc >> 8 ^ remainders[(crc ^ ((const uint8_t *)bytes)[i]) & 0xFF];
    }
    crc = ~crc;
    return (crc >> 15 | crc << 17) + 0xA282EAD8;
}

static void write_checked(FILE *out, const void *bytes, size_t size)
{
    uint32_t sum = checksum(bytes, size);
    if (size > 0) {
        (void)fwrite(bytes, 1, size, out);
    }
    (void)fwrite(&sum, sizeof sum, 1, out);
}

void event_write(FILE *out, const struct buffer *event)
{
    write_checked(out, &(uint64_t){event->size}, sizeof(uint64_t));
    write_checked(out, event->bytes, event->size);
}

static enum event_outcome read_checked(FILE *in, void *out, size_t size)
{
    uint32_t sum;
    if (fread(out, 1, size, in) != size || fread(&sum, sizeof sum, 1, in) != 1) {
        return EVENT_CUT;
    }
    return sum == checksum(out, size) ? EVENT_READ : EVENT_SKIPPED;
}

enum status event_read(FILE *in, const char *name, struct buffer *event, enum event_outcome *out,
                       struct error *err)
{
    uint64_t size;
    if (ungetc(getc(in), in) == EOF) {
        *out = EVENT_END;
    } else if (read_checked(in, &size, sizeof size) != EVENT_READ) {
        *out = EVENT_CUT;
    } else if (size > LIMIT_EXCHANGE_RECORD_BYTES) {
        bool passed = size < INT64_MAX / 2 && fseeko(in, (off_t)size + 4, SEEK_CUR) == 0;
        *out = passed ? EVENT_SKIPPED : EVENT_CUT;
    } else if (array_reserve(&event->bytes, &event->capacity, size + 1, 1)) {
        event->size = size;
        *out = read_checked(in, event->bytes, size);
    } else {
        return FAIL_MEMORY(err);
    }
    return ferror(in) ? FAIL_ERRNO(err, "cannot read %s", name) : STATUS_OK;
}
