#include "base/tags.h"

#include <string.h>
#include <xxhash.h>

void tags_add(struct tags *tags, const char *tag)
{
    if (tag != NULL && tags->count < LIMIT_TAGS) {
        tags->hashes[tags->count++] = XXH3_64bits(tag, strlen(tag));
    }
}

static bool has_hash(const struct tags *tags, uint64_t hash)
{
    for (uint32_t i = 0; i < tags->count; i++) {
        if (tags->hashes[i] == hash) {
            return true;
        }
    }
    return false;
}

bool tags_include(const struct tags *tags, const struct tags *wanted)
{
    for (uint32_t i = 0; i < wanted->count; i++) {
        if (!has_hash(tags, wanted->hashes[i])) {
            return false;
        }
    }
    return true;
}
