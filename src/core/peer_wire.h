/* Bulletins and votes as JSON; docs/swarm-protocol.md lists the members. Any thread. Readers give
 * STATUS_INVALID for what they cannot use, and new references only on success. */
#ifndef ROUNDEL_CORE_PEER_WIRE_H
#define ROUNDEL_CORE_PEER_WIRE_H

#include "core/bulletin.h"

/* NULL if memory is short. */
json_t *bulletin_to_json(const struct bulletin *bulletin);
json_t *votes_to_json(const struct votes *votes);

enum status bulletin_from_json(json_t *json, struct bulletin *out, struct error *err);
enum status votes_from_json(json_t *json, struct votes *out, struct error *err);

#endif
