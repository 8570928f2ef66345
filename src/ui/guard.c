#include "ui/guard.h"

#include <arpa/inet.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/digest.h"
#include "base/text.h"
#include "net/crypto.h"

enum status guard_init(struct guard *guard, const struct endpoint *listen, struct error *err)
{
    uint8_t secret[TOKEN_BYTES];
    *guard = (struct guard){.listen = *listen};
    if (endpoint_is_loopback(listen)) {
        return STATUS_OK;
    }
    if (!crypto_random(secret, sizeof secret)) {
        return FAIL(err, STATUS_FAILED, "cannot draw a token: the system gives no random numbers");
    }
    hex_format(secret, sizeof secret, guard->token);
    if (gethostname(guard->machine, sizeof guard->machine - 1) != 0) {
        guard->machine[0] = '\0';
    }
    return STATUS_OK;
}

static bool is_numeric(const char *host)
{
    struct in6_addr address;
    return inet_pton(AF_INET, host, &address) == 1 || inet_pton(AF_INET6, host, &address) == 1;
}

bool guard_knows_host(const struct guard *guard, const char *header)
{
    char text[ENDPOINT_TEXT_SIZE] = "";
    struct endpoint named;
    struct error ignored;
    if (header == NULL || strlen(header) + strlen(":80") >= sizeof text) {
        return false;
    }
    const char *colon = strrchr(header, ':');
    bool has_port = colon != NULL && strchr(colon, ']') == NULL;
    text_append(text, sizeof text, "%s%s", header, has_port ? "" : ":80");
    if (endpoint_parse(text, &named, &ignored) != STATUS_OK) {
        return false;
    }
    if (strcasecmp(named.host, "localhost") == 0 ||
        (is_numeric(named.host) && endpoint_is_loopback(&named))) {
        return true;
    }
    /* Behind NAT we cannot know our addresses, but nobody can point a number at us. */
    return guard->token[0] != '\0' &&
           (is_numeric(named.host) || strcasecmp(named.host, guard->listen.host) == 0 ||
            strcasecmp(named.host, guard->machine) == 0);
}

bool guard_takes_token(const struct guard *guard, const char *token)
{
    size_t length = strlen(guard->token);
    return length == 0 ||
           (token != NULL && strlen(token) == length && crypto_equal(token, guard->token, length));
}
