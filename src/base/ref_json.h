/* References to blobs as JSON, spelled alike in messages and files. Writers return NULL if memory
 * is short; readers take a missing value or null as "none". */
#ifndef ROUNDEL_BASE_REF_JSON_H
#define ROUNDEL_BASE_REF_JSON_H

#include <jansson.h>

#include "base/record.h"

json_t *digest_to_json(const struct digest *digest);
bool digest_from_json(const json_t *json, struct digest *out);

/* {"digest": HEX, "size": N}, or null. */
json_t *blob_ref_to_json(const struct blob_ref *ref);
bool blob_ref_from_json(const json_t *json, struct blob_ref *out);

/* {"layout": REF, "frozen": REF, "weights": REF, "state": REF} */
json_t *model_refs_to_json(const struct model_refs *model);
bool model_refs_from_json(const json_t *json, struct model_refs *out);

#endif
