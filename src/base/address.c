#include "base/address.h"

#include <arpa/inet.h>
#include <net/if.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"

#define ALPHANUMERIC "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
#define HTTPS "https://"

enum { NO_DEFAULT_PORT = -1, LONGEST_HOST = 253 };

static const struct scheme {
    const char *text;
    uint16_t port;
} schemes[] = {[ADDRESS_HTTPS] = {HTTPS, 443},
               [ADDRESS_MQTT] = {"mqtt://", 1883},
               [ADDRESS_MQTTS] = {"mqtts://", 8883}};

enum address_kind address_kind(const char *text)
{
    for (size_t kind = 0; kind < COUNT_OF(schemes); kind++) {
        if (strncasecmp(text, schemes[kind].text, strlen(schemes[kind].text)) == 0) {
            return (enum address_kind)kind;
        }
    }
    return ADDRESS_HTTPS;
}

bool address_is_broker(const char *text)
{
    return address_kind(text) != ADDRESS_HTTPS;
}

/* A link-local address may name its interface, as in "fe80::1%eth0". */
static bool is_ipv6(const char *host)
{
    char bare[INET6_ADDRSTRLEN];
    struct in6_addr parsed;
    size_t length = strcspn(host, "%");
    const char *zone = host[length] == '%' ? host + length + 1 : NULL;
    if (length >= sizeof bare || (zone != NULL && (strlen(zone) >= IF_NAMESIZE ||
                                                   !text_consists_of(zone, ALPHANUMERIC "_.-")))) {
        return false;
    }
    text_copy(bare, length + 1, host);
    return inet_pton(AF_INET6, bare, &parsed) == 1;
}

/* Resolvers read "10.1" and "010.0.0.1" as other addresses than people mean. */
static bool is_name_or_ipv4(const char *host)
{
    struct in_addr parsed;
    if (text_consists_of(host, "0123456789.")) {
        return inet_pton(AF_INET, host, &parsed) == 1;
    }
    return text_consists_of(host, ALPHANUMERIC "_.-") && host[0] != '.' && host[0] != '-' &&
           strstr(host, "..") == NULL;
}

/* What the host and port are parsed from, and how to speak of it. */
struct source {
    const char *text;   /* All that was typed. */
    const char *scheme; /* Precedes each example. */
    int default_port;
};

static enum status refuse_bare_ipv6(const struct source *source, const char *authority,
                                    struct error *err)
{
    /* "::1:7443" is itself an address, but a last group of four or five digits is likely a port. */
    char host[ENDPOINT_TEXT_SIZE];
    text_copy(host, sizeof host, authority);
    char *colon = strrchr(host, ':');
    const char *port = "7443";
    if (colon != NULL && text_consists_of(colon + 1, "0123456789")) {
        bool whole_is_address = is_ipv6(host);
        *colon = '\0';
        if (is_ipv6(host) || !whole_is_address) {
            port = colon + 1;
        } else {
            *colon = ':';
        }
    }
    if (!is_ipv6(host)) {
        return FAIL(err, STATUS_INVALID,
                    "\"%.200s\" has too many colons; write %sHOST:PORT, or %s[::1]:7443 for IPv6",
                    source->text, source->scheme, source->scheme);
    }
    return FAIL(err, STATUS_INVALID,
                "\"%.200s\" is an IPv6 address without brackets; write %s[%s]:%s", source->text,
                source->scheme, host, port);
}

/* `rest` is what follows the host. */
static enum status parse_port(const struct source *source, const char *rest, struct endpoint *out,
                              struct error *err)
{
    if (rest[0] == '\0' && source->default_port != NO_DEFAULT_PORT) {
        out->port = (uint16_t)source->default_port;
        return STATUS_OK;
    }
    uint64_t port;
    if (rest[0] != ':' || !text_to_u64(rest + 1, &port) || port > UINT16_MAX) {
        char example[ENDPOINT_TEXT_SIZE];
        out->port = 7443;
        return FAIL(err, STATUS_INVALID, "\"%.200s\" %s; write HOST:PORT, such as %s%s",
                    source->text,
                    rest[0] == '\0' ? "has no port" : "has a port that is not a number up to 65535",
                    source->scheme, endpoint_format(out, example));
    }
    out->port = (uint16_t)port;
    return STATUS_OK;
}

static enum status parse_authority(const struct source *source, const char *authority,
                                   struct endpoint *out, struct error *err)
{
    bool bracketed = authority[0] == '[';
    if (!bracketed && strchr(authority, ':') != strrchr(authority, ':')) {
        return refuse_bare_ipv6(source, authority, err);
    }
    const char *host = authority + bracketed;
    size_t length = strcspn(host, bracketed ? "]" : ":");
    *out = (struct endpoint){0};
    for (size_t i = 0; length <= LONGEST_HOST && i < length; i++) {
        out->host[i] = host[i];
    }
    if (bracketed ? host[length] != ']' || !is_ipv6(out->host) : !is_name_or_ipv4(out->host)) {
        return FAIL(
            err, STATUS_INVALID,
            "\"%.200s\" has no usable host; write HOST:PORT, such as %sfl.example.org:7443, "
            "%s127.0.0.1:7443 or %s[::1]:7443",
            source->text, source->scheme, source->scheme, source->scheme);
    }
    return parse_port(source, host + length + bracketed, out, err);
}

/* The text is not repeated, since it may hold a password. */
static enum status refuse_secrets(const char *text, struct error *err)
{
    if (strchr(text, '@') != NULL) {
        return FAIL(err, STATUS_INVALID,
                    "the address holds a user name or password; remove that and the \"@\", %s",
                    address_is_broker(text)
                        ? "and set ROUNDEL_MQTT_USERNAME and ROUNDEL_MQTT_PASSWORD instead"
                        : "since sites enter by their invites");
    }
    if (strpbrk(text, "?#") != NULL) {
        return FAIL(err, STATUS_INVALID,
                    "the address holds a query or fragment; remove all from \"?\" or \"#\" on");
    }
    return STATUS_OK;
}

enum status endpoint_parse(const char *text, struct endpoint *out, struct error *err)
{
    TRY(refuse_secrets(text, err));
    if (strchr(text, '/') != NULL) {
        return FAIL(err, STATUS_INVALID,
                    "\"%.200s\" has a scheme or a path; write only HOST:PORT, such as 0.0.0.0:7443",
                    text);
    }
    return parse_authority(&(struct source){text, "", NO_DEFAULT_PORT}, text, out, err);
}

enum status endpoint_parse_for(const char *what, const char *text, struct endpoint *out,
                               struct error *err)
{
    enum status status = endpoint_parse(text, out, err);
    return status == STATUS_OK ? status : FAIL(err, status, "%s: %s", what, err->message);
}

const char *endpoint_format(const struct endpoint *endpoint, char out[ENDPOINT_TEXT_SIZE])
{
    bool ipv6 = strchr(endpoint->host, ':') != NULL;
    (void)snprintf(out, ENDPOINT_TEXT_SIZE, "%s%s%s:%u", ipv6 ? "[" : "", endpoint->host,
                   ipv6 ? "]" : "", endpoint->port);
    return out;
}

const char *endpoint_describe(const struct endpoint *endpoint, char out[ENDPOINT_TEXT_SIZE])
{
    if (endpoint->host[0] != '\0') {
        return endpoint_format(endpoint, out);
    }
    (void)snprintf(out, ENDPOINT_TEXT_SIZE, "port %u of every interface", endpoint->port);
    return out;
}

static enum status refuse_scheme(const char *text, struct error *err)
{
    const char *reason = "has an unknown scheme";
    if (strncasecmp(text, "http://", 7) == 0) {
        reason = "is not encrypted, and sites speak only TLS";
    }
    return FAIL(err, STATUS_INVALID, "\"%.200s\" %s; write " HTTPS "HOST:PORT", text, reason);
}

/* A client would fold "." and ".." away, and then ask for another path than was written. */
static bool is_plain_path(const char *path, size_t length)
{
    for (size_t at = 0; at < length;) {
        const char *segment = path + at + 1;
        size_t size = strspn(segment, ALPHANUMERIC "-._~%+=,:");
        if (path[at] != '/' || strspn(segment, ".") == size) {
            return false;
        }
        at += 1 + size;
    }
    return true;
}

enum status address_parse(const char *text, char url[ADDRESS_SIZE], struct endpoint *endpoint,
                          struct error *err)
{
    TRY(refuse_secrets(text, err));
    bool has_scheme = strstr(text, "://") != NULL;
    const struct scheme *scheme = &schemes[address_kind(text)];
    if (has_scheme && strncasecmp(text, scheme->text, strlen(scheme->text)) != 0) {
        return refuse_scheme(text, err);
    }
    const char *start = text + (has_scheme ? strlen(scheme->text) : 0);
    if (strlen(scheme->text) + strlen(start) > LIMIT_ADDRESS_BYTES) {
        return FAIL(err, STATUS_INVALID, "\"%.60s...\" is longer than %d bytes; shorten it", text,
                    LIMIT_ADDRESS_BYTES);
    }
    char authority[ADDRESS_SIZE] = {0};
    const char *path = start + strcspn(start, "/");
    memcpy(authority, start, (size_t)(path - start));
    struct source source = {text, scheme->text, has_scheme ? scheme->port : NO_DEFAULT_PORT};
    TRY(parse_authority(&source, authority, endpoint, err));
    if (endpoint->port == 0) {
        return FAIL(err, STATUS_INVALID,
                    "\"%.200s\" has port 0, which no site can dial; write the port that the run is "
                    "served on, such as 7443",
                    text);
    }
    if (strchr(endpoint->host, '%') != NULL) {
        return FAIL(err, STATUS_INVALID,
                    "\"%.200s\" names a network interface, which means nothing at another site; "
                    "use an address without \"%%\"",
                    text);
    }
    size_t path_length = strlen(path);
    while (path_length > 0 && path[path_length - 1] == '/') {
        path_length--;
    }
    /* In a topic, "+" is a wildcard. */
    if (!is_plain_path(path, path_length) ||
        (address_is_broker(text) && strchr(path, '+') != NULL)) {
        return FAIL(err, STATUS_INVALID,
                    "\"%.200s\" has an unusable path; use letters, digits and \"-._~\" between "
                    "single slashes",
                    text);
    }
    for (char *c = endpoint->host; *c != '\0'; c++) {
        *c = (char)(*c >= 'A' && *c <= 'Z' ? *c - 'A' + 'a' : *c);
    }
    endpoint_format(endpoint, authority);
    if (endpoint->port == scheme->port) {
        *strrchr(authority, ':') = '\0';
    }
    char normal[ADDRESS_SIZE] = ""; /* `url` may be `text`. */
    text_append(normal, sizeof normal, "%s%s%.*s", scheme->text, authority, (int)path_length, path);
    text_copy(url, ADDRESS_SIZE, normal);
    return STATUS_OK;
}

bool endpoint_is_everywhere(const struct endpoint *endpoint)
{
    const char *host = endpoint->host;
    return host[0] == '\0' || strcmp(host, "0.0.0.0") == 0 || strcmp(host, "::") == 0;
}

bool endpoint_is_loopback(const struct endpoint *endpoint)
{
    const char *host = endpoint->host;
    return (text_starts_with(host, "127.") && text_consists_of(host, "0123456789.")) ||
           strcmp(host, "::1") == 0 || strcmp(host, "localhost") == 0;
}
