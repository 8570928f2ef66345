/* The keys under `model` and `train`. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "job/schema.h"

#define IN_LAYER(member) .offset = offsetof(struct layer_spec, member)

const char *needs_layers(const struct job *job)
{
    return job->network.layer_count > 0
               ? NULL
               : "is for the built-in trainer; add \"model: {layers: [...]}\", or hand settings to "
                 "your script under \"config\"";
}

static const struct field dense_fields[] = {
    {.key = "outputs",
     .read = read_count,
     IN_LAYER(outputs),
     .min = 1,
     .max = LIMIT_LAYER_OUTPUTS,
     .example = "128"},
};
static const struct section dense_section = {FIELDS(dense_fields), .shorthand = "outputs"};

static const struct field conv_fields[] = {
    {.key = "channels",
     .read = read_count,
     IN_LAYER(outputs),
     .min = 1,
     .max = LIMIT_LAYER_OUTPUTS,
     .example = "16"},
    {.key = "kernel",
     .read = read_count,
     IN_LAYER(kernel),
     .min = 1,
     .max = LIMIT_KERNEL,
     .fallback = "3"},
    {.key = "stride",
     .read = read_count,
     IN_LAYER(stride),
     .min = 1,
     .max = LIMIT_KERNEL,
     .fallback = "1"},
    {.key = "padding", .read = read_count, IN_LAYER(padding), .max = LIMIT_KERNEL, .fallback = "0"},
};
static const struct section conv_section = {FIELDS(conv_fields), .shorthand = "channels"};

static enum status finish_pool(struct reader *reader, struct slot *slot)
{
    const struct layer_spec *layer = slot->to;
    char kernel[16];
    (void)snprintf(kernel, sizeof kernel, "%" PRIu32, layer->kernel);
    return slot_default(reader, slot, "stride", kernel);
}

static const struct field pool_fields[] = {
    {.key = "kernel",
     .read = read_count,
     IN_LAYER(kernel),
     .min = 1,
     .max = LIMIT_KERNEL,
     .example = "2"},
    {.key = "stride", .read = read_count, IN_LAYER(stride), .min = 1, .max = LIMIT_KERNEL},
};
static const struct section pool_section = {FIELDS(pool_fields), .shorthand = "kernel",
                                            .finish = finish_pool};

static const struct field dropout_fields[] = {
    {.key = "rate",
     .read = read_number,
     IN_LAYER(rate),
     .max = 1,
     .below_max = true,
     .example = "0.2"},
};
static const struct section dropout_section = {FIELDS(dropout_fields), .shorthand = "rate"};

static const struct section bare_section = {.count = 0};

static const struct field layer_fields[] = {
    [LAYER_DENSE] = {.key = "dense", .read = read_section, .section = &dense_section},
    [LAYER_CONV] = {.key = "conv", .read = read_section, .section = &conv_section},
    [LAYER_RELU] = {.key = "relu", .read = read_section, .section = &bare_section},
    [LAYER_MAX_POOL] = {.key = "max_pool", .read = read_section, .section = &pool_section},
    [LAYER_DROPOUT] = {.key = "dropout", .read = read_section, .section = &dropout_section},
    [LAYER_FLATTEN] = {.key = "flatten", .read = read_section, .section = &bare_section},
    [LAYER_STANDARDIZE] = {.key = "standardize", .read = read_section, .section = &bare_section},
};
static const struct section layer_section = {FIELDS(layer_fields)};

static enum status read_layer(struct reader *reader, struct slot *slot)
{
    const struct node *node = slot->node;
    struct node nothing = {.kind = NODE_NULL, .text = ""};
    struct node_entry entry = {node->text, slot->line, &nothing};
    if (node->kind == NODE_MAP && node->count == 1) {
        entry = node->entries[0];
    } else if (!node_is_scalar(node)) {
        return REFUSE(reader, slot->line,
                      "a layer is one name with its settings; write \"- relu\", \"- dense: 128\" "
                      "or \"- conv: {channels: 16, kernel: 3}\"");
    }
    const char *names[COUNT_OF(layer_fields)];
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        names[i] = layer_fields[i].key;
    }
    struct node name = {.kind = NODE_STRING, .text = entry.key};
    size_t kind = 0;
    TRY(slot_choose(reader, &(struct slot){.node = &name, .line = slot->line}, names,
                    COUNT_OF(names), &kind));
    struct layer_spec *layer = slot->to;
    layer->kind = (enum layer_kind)kind;
    if (layer->kind == LAYER_STANDARDIZE && layer != reader->job->network.layers) {
        return REFUSE(reader, slot->line,
                      "\"standardize\" measures the data itself; make it the first layer");
    }
    TRY(slot_keep(reader, slot, json_object()));
    return slot_read_entry(reader, slot, &layer_fields[kind], &entry, layer);
}

static enum status read_layers(struct reader *reader, struct slot *slot)
{
    static const struct field layer = {.read = read_layer};
    const struct node *list = slot->node;
    struct network_spec *network = slot->to;
    if (list->kind != NODE_LIST || list->count == 0 || list->count > LIMIT_LAYERS) {
        return REFUSE_VALUE(reader, slot,
                            "a list of 1 to %d layers, such as [dense: 128, relu, dense: 10]",
                            LIMIT_LAYERS);
    }
    network->layers = calloc(list->count, sizeof *network->layers);
    if (network->layers == NULL) {
        return FAIL_MEMORY(reader->err);
    }
    network->layer_count = list->count;
    TRY(slot_keep(reader, slot, json_array()));
    for (size_t i = 0; i < list->count; i++) {
        TRY(slot_read_entry(reader, slot, &layer, &list->entries[i], &network->layers[i]));
    }
    return STATUS_OK;
}

static const struct field model_fields[] = {
    {.key = "layers",
     .read = read_layers,
     IN_JOB(network),
     .section = &layer_section,
     .example = "[dense: 128, relu, dense: 10]"},
};
const struct section model_section = {FIELDS(model_fields)};

enum status read_model(struct reader *reader, struct slot *slot)
{
    if (slot->node->kind == NODE_MAP) {
        return read_section(reader, slot);
    }
    if (slot->node->text[0] == '\0') {
        return REFUSE_VALUE(reader, slot, "the path of a safetensors file, or {layers: [...]}");
    }
    slot->to = &reader->job->model_path;
    return read_path(reader, slot);
}

enum status check_network(struct reader *reader, const struct node *root)
{
    const struct job *job = reader->job;
    const struct node *list = key_value(key_value(root, "model"), "layers");
    const struct layer_spec *last = &job->network.layers[job->network.layer_count - 1];
    uint32_t line = list->entries[list->count - 1].line;
    size_t classes = job->data.classes.count;
    if (last->kind != LAYER_DENSE) {
        return REFUSE(reader, line,
                      "the last layer is \"%s\"; end with \"dense\", with one output for each "
                      "class or value",
                      layer_fields[last->kind].key);
    }
    if (classes > 0 && classes != last->outputs) {
        return REFUSE(reader, line,
                      "the last layer is \"dense: %" PRIu32 "\", but \"data.classes\" names %zu; "
                      "use one output for each class",
                      last->outputs, classes);
    }
    if (job->train.task == TASK_CLASSIFICATION &&
        (last->outputs < 2 || last->outputs > LIMIT_CLASSES)) {
        return REFUSE(reader, line,
                      "the last layer is \"dense: %" PRIu32 "\"; use one output for each class, "
                      "from 2 to %d, or set \"train: {task: regression}\"",
                      last->outputs, LIMIT_CLASSES);
    }
    return STATUS_OK;
}

static const char *needs_sgd(const struct job *job)
{
    return job->train.optimizer == OPTIMIZER_SGD ? NULL : "is for sgd; with adam use \"beta1\"";
}

static const char *needs_adam(const struct job *job)
{
    return job->train.optimizer == OPTIMIZER_ADAM ? NULL
                                                  : "is for adam; remove it, or use \"name: adam\"";
}

static const struct field optimizer_fields[] = {
    {.key = "name",
     .read = read_choice,
     IN_JOB(train.optimizer),
     CHOICES("sgd", "adam"),
     .fallback = "sgd",
     .first = true},
    {.key = "momentum",
     .read = read_number,
     IN_JOB(train.momentum),
     .max = 1,
     .below_max = true,
     .fallback = "0",
     .obstacle = needs_sgd},
    {.key = "beta1",
     .read = read_number,
     IN_JOB(train.beta1),
     .max = 1,
     .below_max = true,
     .fallback = "0.9",
     .obstacle = needs_adam},
    {.key = "beta2",
     .read = read_number,
     IN_JOB(train.beta2),
     .max = 1,
     .below_max = true,
     .fallback = "0.999",
     .obstacle = needs_adam},
    {.key = "eps",
     .read = read_number,
     IN_JOB(train.eps),
     .above_min = true,
     .max = 1,
     .fallback = "1e-8",
     .obstacle = needs_adam},
};
static const struct section optimizer_section = {FIELDS(optimizer_fields), .shorthand = "name"};

static enum status finish_train(struct reader *reader, struct slot *slot)
{
    const struct train_spec *train = &reader->job->train;
    if (train->epochs > 0 && train->steps > 0) {
        return REFUSE(reader, key_line(slot->node, "steps"),
                      "\"train.epochs\" and \"train.steps\" both say how long a round is; keep "
                      "one of them");
    }
    if (train->steps == 0) {
        TRY(slot_default(reader, slot, "epochs", "1"));
    }
    TRY(slot_default(reader, slot, "lr", train->optimizer == OPTIMIZER_ADAM ? "0.001" : "0.01"));
    if (train->lr_min > train->lr) {
        return REFUSE(reader, key_line(slot->node, "lr_min"),
                      "\"train.lr_min\" is above \"train.lr\", which only ever falls; lower it");
    }
    /* These defaults leave nothing in the canonical job, so invites stay as they were. */
    if (train->lr_decay_every == 1) {
        json_object_del(slot->canonical, "lr_decay_every");
    }
    if (train->lr_min == 0) {
        json_object_del(slot->canonical, "lr_min");
    }
    return STATUS_OK;
}

static const struct field train_fields[] = {
    {.key = "task",
     .read = read_choice,
     IN_JOB(train.task),
     CHOICES("classification", "regression"),
     .fallback = "classification"},
    {.key = "optimizer", .read = read_section, .section = &optimizer_section, .fallback = ""},
    {.key = "lr", .read = read_number, IN_JOB(train.lr), .above_min = true, .max = LIMIT_RATE},
    {.key = "lr_decay",
     .read = read_number,
     IN_JOB(train.lr_decay),
     .above_min = true,
     .max = 1,
     .fallback = "1"},
    {.key = "lr_decay_every",
     .read = read_count,
     IN_JOB(train.lr_decay_every),
     .min = 1,
     .max = LIMIT_ROUNDS},
    {.key = "lr_min", .read = read_number, IN_JOB(train.lr_min), .max = LIMIT_RATE},
    {.key = "weight_decay",
     .read = read_number,
     IN_JOB(train.weight_decay),
     .max = LIMIT_RATE,
     .fallback = "0"},
    {.key = "batch",
     .read = read_count,
     IN_JOB(train.batch),
     .min = 1,
     .max = LIMIT_STEPS,
     .fallback = "32"},
    {.key = "epochs", .read = read_count, IN_JOB(train.epochs), .min = 1, .max = LIMIT_STEPS},
    {.key = "steps", .read = read_count, IN_JOB(train.steps), .min = 1, .max = LIMIT_STEPS},
};
const struct section train_section = {FIELDS(train_fields), .finish = finish_train};
