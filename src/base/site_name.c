#include "base/site_name.h"

#include <string.h>

#include "base/text.h"

#define PREFIX "site-"

/* Without printf, as a simulation may name ten thousand candidates in every round. */
const char *site_name_of(uint32_t index, char out[NAME_SIZE])
{
    char *end = stpcpy(out, PREFIX);
    uint64_t number = (uint64_t)index + 1;
    for (uint64_t rest = number; rest > 0; rest /= 10) {
        end++;
    }
    for (*end = '\0'; number > 0; number /= 10) {
        *--end = (char)('0' + number % 10);
    }
    return out;
}

/* The number padded with zeros to ten digits, and then its length. */
uint64_t site_name_rank(uint32_t index)
{
    enum { MOST_DIGITS = 10 };
    uint64_t padded = (uint64_t)index + 1;
    uint64_t digits = MOST_DIGITS;
    for (; padded < 1000000000; padded *= 10) {
        digits--;
    }
    return padded * (MOST_DIGITS + 1) + digits;
}

bool site_name_parse(const char *name, uint32_t *out_index)
{
    uint64_t number;
    if (!text_starts_with(name, PREFIX) || name[strlen(PREFIX)] == '0' ||
        !text_to_u64(name + strlen(PREFIX), &number) || number > UINT32_MAX) {
        return false;
    }
    *out_index = (uint32_t)(number - 1);
    return true;
}
