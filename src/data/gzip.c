#include "data/gzip.h"

#define ZLIB_CONST
#include <zlib.h>

#include "base/array.h"
#include "base/bounds.h"
#include "base/limits.h"
#include "base/text.h"

enum status unpack_check_ratio(const char *name, uint64_t packed_bytes, uint64_t unpacked_bytes,
                               const char *remedy, struct error *err)
{
    if (unpacked_bytes <= LIMIT_UNPACK_FREE_BYTES ||
        unpacked_bytes / LIMIT_UNPACK_RATIO <= packed_bytes) {
        return STATUS_OK;
    }
    char limit[BYTES_TEXT_SIZE];
    return FAIL(err, STATUS_INVALID,
                "%s unpacks to more than %s and more than the limit of %d times its size; if it "
                "is the right file, %s",
                name, text_from_bytes(LIMIT_UNPACK_FREE_BYTES, limit), LIMIT_UNPACK_RATIO, remedy);
}

enum status gzip_unpack(const char *name, const uint8_t *bytes, size_t size, uint64_t most_bytes,
                        struct buffer *out, struct error *err)
{
    z_stream stream = {.next_in = bytes};
    const uint8_t *end = bytes + size;
    int result = inflateInit2(&stream, 16 + MAX_WBITS);
    out->size = 0;
    enum status status = STATUS_OK;
    while (status == STATUS_OK && result == Z_OK && out->size < most_bytes) {
        size_t room = min_u64(most_bytes - out->size, 256 * KIB);
        if (!array_reserve(&out->bytes, &out->capacity, out->size + room, 1)) {
            result = Z_MEM_ERROR;
            break;
        }
        stream.avail_in = (uInt)min_u64((uint64_t)(end - stream.next_in), GIB);
        stream.next_out = (Bytef *)out->bytes + out->size;
        stream.avail_out = (uInt)room;
        result = inflate(&stream, Z_NO_FLUSH);
        out->size += room - stream.avail_out;
        /* Against what has been read so far, so that a longer file buys no more memory. */
        status = unpack_check_ratio(name, (uint64_t)(stream.next_in - bytes), out->size,
                                    "unpack it with gunzip", err);
        if (result == Z_STREAM_END) {
            while (stream.next_in < end && *stream.next_in == 0) {
                stream.next_in++; /* Padding, which gzip itself accepts. */
            }
            /* Files that were joined with cat hold several streams. */
            result = stream.next_in < end ? inflateReset(&stream) : result;
        }
    }
    inflateEnd(&stream);
    TRY(status);
    if (result == Z_MEM_ERROR) {
        return FAIL_MEMORY(err);
    }
    if (result != Z_OK && result != Z_STREAM_END) {
        return FAIL(err, STATUS_INVALID, "%s: the gzip data is %s; copy the file again", name,
                    result == Z_BUF_ERROR ? "cut short" : "damaged");
    }
    return STATUS_OK;
}
