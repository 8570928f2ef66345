#include "base/ref_json.h"

json_t *digest_to_json(const struct digest *digest)
{
    char text[DIGEST_TEXT_SIZE];
    return json_string(digest_format(digest, text));
}

bool digest_from_json(const json_t *json, struct digest *out)
{
    *out = (struct digest){0};
    if (json == NULL || json_is_null(json)) {
        return true;
    }
    return json_is_string(json) && digest_parse(json_string_value(json), out);
}

json_t *blob_ref_to_json(const struct blob_ref *ref)
{
    if (ref->size == 0) {
        return json_null();
    }
    return json_pack("{s:o, s:I}", "digest", digest_to_json(&ref->digest), "size",
                     (json_int_t)ref->size);
}

bool blob_ref_from_json(const json_t *json, struct blob_ref *out)
{
    *out = (struct blob_ref){0};
    if (json == NULL || json_is_null(json)) {
        return true;
    }
    out->size = (uint64_t)json_integer_value(json_object_get(json, "size"));
    return out->size > 0 && out->size <= LIMIT_MODEL_BYTES &&
           digest_from_json(json_object_get(json, "digest"), &out->digest);
}

json_t *model_refs_to_json(const struct model_refs *model)
{
    return json_pack("{s:o, s:o, s:o, s:o}", "layout", blob_ref_to_json(&model->layout), "frozen",
                     blob_ref_to_json(&model->frozen), "weights", blob_ref_to_json(&model->weights),
                     "state", blob_ref_to_json(&model->state));
}

bool model_refs_from_json(const json_t *json, struct model_refs *out)
{
    return blob_ref_from_json(json_object_get(json, "layout"), &out->layout) &&
           blob_ref_from_json(json_object_get(json, "frozen"), &out->frozen) &&
           blob_ref_from_json(json_object_get(json, "weights"), &out->weights) &&
           blob_ref_from_json(json_object_get(json, "state"), &out->state);
}
