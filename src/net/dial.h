/* How libcurl reaches a node, whom it trusts there, and what went wrong. */
#ifndef ROUNDEL_NET_DIAL_H
#define ROUNDEL_NET_DIAL_H

#include <curl/curl.h>

#include "net/channel.h"

#define DIAL_SET(easy, option, value) (curl_easy_setopt((easy), option, value) == CURLE_OK)

enum status dial_configure(CURL *easy, const struct destination *to, bool bulk, struct error *err);

/* Whom TLS must lead to from now on, or with NULL anybody. False if memory is short. */
bool dial_pin(CURL *easy, const uint8_t *key);

/* Turns a failed transfer into a sentence. `detail` is libcurl's error buffer. */
enum status dial_explain(CURL *easy, CURLcode result, const char *detail,
                         const struct destination *to, enum fault *out_fault, struct error *err);

/* From the environment; NULL if it is unset or empty. */
const char *dial_variable(const char *name);

/* The file of the system's CAs, or NULL. */
const char *dial_system_bundle(void);

/* Completes "check ..." if the environment names a proxy; otherwise empty. */
const char *dial_proxy_hint(void);

#endif
