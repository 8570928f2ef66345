#include "base/record_json.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Each serves for writing and for reading. */
#define MEMBER_FORMAT "[s b b I I o]"
#define SELECTION_FORMAT "[b I I I s]"
#define MEMORY_FORMAT "[s s s]"
#define ACCOUNT_FORMAT "[I s s]"
#define CONTRIBUTION_FORMAT "[s o I I o]"
#define CHECKPOINT_FORMAT "{sb sI so sI sI ss sI so"

enum { MEMBER_FIELDS = 6 }; /* What a selector knows of the member may follow. */

static enum status fail_unusable(const char *what, struct error *err)
{
    return FAIL(err, STATUS_INVALID, "%s is missing or unusable", what);
}

static bool to_u32(json_int_t value, uint32_t *out)
{
    *out = (uint32_t)value;
    return value >= 0 && value <= UINT32_MAX;
}

static bool to_finite(const char *text, double *out)
{
    return text_to_double(text, out) && isfinite(*out);
}

json_t *selection_to_json(const struct member_record *member)
{
    const struct experience *known = &member->experience;
    char utility[DOUBLE_TEXT_SIZE];
    if (!member->passed_over && known->last_round == 0) {
        return json_null();
    }
    return json_pack(SELECTION_FORMAT, member->passed_over, (json_int_t)known->last_round,
                     (json_int_t)known->uses, (json_int_t)known->took_ms,
                     text_from_double(known->utility, utility));
}

bool selection_from_json(json_t *json, struct member_record *member)
{
    struct experience *known = &member->experience;
    int passed_over;
    json_int_t last_round;
    json_int_t uses;
    json_int_t took_ms;
    const char *utility;
    if (json == NULL || json_is_null(json)) {
        return true;
    }
    if (json_unpack(json, SELECTION_FORMAT, &passed_over, &last_round, &uses, &took_ms, &utility) !=
        0) {
        return false;
    }
    member->passed_over = passed_over;
    known->took_ms = took_ms;
    return to_u32(last_round, &known->last_round) && to_u32(uses, &known->uses) && took_ms >= 0 &&
           to_finite(utility, &known->utility);
}

json_t *memory_to_json(const struct selector_memory *memory)
{
    char texts[COUNT_OF(memory->values)][DOUBLE_TEXT_SIZE];
    bool empty = true;
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        text_from_double(memory->values[i], texts[i]);
        empty &= memory->values[i] == 0;
    }
    if (memory->state.size > 0) {
        return blob_ref_to_json(&memory->state); /* Such a selector keeps no values. */
    }
    return empty ? json_null() : json_pack(MEMORY_FORMAT, texts[0], texts[1], texts[2]);
}

bool memory_from_json(json_t *json, struct selector_memory *out)
{
    const char *texts[COUNT_OF(out->values)] = {"0", "0", "0"};
    out->state = (struct blob_ref){0};
    bool sound = json_is_array(json)
                     ? json_unpack(json, MEMORY_FORMAT, &texts[0], &texts[1], &texts[2]) == 0
                     : blob_ref_from_json(json, &out->state);
    for (size_t i = 0; sound && i < COUNT_OF(texts); i++) {
        sound = to_finite(texts[i], &out->values[i]);
    }
    return sound;
}

static json_t *account_to_json(const struct privacy_account *account)
{
    char epsilon[DOUBLE_TEXT_SIZE];
    char clip[DOUBLE_TEXT_SIZE];
    return account->releases == 0 ? json_null()
                                  : json_pack(ACCOUNT_FORMAT, (json_int_t)account->releases,
                                              text_from_double(account->epsilon, epsilon),
                                              text_from_double(account->clip, clip));
}

static bool account_from_json(json_t *json, struct privacy_account *out)
{
    json_int_t releases;
    const char *epsilon;
    const char *clip;
    return json == NULL || json_is_null(json) ||
           (json_unpack(json, ACCOUNT_FORMAT, &releases, &epsilon, &clip) == 0 &&
            to_u32(releases, &out->releases) && text_to_double(epsilon, &out->epsilon) &&
            to_finite(clip, &out->clip) && out->releases > 0 && out->clip > 0);
}

static json_t *members_to_json(const struct member_changes *members)
{
    json_t *list = json_array();
    for (size_t i = 0; list != NULL && i < members->count; i++) {
        const struct member_record *member = &members->items[i];
        json_t *item = json_pack(MEMBER_FORMAT, member->name, member->left, member->dismissed,
                                 (json_int_t)member->pace_ms, (json_int_t)member->receipt.round,
                                 digest_to_json(&member->receipt.update));
        json_t *selection = selection_to_json(member);
        bool whole = json_is_null(selection) || json_array_append_new(item, selection) == 0;
        if (json_array_append_new(list, item) != 0 || !whole) {
            json_decref(list);
            list = NULL;
        }
    }
    return list;
}

json_t *checkpoint_to_json(const struct checkpoint *checkpoint)
{
    const struct standing *standing = &checkpoint->standing;
    char best_value[DOUBLE_TEXT_SIZE];
    char sync_value[DOUBLE_TEXT_SIZE];
    return json_pack(CHECKPOINT_FORMAT " sI ss sI so so}", "started", checkpoint->started, "round",
                     (json_int_t)checkpoint->round, "model", model_refs_to_json(&checkpoint->model),
                     "evaluated_round", (json_int_t)standing->evaluated_round, "best_round",
                     (json_int_t)standing->best_round, "best_value",
                     text_from_double(standing->best_value, best_value), "misses",
                     (json_int_t)standing->misses, "members", members_to_json(&checkpoint->members),
                     "sync_steps", (json_int_t)standing->sync_steps, "sync_value",
                     text_from_double(standing->sync_value, sync_value), "sync_steps_before",
                     (json_int_t)standing->sync_steps_before, "selector",
                     memory_to_json(&checkpoint->memory), "privacy",
                     account_to_json(&checkpoint->privacy));
}

static bool member_from_json(json_t *json, struct member_record *out)
{
    const char *name;
    int left;
    int dismissed;
    json_int_t pace_ms;
    json_int_t round;
    json_t *update;
    if (json_unpack(json, MEMBER_FORMAT, &name, &left, &dismissed, &pace_ms, &round, &update) !=
        0) {
        return false;
    }
    *out = (struct member_record){.left = left, .dismissed = dismissed, .pace_ms = pace_ms};
    text_copy(out->name, sizeof out->name, name);
    return name_is_valid(name) && pace_ms >= 0 && to_u32(round, &out->receipt.round) &&
           digest_from_json(update, &out->receipt.update) &&
           selection_from_json(json_array_get(json, MEMBER_FIELDS), out);
}

static enum status members_from_json(json_t *list, struct member_changes *out, struct error *err)
{
    size_t count = json_array_size(list);
    struct member_record *members = calloc(count + 1, sizeof *members);
    if (members == NULL) {
        return FAIL_MEMORY(err);
    }
    bool sound = json_is_array(list);
    for (size_t i = 0; sound && i < count; i++) {
        sound = member_from_json(json_array_get(list, i), &members[i]) &&
                (i == 0 || strcmp(members[i - 1].name, members[i].name) < 0);
    }
    if (!sound) {
        free(members);
        return fail_unusable("the list of a checkpoint's members", err);
    }
    *out = (struct member_changes){members, count};
    return STATUS_OK;
}

static bool is_coherent(const struct checkpoint *run)
{
    const struct standing *standing = &run->standing;
    bool has_model = run->model.layout.size > 0 && run->model.weights.size > 0;
    return (run->started ? has_model : run->round == 0) && run->round <= LIMIT_ROUNDS &&
           standing->evaluated_round <= run->round && standing->best_round <= run->round;
}

enum status checkpoint_from_json(json_t *json, struct checkpoint *out, struct error *err)
{
    struct standing *standing = &out->standing;
    int started;
    json_int_t round;
    json_int_t evaluated_round;
    json_int_t best_round;
    json_int_t misses;
    json_int_t sync_steps = 0;
    json_int_t sync_steps_before = 0;
    const char *best_value;
    const char *sync_value = "0";
    json_t *model;
    json_t *members;
    *out = (struct checkpoint){0};
    if (json_unpack(json, CHECKPOINT_FORMAT " s?I s?s s?I}", "started", &started, "round", &round,
                    "model", &model, "evaluated_round", &evaluated_round, "best_round", &best_round,
                    "best_value", &best_value, "misses", &misses, "members", &members, "sync_steps",
                    &sync_steps, "sync_value", &sync_value, "sync_steps_before",
                    &sync_steps_before) != 0) {
        return fail_unusable("a checkpoint", err);
    }
    out->started = started;
    bool sound = to_u32(round, &out->round) && model_refs_from_json(model, &out->model) &&
                 to_u32(evaluated_round, &standing->evaluated_round) &&
                 to_u32(best_round, &standing->best_round) && to_u32(misses, &standing->misses) &&
                 to_u32(sync_steps, &standing->sync_steps) &&
                 to_u32(sync_steps_before, &standing->sync_steps_before) &&
                 text_to_double(best_value, &standing->best_value) &&
                 text_to_double(sync_value, &standing->sync_value) &&
                 memory_from_json(json_object_get(json, "selector"), &out->memory) &&
                 account_from_json(json_object_get(json, "privacy"), &out->privacy) &&
                 is_coherent(out);
    return sound ? members_from_json(members, &out->members, err)
                 : fail_unusable("a value of a checkpoint", err);
}

static json_t *some_metrics_to_json(const struct metrics *metrics)
{
    return metrics != NULL ? metrics_to_json(metrics) : json_object();
}

json_t *tally_to_json(const struct tally *tally)
{
    json_t *list = json_array();
    for (size_t i = 0; list != NULL && i < tally->count; i++) {
        const struct contribution *item = &tally->items[i];
        json_t *excluded = item->excluded != NULL ? json_string(item->excluded) : json_null();
        json_t *row =
            json_pack(CONTRIBUTION_FORMAT, item->site, excluded, (json_int_t)item->examples,
                      (json_int_t)item->took_ms, some_metrics_to_json(item->metrics));
        if (json_array_append_new(list, row) != 0) {
            json_decref(list);
            list = NULL;
        }
    }
    return json_pack("{so so}", "means", some_metrics_to_json(tally->means), "sites", list);
}

static enum status contribution_from_json(json_t *json, struct contribution *out,
                                          struct metrics *metrics, struct error *err)
{
    json_t *excluded;
    json_t *values;
    json_int_t examples;
    json_int_t took_ms;
    if (json_unpack(json, CONTRIBUTION_FORMAT, &out->site, &excluded, &examples, &took_ms,
                    &values) != 0 ||
        !name_is_valid(out->site) || !(json_is_null(excluded) || json_is_string(excluded)) ||
        examples < 0 || (uint64_t)examples > LIMIT_EXAMPLES) {
        return fail_unusable("a site's result", err);
    }
    out->excluded = json_string_value(excluded);
    out->examples = (uint64_t)examples;
    out->took_ms = took_ms;
    out->metrics = metrics;
    return metrics_from_json(values, metrics, err);
}

/* The means and the sites' metrics are one array, in that order. */
enum status tally_from_json(json_t *json, struct tally *out, struct error *err)
{
    json_t *list = json_object_get(json, "sites");
    *out = (struct tally){0};
    if (!json_is_array(list)) {
        return fail_unusable("a list of results", err);
    }
    size_t count = json_array_size(list);
    struct contribution *items = calloc(count + 1, sizeof *items);
    struct metrics *metrics = calloc(count + 1, sizeof *metrics);
    *out = (struct tally){items, count, metrics};
    enum status status = items != NULL && metrics != NULL
                             ? means_from_json(json_object_get(json, "means"), metrics, err)
                             : FAIL_MEMORY(err);
    for (size_t i = 0; status == STATUS_OK && i < count; i++) {
        status = contribution_from_json(json_array_get(list, i), &items[i], &metrics[i + 1], err);
    }
    if (status != STATUS_OK) {
        tally_free(out);
    }
    return status;
}

void tally_free(struct tally *tally)
{
    struct metrics *metrics = (struct metrics *)tally->means;
    for (size_t i = 0; metrics != NULL && i <= tally->count; i++) {
        metrics_clear(&metrics[i]);
    }
    free(metrics);
    free((void *)tally->items);
    *tally = (struct tally){0};
}
