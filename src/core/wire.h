/* Reports and orders as JSON; docs/protocol.md describes it. Readers skip keys that they do not
 * know, so later versions may add some. Any thread. */
#ifndef ROUNDEL_CORE_WIRE_H
#define ROUNDEL_CORE_WIRE_H

#include "core/message.h"

/* The caller frees `*out`. */
enum status report_encode(const struct report *report, char **out, struct error *err);
enum status order_encode(const struct order *order, char **out, struct error *err);

/* A message together with the memory that it points into. Clear it, also after a failure. */
struct decoded_report {
    struct report report;
    json_t *json;
};

struct decoded_order {
    struct order order;
    json_t *json;
};

/* STATUS_INVALID for anything that a well-behaved sender would not have written. */
enum status report_decode(const char *text, size_t size, struct decoded_report *out,
                          struct error *err);
enum status order_decode(const char *text, size_t size, struct decoded_order *out,
                         struct error *err);

/* The same, for a message that travels inside another. Writing gives a new reference, or NULL if
 * memory is short. Reading takes a reference of its own. */
json_t *report_to_json(const struct report *report);
json_t *order_to_json(const struct order *order);
enum status report_from_json(json_t *json, struct decoded_report *out, struct error *err);
enum status order_from_json(json_t *json, struct decoded_order *out, struct error *err);

void decoded_report_clear(struct decoded_report *decoded);
void decoded_order_clear(struct decoded_order *decoded);

#endif
