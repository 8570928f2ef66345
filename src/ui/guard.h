/* Who may read the dashboard. Any thread. */
#ifndef ROUNDEL_UI_GUARD_H
#define ROUNDEL_UI_GUARD_H

#include "base/address.h"

enum { TOKEN_BYTES = 24 };

struct guard {
    struct endpoint listen;
    char machine[sizeof((struct endpoint *)0)->host]; /* This machine's name. */
    char token[2 * TOKEN_BYTES + 1];                  /* Empty on loopback. */
};

enum status guard_init(struct guard *guard, const struct endpoint *listen, struct error *err);

/* Whether a Host header, which may be NULL, names us. Any other name may be one that a web page has
 * pointed at this machine, to read the answers as its own. Any port will do, as a tunnel has its
 * own. */
bool guard_knows_host(const struct guard *guard, const char *header);

/* `token` may be NULL. */
bool guard_takes_token(const struct guard *guard, const char *token);

#endif
