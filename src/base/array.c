#include "base/array.h"

#include <stdlib.h>
#include <string.h>

bool array_reserve(void *items, size_t *capacity, size_t wanted, size_t item_bytes)
{
    if (wanted <= *capacity) {
        return true;
    }
    size_t grown = *capacity * 2 > wanted ? *capacity * 2 : wanted;
    void *memory;
    memcpy(&memory, items, sizeof memory);
    memory = reallocarray(memory, grown, item_bytes);
    if (memory == NULL) {
        return false;
    }
    memcpy(items, &memory, sizeof memory);
    *capacity = grown;
    return true;
}
