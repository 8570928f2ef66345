/* JSON objects that carry their own signature, as the member "signature". It covers values, not
 * spelling: white space, escapes and the order of members may change. Any thread. */
#ifndef ROUNDEL_NET_DOCUMENT_H
#define ROUNDEL_NET_DOCUMENT_H

#include <jansson.h>
#include <stdbool.h>

#include "net/identity.h"

/* `purpose`, of at most 32 bytes, keeps one kind of document from passing as another. */
enum status document_sign(json_t *document, const char *purpose, const struct key *key,
                          struct error *err);

/* STATUS_REFUSED if it is no object, is unsigned, or is not what that key signed. */
enum status document_verify(json_t *document, const char *purpose,
                            const uint8_t public_key[KEY_BYTES], struct error *err);

/* STATUS_INVALID, with the line in `*out_line`, if it is not JSON. Never quotes the text, which may
 * hold a key. */
enum status document_parse(const char *text, size_t size, json_t **out, int *out_line,
                           struct error *err);

/* A string of hexadecimal digits, for at most SIGNATURE_BYTES. NULL if memory is short. */
json_t *document_hex(const void *bytes, size_t size);

/* False unless the member is such a string, for exactly `size` bytes. */
bool document_bytes(const json_t *document, const char *member, void *out, size_t size);

#endif
