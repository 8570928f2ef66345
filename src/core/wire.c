#include "core/wire.h"

#include <string.h>

#include "base/json_text.h"
#include "base/ref_json.h"

static const char *const activities[ACTIVITY_COUNT] = {
    "idle", "fetching", "elsewhere", "evaluating", "training", "sending", "stalled"};
static const char *const result_kinds[RESULT_COUNT] = {"none", "founding", "update", "skip",
                                                       "failure"};
static const char *const farewells[FAREWELL_COUNT] = {"none", "done", "gone"};
static const char *const order_kinds[ORDER_COUNT] = {"wait",     "describe", "found",  "train",
                                                     "finished", "stopped",  "failed", "unfit"};

static enum status dump(json_t *json, char **out, struct error *err)
{
    *out = json_print(json, JSON_COMPACT);
    json_decref(json);
    return *out != NULL ? STATUS_OK : FAIL_MEMORY(err);
}

static json_t *text_to_json(const char *text)
{
    return text != NULL ? json_string(text) : json_null();
}

static json_t *result_to_json(const struct result *result)
{
    if (result->kind == RESULT_NONE) {
        return json_null();
    }
    return json_pack("{s:s, s:I, s:I, s:o, s:o, s:I, s:o, s:o}", "kind", result_kinds[result->kind],
                     "serial", (json_int_t)result->serial, "round", (json_int_t)result->round,
                     "base", digest_to_json(&result->base), "blob", blob_ref_to_json(&result->blob),
                     "examples", (json_int_t)result->examples, "metrics",
                     metrics_to_json(&result->metrics), "reason", text_to_json(result->reason));
}

static json_t *evaluation_to_json(const struct evaluation *evaluation)
{
    if (evaluation->round == 0) {
        return json_null();
    }
    return json_pack(
        "{s:I, s:o, s:I, s:o, s:o}", "round", (json_int_t)evaluation->round, "base",
        digest_to_json(&evaluation->base), "examples", (json_int_t)evaluation->examples, "metrics",
        metrics_to_json(&evaluation->metrics), "failure", text_to_json(evaluation->failure));
}

static json_t *with_progress(json_t *report, const struct headway *progress)
{
    if (progress->examples == 0 && progress->per_s == 0) {
        return report;
    }
    return json_with(
        report, "progress",
        json_pack("{s:f, s:f}", "examples", progress->examples, "per_s", progress->per_s));
}

static json_t *with_shifts(json_t *report, const struct shifts *shifts)
{
    if (shifts->count == 0) {
        return report;
    }
    json_t *list = json_array();
    for (size_t i = 0; list != NULL && i < shifts->count; i++) {
        const struct shift *shift = &shifts->items[i];
        if (json_array_append_new(list,
                                  json_pack("{s:s, s:I}", "activity", activities[shift->activity],
                                            "ago_ms", (json_int_t)shift->ago_ms)) != 0) {
            json_decref(list);
            list = NULL;
        }
    }
    return json_with(report, "shifts", list);
}

static json_t *with_schedule(json_t *order, const struct schedule *schedule)
{
    const struct forecast *others = &schedule->others;
    if (schedule->steps == 0 && schedule->examples == 0 && schedule->interval_ms == 0) {
        return order;
    }
    return json_with(
        order, "schedule",
        json_pack("{s:I, s:I, s:I, s:{s:f, s:f, s:I}}", "steps", (json_int_t)schedule->steps,
                  "examples", (json_int_t)schedule->examples, "interval_ms",
                  (json_int_t)schedule->interval_ms, "others", "examples", others->examples,
                  "per_s", others->per_s, "unmeasured", (json_int_t)others->unmeasured));
}

json_t *report_to_json(const struct report *report)
{
    json_t *json = json_pack(
        "{s:I, s:I, s:s, s:I, s:o, s:b, s:b, s:o, s:o, s:s, s:o, s:o}", "sequence",
        (json_int_t)report->sequence, "seen", (json_int_t)report->seen, "activity",
        activities[report->activity], "working_on", (json_int_t)report->working_on, "layout",
        digest_to_json(&report->layout), "evaluates", report->evaluates, "retired", report->retired,
        "result", result_to_json(&report->result), "evaluation",
        evaluation_to_json(&report->evaluation), "farewell", farewells[report->farewell], "reason",
        text_to_json(report->reason), "trace", text_to_json(report->trace));
    if (report->invites != 0) {
        json = json_with(json, "invites", json_integer((json_int_t)report->invites));
    }
    return with_progress(with_shifts(json, &report->shifts), &report->progress);
}

json_t *order_to_json(const struct order *order)
{
    json_t *json = json_pack(
        "{s:I, s:I, s:s, s:I, s:o, s:b, s:I, s:I, s:{s:I, s:o}, s:I, s:o, s:s}", "answers",
        (json_int_t)order->answers, "fingerprint", (json_int_t)order->fingerprint, "kind",
        order_kinds[order->kind], "committed", (json_int_t)order->committed, "model",
        model_refs_to_json(&order->model), "evaluate", order->evaluate, "wanted",
        (json_int_t)order->wanted, "spent", (json_int_t)order->spent, "receipt", "round",
        (json_int_t)order->receipt.round, "update", digest_to_json(&order->receipt.update),
        "pause_ms", (json_int_t)order->pause_ms, "rejection", text_to_json(order->rejection), "why",
        order->why);
    if (order->due_ms != 0) {
        json = json_with(json, "due_ms", json_integer(order->due_ms));
    }
    return with_schedule(json, &order->schedule);
}

enum status report_encode(const struct report *report, char **out, struct error *err)
{
    return dump(report_to_json(report), out, err);
}

enum status order_encode(const struct order *order, char **out, struct error *err)
{
    return dump(order_to_json(order), out, err);
}

/* Reads the fields of one message and remembers the first that is wrong. A field that is missing or
 * null has its zero value. */
struct reader {
    const char *wrong;
    enum status status;
};

/* Text that is not JSON gives NULL, which no reader accepts. */
static enum status parse(const char *text, size_t size, json_t **out, struct error *err)
{
    json_error_t problem;
    *out = json_parse(text, size, 0, &problem);
    return *out == NULL && json_ran_out_of_memory(&problem) ? FAIL_MEMORY(err) : STATUS_OK;
}

static void expect(struct reader *reader, bool good, const char *key)
{
    if (!good && reader->wrong == NULL) {
        reader->wrong = key;
    }
}

static json_t *field(const json_t *object, const char *key)
{
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

static uint64_t read_number(struct reader *reader, const json_t *object, const char *key,
                            uint64_t most)
{
    const json_t *value = field(object, key);
    uint64_t number = (uint64_t)json_integer_value(value);
    expect(reader, value == NULL || (json_is_integer(value) && number <= most), key);
    return number;
}

/* Examples, or examples a second. */
static double read_estimate(struct reader *reader, const json_t *object, const char *key)
{
    const json_t *value = field(object, key);
    double number = json_number_value(value);
    expect(reader,
           value == NULL || (json_is_number(value) && number >= 0 && number <= LIMIT_EXAMPLES),
           key);
    return number;
}

static uint32_t read_round(struct reader *reader, const json_t *object, const char *key)
{
    return (uint32_t)read_number(reader, object, key, LIMIT_ROUNDS + 1);
}

static bool read_flag(struct reader *reader, const json_t *object, const char *key)
{
    const json_t *value = field(object, key);
    expect(reader, value == NULL || json_is_boolean(value), key);
    return json_is_true(value);
}

static const char *read_text(struct reader *reader, const json_t *object, const char *key,
                             size_t most_bytes)
{
    const json_t *value = field(object, key);
    expect(reader,
           value == NULL || (json_is_string(value) && json_string_length(value) <= most_bytes),
           key);
    return json_string_value(value);
}

static unsigned read_choice(struct reader *reader, const json_t *object, const char *key,
                            const char *const *choices, unsigned count)
{
    const char *text = read_text(reader, object, key, LIMIT_NAME_BYTES);
    for (unsigned i = 0; text != NULL && i < count; i++) {
        if (strcmp(text, choices[i]) == 0) {
            return i;
        }
    }
    expect(reader, text == NULL, key);
    return 0;
}

static void read_metrics(struct reader *reader, const json_t *object, struct metrics *out)
{
    struct error ignored;
    json_t *value = field(object, "metrics");
    enum status status = value != NULL ? metrics_from_json(value, out, &ignored) : STATUS_OK;
    expect(reader, status == STATUS_OK, "metrics");
    reader->status = status == STATUS_NO_MEMORY ? status : reader->status;
}

static void read_result(struct reader *reader, const json_t *json, struct result *out)
{
    out->kind = read_choice(reader, json, "kind", result_kinds, RESULT_COUNT);
    out->serial = read_number(reader, json, "serial", INT64_MAX);
    out->round = read_round(reader, json, "round");
    expect(reader, digest_from_json(field(json, "base"), &out->base), "base");
    out->examples = read_number(reader, json, "examples", LIMIT_EXAMPLES);
    out->reason = read_text(reader, json, "reason", LIMIT_REASON_BYTES);
    read_metrics(reader, json, &out->metrics);
    expect(reader, blob_ref_from_json(field(json, "blob"), &out->blob), "blob");
    bool has_blob = out->kind == RESULT_FOUNDING || out->kind == RESULT_UPDATE;
    expect(reader, has_blob == (out->blob.size > 0), "blob");
    expect(reader, (out->kind != RESULT_NONE) == (out->serial > 0), "serial");
}

static void read_shifts(struct reader *reader, const json_t *list, struct shifts *out)
{
    expect(reader, list == NULL || (json_is_array(list) && json_array_size(list) <= SHIFTS_MAX),
           "shifts");
    for (size_t i = 0; i < json_array_size(list) && i < SHIFTS_MAX; i++) {
        const json_t *item = json_array_get(list, i);
        out->items[out->count++] =
            (struct shift){read_choice(reader, item, "activity", activities, ACTIVITY_COUNT),
                           (int64_t)read_number(reader, item, "ago_ms", LIMIT_DURATION_MS)};
    }
}

static void read_schedule(struct reader *reader, const json_t *json, struct schedule *out)
{
    const json_t *others = field(json, "others");
    out->steps = (uint32_t)read_number(reader, json, "steps", LIMIT_STEPS);
    out->examples = (uint32_t)read_number(reader, json, "examples", LIMIT_STEPS);
    out->interval_ms = (int64_t)read_number(reader, json, "interval_ms", LIMIT_DURATION_MS);
    out->others.examples = read_estimate(reader, others, "examples");
    out->others.per_s = read_estimate(reader, others, "per_s");
    out->others.unmeasured = (uint32_t)read_number(reader, others, "unmeasured", LIMIT_SITES);
}

static enum status conclude(const struct reader *reader, const json_t *json, struct error *err)
{
    if (reader->status == STATUS_NO_MEMORY) {
        return FAIL_MEMORY(err);
    }
    if (!json_is_object(json) || reader->wrong != NULL) {
        return FAIL(err, STATUS_INVALID,
                    "a message has an unusable \"%s\"; run the same Roundel at both ends",
                    json_is_object(json) ? reader->wrong : "body");
    }
    return STATUS_OK;
}

enum status report_from_json(json_t *json, struct decoded_report *out, struct error *err)
{
    struct reader reader = {0};
    *out = (struct decoded_report){.json = json_incref(json)};
    struct report *report = &out->report;
    report->sequence = read_number(&reader, json, "sequence", INT64_MAX);
    expect(&reader, report->sequence > 0, "sequence");
    report->seen = read_number(&reader, json, "seen", INT64_MAX);
    report->invites = read_number(&reader, json, "invites", INT64_MAX);
    report->activity = read_choice(&reader, json, "activity", activities, ACTIVITY_COUNT);
    report->working_on = read_round(&reader, json, "working_on");
    expect(&reader, digest_from_json(field(json, "layout"), &report->layout), "layout");
    report->evaluates = read_flag(&reader, json, "evaluates");
    report->retired = read_flag(&reader, json, "retired");
    report->farewell = read_choice(&reader, json, "farewell", farewells, FAREWELL_COUNT);
    report->reason = read_text(&reader, json, "reason", LIMIT_REASON_BYTES);
    report->trace = read_text(&reader, json, "trace", LIMIT_TRACEBACK_BYTES);
    report->progress.examples = read_estimate(&reader, field(json, "progress"), "examples");
    report->progress.per_s = read_estimate(&reader, field(json, "progress"), "per_s");
    read_shifts(&reader, field(json, "shifts"), &report->shifts);
    read_result(&reader, field(json, "result"), &report->result);

    const json_t *evaluation = field(json, "evaluation");
    report->evaluation.round = read_round(&reader, evaluation, "round");
    expect(&reader, digest_from_json(field(evaluation, "base"), &report->evaluation.base), "base");
    report->evaluation.examples = read_number(&reader, evaluation, "examples", LIMIT_EXAMPLES);
    report->evaluation.failure = read_text(&reader, evaluation, "failure", LIMIT_REASON_BYTES);
    read_metrics(&reader, evaluation, &report->evaluation.metrics);
    return conclude(&reader, json, err);
}

enum status order_from_json(json_t *json, struct decoded_order *out, struct error *err)
{
    struct reader reader = {0};
    *out = (struct decoded_order){.json = json_incref(json)};
    struct order *order = &out->order;
    order->answers = read_number(&reader, json, "answers", INT64_MAX);
    order->fingerprint = read_number(&reader, json, "fingerprint", INT64_MAX);
    order->kind = read_choice(&reader, json, "kind", order_kinds, ORDER_COUNT);
    order->committed = read_round(&reader, json, "committed");
    order->evaluate = read_flag(&reader, json, "evaluate");
    order->wanted = read_number(&reader, json, "wanted", INT64_MAX);
    order->spent = read_number(&reader, json, "spent", INT64_MAX);
    order->pause_ms = (int64_t)read_number(&reader, json, "pause_ms", LONGEST_PAUSE_MS);
    order->due_ms = (int64_t)read_number(&reader, json, "due_ms", LIMIT_DURATION_MS);
    order->rejection = read_text(&reader, json, "rejection", LIMIT_LOG_LINE_BYTES);
    const char *why = read_text(&reader, json, "why", LIMIT_LOG_LINE_BYTES);
    order->why = why != NULL ? why : "";

    read_schedule(&reader, field(json, "schedule"), &order->schedule);

    const json_t *receipt = field(json, "receipt");
    order->receipt.round = read_round(&reader, receipt, "round");
    expect(&reader, digest_from_json(field(receipt, "update"), &order->receipt.update), "receipt");

    expect(&reader, model_refs_from_json(field(json, "model"), &order->model), "model");
    bool needs_weights = order->kind == ORDER_TRAIN || order->evaluate;
    bool has_weights = order->model.weights.size > 0;
    expect(&reader, has_weights ? order->model.layout.size > 0 : !needs_weights, "model");
    return conclude(&reader, json, err);
}

enum status report_decode(const char *text, size_t size, struct decoded_report *out,
                          struct error *err)
{
    json_t *json;
    *out = (struct decoded_report){0};
    TRY(parse(text, size, &json, err));
    enum status status = report_from_json(json, out, err);
    json_decref(json);
    return status;
}

enum status order_decode(const char *text, size_t size, struct decoded_order *out,
                         struct error *err)
{
    json_t *json;
    *out = (struct decoded_order){0};
    TRY(parse(text, size, &json, err));
    enum status status = order_from_json(json, out, err);
    json_decref(json);
    return status;
}

void decoded_report_clear(struct decoded_report *decoded)
{
    metrics_clear(&decoded->report.result.metrics);
    metrics_clear(&decoded->report.evaluation.metrics);
    json_decref(decoded->json);
    *decoded = (struct decoded_report){0};
}

void decoded_order_clear(struct decoded_order *decoded)
{
    json_decref(decoded->json);
    *decoded = (struct decoded_order){0};
}
