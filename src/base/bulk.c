#include "base/bulk.h"

#include <stdalign.h>
#include <string.h>

#include "base/limits.h"

#define CACHED_BYTES (4 * MIB)

enum { LINE = 64, PAGE = 4096, BLOCK = 4 * PAGE };

#if defined(__x86_64__)

#include <emmintrin.h>

#define INLINE static inline __attribute__((always_inline))

/* To `stream` is to write around the cache, which takes an aligned `to`. */
INLINE void copy_line(char *to, const char *from, bool stream)
{
#pragma GCC unroll 4
    for (size_t at = 0; at < LINE; at += sizeof(__m128i)) {
        __m128i bytes = _mm_loadu_si128((const __m128i_u *)(from + at));
        if (stream) {
            _mm_stream_si128((__m128i *)(to + at), bytes);
        } else {
            _mm_storeu_si128((__m128i_u *)(to + at), bytes);
        }
    }
}

/* Intel's prefetchers stop at the end of a page, so four pages at a time keep more reads under way.
 * Nothing is known to be gained by that elsewhere. Returns the bytes that it has copied. */
INLINE size_t copy_blocks(char *to, const char *from, size_t size, bool stream)
{
    size_t done = 0;
    for (; __builtin_cpu_is("intel") && size - done >= BLOCK; done += BLOCK) {
        size_t ahead = size - done - BLOCK >= BLOCK ? BLOCK : 0;
        for (size_t line = done; line < done + PAGE; line += LINE) {
            for (size_t at = line; at < line + BLOCK; at += PAGE) {
                _mm_prefetch(from + at + ahead, _MM_HINT_T1);
                copy_line(to + at, from + at, stream);
            }
        }
    }
    return done;
}

static size_t store_lines(char *to, const char *from, size_t size)
{
    size_t done = -(uintptr_t)to % LINE;
    memcpy(to, from, done);
    done += copy_blocks(to + done, from + done, size - done, true);
    for (; size - done >= LINE; done += LINE) {
        copy_line(to + done, from + done, true);
    }
    _mm_sfence(); /* A lock alone does not order streamed writes. */
    return done;
}

static size_t fetch_lines(char *to, const char *from, size_t size)
{
    return copy_blocks(to, from, size, false);
}

#else

static size_t fetch_lines(const char *to, const char *from, size_t size)
{
    (void)to;
    (void)from;
    (void)size;
    return 0;
}

#define store_lines fetch_lines

#endif

static bool is_bulk(size_t size, uint64_t position)
{
    return size >= PAGE && position + size > CACHED_BYTES;
}

void bulk_store(void *to, const void *from, size_t size, uint64_t position)
{
    size_t done = is_bulk(size, position) ? store_lines(to, from, size) : 0;
    memcpy((char *)to + done, (const char *)from + done, size - done);
}

void bulk_fetch(void *to, const void *from, size_t size, uint64_t position)
{
    size_t done = is_bulk(size, position) ? fetch_lines(to, from, size) : 0;
    memcpy((char *)to + done, (const char *)from + done, size - done);
}

struct digest bulk_digest(const void *bytes, size_t size)
{
    struct hasher *hasher = size > CACHED_BYTES ? hasher_create() : NULL;
    if (hasher == NULL) {
        return digest_of(bytes, size);
    }
    for (size_t done = 0; done < size;) {
        alignas(LINE) char piece[4 * BLOCK];
        size_t taken = size - done < sizeof piece ? size - done : sizeof piece;
        bulk_fetch(piece, (const char *)bytes + done, taken, done);
        hasher_add(hasher, piece, taken);
        done += taken;
    }
    struct digest digest = hasher_digest(hasher);
    hasher_destroy(hasher);
    return digest;
}
