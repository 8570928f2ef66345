#include "base/site_name.h"

#include <string.h>

#include "base/text.h"

#define PREFIX "site-"

const char *site_name_of(uint32_t index, char out[NAME_SIZE])
{
    text_copy(out, NAME_SIZE, PREFIX);
    text_append(out, NAME_SIZE, "%u", index + 1);
    return out;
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
