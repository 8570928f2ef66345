/* Whether a run may carry on with an edited job. Both jobs have been through this release's schema,
 * so a key that is newer than the run has its default on both sides. */
#include "base/json_text.h"
#include "job/schema.h"

struct difference {
    char key[256];
    json_t *before; /* NULL if left out; likewise `after`. */
    json_t *after;
};

static bool differs(json_t *a, json_t *b)
{
    return a != b && !json_equal(a, b);
}

/* Moves one level closer to the first value that differs, if it can. */
static bool step_in(struct difference *difference)
{
    json_t *before = difference->before;
    json_t *after = difference->after;
    if (json_is_object(before) && json_is_object(after)) {
        /* Another name brings other settings, so it is the change worth naming. */
        bool renamed = differs(json_object_get(before, "name"), json_object_get(after, "name"));
        const char *key = renamed ? "name" : json_differing_key(before, after);
        if (key == NULL) {
            return false;
        }
        text_append(difference->key, sizeof difference->key, ".%s", key);
        difference->before = json_object_get(before, key);
        difference->after = json_object_get(after, key);
        return true;
    }
    for (size_t i = 0;
         json_array_size(before) == json_array_size(after) && i < json_array_size(before); i++) {
        if (differs(json_array_get(before, i), json_array_get(after, i))) {
            text_append(difference->key, sizeof difference->key, "[%zu]", i);
            difference->before = json_array_get(before, i);
            difference->after = json_array_get(after, i);
            return true;
        }
    }
    return false;
}

enum { VALUE_TEXT_SIZE = 200 };

static const char *describe(const json_t *value, char out[VALUE_TEXT_SIZE])
{
    if (value == NULL) {
        return "left out";
    }
    if (json_is_real(value)) {
        return text_from_double(json_real_value(value), out);
    }
    size_t size =
        json_dumpb(value, out, VALUE_TEXT_SIZE - 1, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    if (size > 0 && size < VALUE_TEXT_SIZE) {
        out[size] = '\0';
    } else if (json_is_array(value)) {
        out[0] = '\0';
        text_append(out, VALUE_TEXT_SIZE, "a list of %zu", json_array_size(value));
    } else {
        text_copy(out, VALUE_TEXT_SIZE, json_is_string(value) ? json_string_value(value) : "a map");
    }
    return out;
}

enum status job_check_resume(const struct job *stored, const struct job *job, struct error *err)
{
    for (size_t i = 0; i < job_section.count; i++) {
        const struct field *field = &job_section.fields[i];
        struct difference difference = {.before = json_object_get(stored->canonical, field->key),
                                        .after = json_object_get(job->canonical, field->key)};
        if (field->may_change || !differs(difference.before, difference.after)) {
            continue;
        }
        text_copy(difference.key, sizeof difference.key, field->key);
        while (step_in(&difference)) {
        }
        char before[VALUE_TEXT_SIZE];
        char after[VALUE_TEXT_SIZE];
        return FAIL(err, STATUS_INVALID,
                    "\"%s\" was %s when the run began and is now %s; change it back, or start a "
                    "new run with --dir or after `roundel rm`",
                    difference.key, describe(difference.before, before),
                    describe(difference.after, after));
    }
    return STATUS_OK;
}

enum status job_resume(const struct job *stored, struct job *job, struct error *err)
{
    if (job->sites_left_out) {
        if (json_object_set_new(job->canonical, "sites", json_integer(stored->rules.sites)) != 0) {
            return FAIL_MEMORY(err);
        }
        job->method.sites = job->rules.sites = stored->rules.sites;
    }
    return job_check_resume(stored, job, err);
}
