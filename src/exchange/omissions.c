#include "exchange/omissions.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>

#include "base/text.h"

void omissions_add(struct omissions *omissions, const char *noun, const char *example,
                   const char *why)
{
    struct omission *item = omissions->items;
    const struct omission *end = item + omissions->count;
    while (item < end && (strcmp(item->noun, noun) != 0 || strcmp(item->why, why) != 0)) {
        item++;
    }
    if (item == end) {
        assert(omissions->count < COUNT_OF(omissions->items));
        omissions->count++;
        *item = (struct omission){.noun = noun, .why = why};
        text_clean(item->example, sizeof item->example, example);
    }
    item->count++;
}

void omissions_tell(const struct omissions *omissions, const struct logger *notes)
{
    for (size_t i = 0; i < omissions->count; i++) {
        const struct omission *item = &omissions->items[i];
        log_write(notes, LOG_WARNING, NULL, "left out %" PRIu64 " %s%s (%s%s): %s", item->count,
                  item->noun, item->count > 1 ? "s" : "", item->example,
                  item->count > 1 ? ", ..." : "", item->why);
    }
}
