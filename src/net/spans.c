#include "net/spans.h"

#include <string.h>

#include "base/array.h"

bool spans_add(struct spans *spans, struct byte_span span)
{
    if (!array_reserve(&spans->items, &spans->capacity, spans->count + 1, sizeof span)) {
        return false;
    }
    struct byte_span *items = spans->items;
    size_t first = 0;
    while (first < spans->count && items[first].end < span.start) {
        first++;
    }
    size_t last = first;
    for (; last < spans->count && items[last].start <= span.end; last++) {
        span.start = items[last].start < span.start ? items[last].start : span.start;
        span.end = items[last].end > span.end ? items[last].end : span.end;
        spans->bytes -= items[last].end - items[last].start;
    }
    memmove(items + first + 1, items + last, (spans->count - last) * sizeof span);
    items[first] = span;
    spans->count = spans->count + 1 - (last - first);
    spans->bytes += span.end - span.start;
    return true;
}

struct byte_span spans_gap(const struct spans *spans, struct byte_span within)
{
    for (size_t i = 0; i < spans->count && within.start < within.end; i++) {
        const struct byte_span *item = &spans->items[i];
        if (item->start > within.start) {
            within.end = item->start < within.end ? item->start : within.end;
            break;
        }
        within.start = item->end > within.start ? item->end : within.start;
    }
    return within.start < within.end ? within : (struct byte_span){0, 0};
}
