/* Network addresses as people type them. Parsing only: nothing is looked up. Any thread. */
#ifndef ROUNDEL_BASE_ADDRESS_H
#define ROUNDEL_BASE_ADDRESS_H

#include <stdbool.h>

#include "base/error.h"
#include "base/limits.h"

#define ADDRESS_SIZE (LIMIT_ADDRESS_BYTES + 1)

struct endpoint {
    char host[256]; /* An IPv6 address is without its brackets here. */
    uint16_t port;
};

/* "HOST:PORT" or "[::1]:PORT". Port 0 is allowed: it asks for a free one. The error shows the right
 * form, and does not say where the text came from. */
enum status endpoint_parse(const char *text, struct endpoint *out, struct error *err);

/* Likewise, but the error starts with `what`, such as "--listen". */
enum status endpoint_parse_for(const char *what, const char *text, struct endpoint *out,
                               struct error *err);

#define ENDPOINT_TEXT_SIZE 272
const char *endpoint_format(const struct endpoint *endpoint, char out[ENDPOINT_TEXT_SIZE]);

/* For people: as above, or without a host "port N of every interface". */
const char *endpoint_describe(const struct endpoint *endpoint, char out[ENDPOINT_TEXT_SIZE]);

/* Whether it stands for every interface, which can be listened on but not dialled. */
bool endpoint_is_everywhere(const struct endpoint *endpoint);

/* Whether it names this machine, and is reached from no other. */
bool endpoint_is_loopback(const struct endpoint *endpoint);

/* What sites dial: "https://HOST[:PORT][/PREFIX]", or "HOST:PORT" for the same, or a broker after
 * "mqtt://" or "mqtts://". Writes the normal spelling, without a closing slash, to `url`, and the
 * host and port (the scheme's own if none) to `endpoint`. */
enum status address_parse(const char *text, char url[ADDRESS_SIZE], struct endpoint *endpoint,
                          struct error *err);

enum address_kind { ADDRESS_HTTPS, ADDRESS_MQTT, ADDRESS_MQTTS };

/* Goes by the scheme alone. Without a broker's it is ADDRESS_HTTPS. */
enum address_kind address_kind(const char *text);
bool address_is_broker(const char *text);

#endif
