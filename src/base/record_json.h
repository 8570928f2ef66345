/* A run's records as JSON, spelled alike in messages and files. Any thread. Writers return NULL if
 * memory is short. Readers give STATUS_INVALID for what they cannot use, ignore members that they
 * do not know, and leave nothing to free when they fail. */
#ifndef ROUNDEL_BASE_RECORD_JSON_H
#define ROUNDEL_BASE_RECORD_JSON_H

#include "base/ref_json.h"

/* An object, to which the caller may add. */
json_t *checkpoint_to_json(const struct checkpoint *checkpoint);

/* The caller frees `out->members.items`. */
enum status checkpoint_from_json(json_t *json, struct checkpoint *out, struct error *err);

/* What a selector knows of a member, and of the run. JSON's null, or NULL for the readers, stands
 * for nothing. */
json_t *selection_to_json(const struct member_record *member);
bool selection_from_json(json_t *json, struct member_record *member);
json_t *memory_to_json(const struct selector_memory *memory);
bool memory_from_json(json_t *json, struct selector_memory *out);

/* A NULL `metrics` or `means` stands for none. */
json_t *tally_to_json(const struct tally *tally);

/* `out` borrows its strings from `json`. Free the rest with tally_free. */
enum status tally_from_json(json_t *json, struct tally *out, struct error *err);

/* Only for what tally_from_json gave, or all zero, which is what it leaves. */
void tally_free(struct tally *tally);

#endif
