/* The keys under `data`. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "data/client_list.h"
#include "job/schema.h"

/* Any scalar, as it was spelled: `no`, `01` and `1.0` are fine names for classes and columns. */
static enum status read_spelling(struct reader *reader, struct slot *slot)
{
    if (slot->node->text[0] == '\0') {
        return REFUSE_VALUE(reader, slot, "a name as the data spells it");
    }
    char **to = slot->to;
    *to = strdup(slot->node->text);
    return slot_keep(reader, slot, *to != NULL ? json_string(*to) : NULL);
}

/* Reads each item of the slot's list, or its lone value, into a new array of strings. */
static enum status read_strings(struct reader *reader, struct slot *slot, const struct field *item,
                                char ***strings, size_t *count)
{
    bool list = slot->node->kind == NODE_LIST;
    struct node_entry lone = {NULL, slot->line, slot->node};
    size_t wanted = list ? slot->node->count : 1;
    *strings = calloc(wanted + 1, sizeof **strings);
    if (*strings == NULL) {
        return FAIL_MEMORY(reader->err);
    }
    *count = wanted;
    TRY(slot_keep(reader, slot, json_array()));
    for (size_t i = 0; i < wanted; i++) {
        TRY(slot_read_entry(reader, slot, item, list ? &slot->node->entries[i] : &lone,
                            &(*strings)[i]));
    }
    return STATUS_OK;
}

static enum status read_names(struct reader *reader, struct slot *slot)
{
    static const struct field name = {.read = read_spelling};
    const struct field *field = slot->field;
    const struct node *node = slot->node;
    struct name_list *list = slot->to;
    double count = node->kind == NODE_LIST ? (double)node->count : 1;
    /* Who writes `ignore: a, b` means two names. */
    if (count < field->min || count > field->max || strchr(node->text, ',') != NULL ||
        (node->kind != NODE_LIST && node->text[0] == '\0')) {
        return REFUSE_VALUE(reader, slot, "a list of %.0f to %.0f names, such as [a, b]",
                            field->min, field->max);
    }
    TRY(read_strings(reader, slot, &name, &list->names, &list->count));
    if (list->count == 0) {
        json_decref(slot->canonical); /* The same as leaving the key out. */
        slot->canonical = NULL;
    }
    return STATUS_OK;
}

static enum status read_paths(struct reader *reader, struct slot *slot, char ***paths,
                              size_t *count)
{
    static const struct field path = {.read = read_path};
    if (slot->node->kind == NODE_LIST ? slot->node->count == 0 : slot->node->text[0] == '\0') {
        return REFUSE_VALUE(reader, slot, "a path, or a list with one path for each site");
    }
    TRY(read_strings(reader, slot, &path, paths, count));
    if (slot->node->kind == NODE_LIST) {
        return STATUS_OK;
    }
    json_decref(slot->canonical);
    return slot_keep(reader, slot, json_string(slot->node->text));
}

static enum status read_data_paths(struct reader *reader, struct slot *slot)
{
    return read_paths(reader, slot, &reader->job->data_paths, &reader->job->data_path_count);
}

static enum status read_test_paths(struct reader *reader, struct slot *slot)
{
    return read_paths(reader, slot, &reader->job->test_paths, &reader->job->test_path_count);
}

static const char *needs_classification(const struct job *job)
{
    return job->train.task == TASK_CLASSIFICATION
               ? NULL
               : "is for classification, but \"train.task\" is regression; remove one of them";
}

static const char *needs_skew(const struct job *job)
{
    enum partition_kind kind = job->data.partition.kind;
    return kind == PARTITION_DIRICHLET || kind == PARTITION_QUANTITY
               ? NULL
               : "is for the dirichlet and quantity partitions; remove it";
}

static const char *needs_labels_partition(const struct job *job)
{
    return job->data.partition.kind == PARTITION_LABELS ? NULL
                                                        : "is for the labels partition; remove it";
}

static const char *needs_map(const struct job *job)
{
    return job->data.partition.kind == PARTITION_MAP ? NULL : "is for the map partition; remove it";
}

static const char *needs_sizes_open(const struct job *job)
{
    enum partition_kind kind = job->data.partition.kind;
    return kind != PARTITION_MAP && kind != PARTITION_QUANTITY
               ? NULL
               : "is for the iid, dirichlet and labels partitions; remove it";
}

static const char *needs_client_file(const struct job *job)
{
    return job->data.partition.from_file
               ? NULL
               : "filters the clients in a map or in a file of sizes; remove it";
}

/* A site's view says `true` in place of the path. */
static enum status read_client_file(struct reader *reader, struct slot *slot)
{
    reader->job->data.partition.from_file = true;
    if (reader->folder == NULL && slot->node->kind == NODE_BOOL) {
        return slot_keep(reader, slot, json_true());
    }
    slot->to = &reader->job->data.partition.path;
    return read_path(reader, slot);
}

static enum status read_sizes(struct reader *reader, struct slot *slot)
{
    enum node_kind kind = slot->node->kind;
    if (kind == NODE_STRING || (kind == NODE_BOOL && reader->folder == NULL)) {
        return read_client_file(reader, slot);
    }
    return read_count(reader, slot);
}

static const struct field partition_fields[] = {
    {.key = "name",
     .read = read_choice,
     IN_JOB(data.partition.kind),
     CHOICES("", "iid", "dirichlet", "labels", "quantity", "map"),
     .example = "iid",
     .first = true},
    {.key = "alpha",
     .read = read_number,
     IN_JOB(data.partition.alpha),
     .above_min = true,
     .max = LIMIT_ALPHA,
     .fallback = "0.5",
     .obstacle = needs_skew},
    {.key = "count",
     .read = read_count,
     IN_JOB(data.partition.labels),
     .min = 1,
     .max = LIMIT_CLASSES,
     .fallback = "2",
     .obstacle = needs_labels_partition},
    {.key = "sizes",
     .read = read_sizes,
     IN_JOB(data.partition.size),
     .min = 1,
     .max = LIMIT_CLIENT_EXAMPLES,
     .obstacle = needs_sizes_open},
    {.key = "file", .read = read_client_file, .example = "train.csv", .obstacle = needs_map},
    {.key = "min_examples",
     .read = read_count,
     IN_JOB(data.partition.min_examples),
     .max = LIMIT_MAP_ROWS,
     .obstacle = needs_client_file},
    {.key = "max_examples",
     .read = read_count,
     IN_JOB(data.partition.max_examples),
     .min = 1,
     .max = LIMIT_MAP_ROWS,
     .obstacle = needs_client_file},
};
static const struct section partition_section = {FIELDS(partition_fields), .shorthand = "name"};

/* Enters the names under `key` into `seen`, in lower case. */
static enum status check_distinct(struct reader *reader, const struct node *data, json_t *seen,
                                  const char *key, struct name_list list)
{
    enum status status = STATUS_OK;
    for (size_t i = 0; status == STATUS_OK && i < list.count; i++) {
        char *lower = strdup(list.names[i]);
        if (lower == NULL) {
            return FAIL_MEMORY(reader->err);
        }
        for (char *c = lower; *c != '\0'; c++) {
            *c = (char)(*c >= 'A' && *c <= 'Z' ? *c - 'A' + 'a' : *c);
        }
        const char *other = json_string_value(json_object_get(seen, lower));
        if (other != NULL) {
            status = REFUSE(reader, key_line(data, key),
                            "\"%.60s\" in \"data.%s\" is already in \"data.%s\", letter case "
                            "aside; name it once",
                            list.names[i], key, other);
        } else if (json_object_set_new(seen, lower, json_string(key)) != 0) {
            status = FAIL_MEMORY(reader->err);
        }
        free(lower);
    }
    return status;
}

static enum status check_names(struct reader *reader, const struct node *node, json_t *seen)
{
    struct data_spec *data = &reader->job->data;
    TRY(check_distinct(reader, node, seen, "classes", data->classes));
    json_object_clear(seen);
    TRY(check_distinct(reader, node, seen, "label",
                       (struct name_list){&data->label, data->label != NULL}));
    TRY(check_distinct(reader, node, seen, "features", data->features));
    return check_distinct(reader, node, seen, "ignore", data->ignore);
}

static enum status finish_data(struct reader *reader, struct slot *slot)
{
    struct data_spec *data = &reader->job->data;
    json_t *seen = json_object();
    enum status status =
        seen == NULL ? FAIL_MEMORY(reader->err) : check_names(reader, slot->node, seen);
    json_decref(seen);
    /* A data_spec spells this default as NULL. */
    if (data->label != NULL && strcmp(data->label, "label") == 0) {
        free(data->label);
        data->label = NULL;
        json_object_del(slot->canonical, "label");
    }
    return status;
}

static const struct field data_fields[] = {
    {.key = "path", .read = read_data_paths},
    {.key = "test", .read = read_test_paths, .obstacle = needs_layers},
    {.key = "label", .read = read_spelling, IN_JOB(data.label)},
    {.key = "features",
     .read = read_names,
     IN_JOB(data.features),
     .min = 1,
     .max = LIMIT_COLUMNS,
     .obstacle = needs_layers},
    {.key = "ignore",
     .read = read_names,
     IN_JOB(data.ignore),
     .max = LIMIT_COLUMNS,
     .obstacle = needs_layers},
    {.key = "classes",
     .read = read_names,
     IN_JOB(data.classes),
     .min = 2,
     .max = LIMIT_CLASSES,
     .obstacle = needs_classification},
    {.key = "decimal",
     .read = read_choice,
     IN_JOB(data.decimal),
     CHOICES("", "point", "comma"),
     .obstacle = needs_layers},
    {.key = "missing",
     .read = read_choice,
     IN_JOB(data.missing),
     CHOICES("refuse", "drop_row"),
     .fallback = "refuse",
     .obstacle = needs_layers},
    {.key = "holdout",
     .read = read_number,
     IN_JOB(data.holdout),
     .max = 1,
     .below_max = true,
     .fallback = "0",
     .obstacle = needs_layers},
    {.key = "partition", .read = read_section, .section = &partition_section},
};
const struct section data_section = {FIELDS(data_fields), .finish = finish_data};

static enum status check_one_each(struct reader *reader, const struct node *data, const char *key)
{
    const struct node *paths = key_value(data, key);
    uint32_t sites = reader->job->rules.sites;
    if (paths == NULL || paths->kind != NODE_LIST || paths->count == sites) {
        return STATUS_OK;
    }
    return REFUSE(reader, key_line(data, key),
                  "\"data.%s\" is a list of %zu, but \"sites\" is %" PRIu32
                  "; list one path for each site, or give one path for all",
                  key, paths->count, sites);
}

static enum status check_partition(struct reader *reader, const struct node *data)
{
    const struct job *job = reader->job;
    const struct partition_spec *partition = &job->data.partition;
    const struct node *paths = key_value(data, "path");
    uint32_t line = key_line(data, "partition");
    /* A site's view has no paths, and a map tells a script its examples without the data. */
    bool needs_path = reader->folder != NULL &&
                      (partition->kind != PARTITION_MAP || job->network.layer_count > 0);
    if (paths != NULL ? paths->kind == NODE_LIST : needs_path) {
        return REFUSE(reader, line,
                      "\"data.partition\" splits one data set; give \"data.path\" a single path, "
                      "or remove the partition");
    }
    if (job->train.task == TASK_REGRESSION &&
        (partition->kind == PARTITION_DIRICHLET || partition->kind == PARTITION_LABELS)) {
        return REFUSE(reader, line,
                      "this partition splits by class, and regression has none; use iid or "
                      "quantity");
    }
    size_t layers = job->network.layer_count;
    size_t classes = layers > 0 ? job->network.layers[layers - 1].outputs : job->data.classes.count;
    if (classes > 0 && partition->labels > classes) {
        return REFUSE(reader, line,
                      "\"data.partition.count\" is %" PRIu32
                      ", but there are only %zu classes; use at most %zu",
                      partition->labels, classes, classes);
    }
    return STATUS_OK;
}

enum status count_listed_clients(struct reader *reader, const struct node *root, size_t *out)
{
    const struct partition_spec *partition = &reader->job->data.partition;
    if (partition->path == NULL || reader->folder == NULL || node_find(root, "sites") != NULL) {
        return STATUS_OK;
    }
    struct client_list list;
    enum status status = client_list_read(partition, &list, reader->err);
    *out = list.count;
    client_list_clear(&list);
    if (status == STATUS_OK || status == STATUS_NO_MEMORY) {
        return status;
    }
    return REFUSE(reader, key_line(key_value(root, "data"), "partition"), "%s",
                  reader->err->message);
}

enum status check_data(struct reader *reader, const struct node *root)
{
    const struct job *job = reader->job;
    const struct node *data = key_value(root, "data");
    TRY(check_one_each(reader, data, "path"));
    TRY(check_one_each(reader, data, "test"));
    if (job->data.holdout > 0 && job->test_path_count > 0 &&
        job->simulation.evaluate != EVALUATE_BOTH) {
        return REFUSE(reader, key_line(data, "holdout"),
                      "\"data.holdout\" and \"data.test\" both say what to evaluate on; keep one "
                      "of them, or for a simulation set \"simulation.evaluate: both\"");
    }
    return job->data.partition.kind != PARTITION_NONE ? check_partition(reader, data) : STATUS_OK;
}
