/* Plain members of a struct to and from a JSON object, by table. A member that has its zero value
 * is left out, which keeps a heartbeat small. Any thread. */
#ifndef ROUNDEL_CORE_PEER_FIELDS_H
#define ROUNDEL_CORE_PEER_FIELDS_H

#include "base/ref_json.h"

enum plain_type {
    PLAIN_FLAG,
    PLAIN_NUMBER, /* Not negative, and of 4 or 8 bytes. */
    PLAIN_CHOICE, /* An enum. */
    PLAIN_TEXT,   /* An array of char, */
    PLAIN_NAME,   /* which here is empty or a name. */
    PLAIN_BYTES,  /* In hexadecimal, such as a digest. */
    PLAIN_BLOB,
};

struct plain_field {
    const char *key; /* NULL ends a table. */
    enum plain_type type;
    size_t offset;
    size_t size;
    uint64_t most;
    const char *const *choices; /* Up to a NULL. */
};

#define PLAIN(name, kind, owner, member)                                                           \
    .key = (name), .type = (kind), .offset = offsetof(struct owner, member),                       \
    .size = sizeof(((struct owner *)0)->member)

/* NULL if memory is short. */
json_t *plain_to_json(const struct plain_field *fields, const void *from);
json_t *plain_list_to_json(const struct plain_field *fields, const void *items, size_t count,
                           size_t item_bytes);

/* Fills in what `json` has, and leaves the rest. NULL if all is well, else the key that is wrong.
 */
const char *plain_from_json(const struct plain_field *fields, const json_t *json, void *to);

#endif
