/* How libcurl reaches the address in an invite, whom it trusts there, and what went wrong. */
#ifndef ROUNDEL_NET_DIAL_H
#define ROUNDEL_NET_DIAL_H

#include <curl/curl.h>

#include "net/channel.h"

#define DIAL_SET(easy, option, value) (curl_easy_setopt((easy), option, value) == CURLE_OK)

enum status dial_configure(CURL *easy, const struct invite *invite, bool bulk, struct error *err);

/* Turns a failed transfer into a sentence. `detail` is libcurl's error buffer. */
enum status dial_explain(CURL *easy, CURLcode result, const char *detail,
                         const struct invite *invite, enum fault *out_fault, struct error *err);

/* Completes "check ..." if the environment names a proxy; otherwise empty. */
const char *dial_proxy_hint(void);

#endif
