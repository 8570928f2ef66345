/* What the pickle reader's two files share. Private to them. */
#ifndef ROUNDEL_DATA_PICKLE_STATE_H
#define ROUNDEL_DATA_PICKLE_STATE_H

#include "data/pickle.h"

/* How the file spells a text. Texts stay as they are; only a scalar's few bytes are decoded. */
enum text_form { TEXT_BYTES, TEXT_UTF8, TEXT_UNICODE_ESCAPES, TEXT_BYTE_ESCAPES };

/* One item of a container. Values and links go by number, and number 0 is none. */
struct pickle_link {
    uint32_t value;
    uint32_t next;
};

struct pickle {
    struct pickle_value *values;
    size_t value_count;
    size_t value_capacity;
    struct pickle_link *links;
    size_t link_count;
    size_t link_capacity;
    uint32_t root;
};

bool pickle_text_is(const struct pickle_value *value, const char *text);

/* False unless the name is one of the few that are known. */
bool pickle_name_callable(const struct pickle_value *module, const struct pickle_value *name,
                          struct pickle_value *out);

/* What the call would give. False if the arguments are not what Python writes. */
bool pickle_apply(const struct pickle *pickle, const struct pickle_value *callable,
                  const struct pickle_value *arguments, struct pickle_value *out);

/* Gives a dtype its byte order. False for any other object. */
bool pickle_set_state(const struct pickle *pickle, struct pickle_value *object,
                      const struct pickle_value *state);

uint64_t pickle_little_endian(const uint8_t *bytes, size_t size);
int64_t pickle_signed(uint64_t bits, size_t size);

#endif
