#include "track/entry.h"

#include <assert.h>
#include <string.h>

#include "base/text.h"

struct head {
    uint32_t body_bytes;
    uint8_t kind;
    uint8_t name_bytes; /* Both without their NUL. */
    uint8_t site_bytes;
    uint8_t unused;
    struct point point;
};

static_assert(sizeof(struct head) == 40 && __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
              "entries are sent as they lie in memory");
static_assert(LIMIT_METRIC_NAME_BYTES <= UINT8_MAX, "a name's length takes one byte");

const char *value_kind_name(enum value_kind kind)
{
    static const char *const names[] = {"scalar",    "text",  "image",
                                        "histogram", "table", "artifact"};
    assert(kind < COUNT_OF(names));
    return names[kind];
}

size_t entry_size(const struct entry *entry)
{
    return sizeof(struct head) + strlen(entry->name) + strlen(entry->site) + 2 + entry->lead.size +
           entry->body.size;
}

void entry_write(const struct entry *entry, void *out)
{
    struct head head = {.body_bytes = (uint32_t)(entry->lead.size + entry->body.size),
                        .kind = (uint8_t)entry->kind,
                        .name_bytes = (uint8_t)strlen(entry->name),
                        .site_bytes = (uint8_t)strlen(entry->site),
                        .point = entry->point};
    out = mempcpy(out, &head, sizeof head);
    out = mempcpy(out, entry->name, (size_t)head.name_bytes + 1);
    out = mempcpy(out, entry->site, (size_t)head.site_bytes + 1);
    if (entry->lead.size > 0) {
        out = mempcpy(out, entry->lead.bytes, entry->lead.size);
    }
    if (entry->body.size > 0) {
        memcpy(out, entry->body.bytes, entry->body.size);
    }
}

bool entry_take(struct piece *from, struct entry *out)
{
    struct head head;
    if (from->size < sizeof head) {
        return false;
    }
    memcpy(&head, from->bytes, sizeof head);
    size_t size = sizeof head + head.name_bytes + head.site_bytes + 2 + head.body_bytes;
    if (from->size < size) {
        return false;
    }
    const char *name = (const char *)from->bytes + sizeof head;
    const char *site = name + head.name_bytes + 1;
    const char *body = site + head.site_bytes + 1;
    if (site[-1] != '\0' || body[-1] != '\0') {
        return false;
    }
    *out = (struct entry){.kind = head.kind,
                          .name = name,
                          .site = site,
                          .point = head.point,
                          .body = {body, head.body_bytes}};
    *from = (struct piece){body + head.body_bytes, from->size - size};
    return true;
}

bool entry_name_is_valid(const char *name)
{
    size_t length = strnlen(name, LIMIT_METRIC_NAME_BYTES + 1);
    return length > 0 && length <= LIMIT_METRIC_NAME_BYTES && text_is_utf8(name, length);
}
