#include <string.h>

#include "node/peer_state.h"

const char *node_address_in_job(const struct peer_node *node)
{
    for (size_t i = 0; i < node->terms.founder_count; i++) {
        if (strcmp(node->terms.founders[i].name, node->name) == 0) {
            return node->terms.founders[i].address;
        }
    }
    return NULL;
}

enum status node_take_address(struct peer_node *node, const struct peer_node_options *options,
                              struct error *err)
{
    const char *known = options->advertise != NULL ? options->advertise : node_address_in_job(node);
    if (options->observer || (known == NULL && options->listen == NULL)) {
        return STATUS_OK;
    }
    struct endpoint dialled;
    struct endpoint bound;
    TRY(known != NULL ? endpoint_parse_for("advertise", known, &dialled, err)
                      : endpoint_parse_for("listen", options->listen, &dialled, err));
    if (known != NULL && (endpoint_is_everywhere(&dialled) || dialled.port == 0)) {
        return FAIL(err, STATUS_INVALID,
                    "advertise: no peer can dial %s; give this machine's name or address, and a "
                    "port",
                    known);
    }
    if (endpoint_is_everywhere(&dialled)) {
        return FAIL(err, STATUS_INVALID,
                    "listening on %s does not tell the other peers what to dial; also give "
                    "advertise, as THIS-HOST:%u",
                    options->listen, dialled.port != 0 ? dialled.port : 7444);
    }
    bound = dialled;
    if (options->listen != NULL) {
        TRY(endpoint_parse_for("listen", options->listen, &bound, err));
    } else if (!endpoint_is_loopback(&bound)) {
        bound.host[0] = '\0'; /* The name that others dial often belongs to a router. */
    }
    if (known != NULL && bound.port == 0) {
        return FAIL(err, STATUS_INVALID,
                    "listen: the other peers dial %s, which cannot lead to a port that is picked "
                    "at random; give one",
                    known);
    }
    TRY(server_open(&bound, &node->server, err));
    if (known == NULL) {
        dialled.port = server_port(node->server);
    }
    endpoint_format(&dialled, node->address);
    return STATUS_OK;
}
