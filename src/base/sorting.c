#include "base/sorting.h"

#include <stdlib.h>
#include <string.h>

enum { INSERTED_AT_MOST = 64 };

void sort_in(uint32_t *items, size_t sorted, size_t count,
             int (*compare)(const void *a, const void *b, void *context), void *context)
{
    if (count - sorted > INSERTED_AT_MOST) {
        qsort_r(items, count, sizeof *items, compare, context);
        return;
    }
    for (; sorted < count; sorted++) {
        uint32_t item = items[sorted];
        size_t low = 0;
        for (size_t high = sorted; low < high;) {
            size_t middle = low + (high - low) / 2;
            if (compare(&items[middle], &item, context) < 0) {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        memmove(items + low + 1, items + low, (sorted - low) * sizeof *items);
        items[low] = item;
    }
}
