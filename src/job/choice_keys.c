/* What `strategy` and `selector` share: the name decides which other keys there are, and `python`
 * can stand in its place. */
#include <assert.h>
#include <limits.h>
#include <string.h>

#include "job/schema.h"

enum { CHOICE_FIELDS_MAX = 16 };

static enum status read_whole_setting(struct reader *reader, struct slot *slot)
{
    uint32_t count = 0;
    struct slot counted = *slot;
    counted.to = &count;
    enum status status = read_count(reader, &counted);
    slot->canonical = counted.canonical;
    *(double *)slot->to = count;
    return status;
}

struct field field_of_setting(const struct setting *setting, size_t offset)
{
    return (struct field){.key = setting->key,
                          .read = setting->whole ? read_whole_setting : read_number,
                          .offset = offset,
                          .fallback = setting->fallback,
                          .min = setting->min,
                          .max = setting->max,
                          .above_min = setting->above_min,
                          .below_max = setting->below_max};
}

const char *choice_name(const struct node *node)
{
    const struct node *name = key_value(node, "name");
    return name != NULL ? name->text : node->text;
}

enum status read_own_class(struct reader *reader, struct slot *slot)
{
    struct own_class *own = slot->to;
    const char *text = slot->node->text;
    const char *colon = strrchr(text, ':');
    size_t length = colon != NULL ? (size_t)(colon - text) : 0;
    if (length < 4 || length >= PATH_MAX || strncmp(colon - 3, ".py", 3) != 0 || colon[1] == '\0') {
        return REFUSE_VALUE(reader, slot, "a file and a class in it, as in \"algo.py:Mine\"");
    }
    /* Only a job file says where code is; a run's record and an invite never do. */
    if (reader->folder != NULL) {
        char file[PATH_MAX];
        memcpy(file, text, length);
        file[length] = '\0';
        struct node node = *slot->node;
        node.text = file;
        struct slot path = {.node = &node, .line = slot->line, .to = (void *)&own->path};
        enum status status = read_path(reader, &path);
        json_decref(path.canonical);
        TRY(status);
    }
    own->label = strdup(text);
    return slot_keep(reader, slot, own->label != NULL ? json_string(text) : NULL);
}

static enum status read_own_settings(struct reader *reader, struct slot *slot)
{
    struct own_class *own = slot->to;
    if (slot->node->kind != NODE_MAP) {
        return REFUSE_VALUE(reader, slot, "a map of the class's arguments, such as {lr: 0.1}");
    }
    TRY(node_to_json(reader->tree, slot->node, &slot->canonical, reader->err));
    own->settings = json_incref(slot->canonical);
    return STATUS_OK;
}

enum status read_named_section(struct reader *reader, struct slot *slot,
                               const struct setting *settings, size_t count, size_t offset)
{
    struct field fields[CHOICE_FIELDS_MAX];
    struct section section = *slot->field->section;
    assert(section.count + count <= COUNT_OF(fields) && section.fields[0].read == read_own_class);
    section.fields = memcpy(fields, section.fields, section.count * sizeof *fields);
    if (node_find(slot->node, "python") != NULL) {
        fields[1] = (struct field){
            .key = "settings", .read = read_own_settings, .offset = fields[0].offset};
        section.count = 2;
        count = 0;
    } else if (strstr(choice_name(slot->node), ".py:") != NULL) {
        return REFUSE(reader, slot->line, "for a class of your own, write %s: {python: \"%.200s\"}",
                      reader->key, choice_name(slot->node));
    }
    for (size_t i = 0; i < count; i++) {
        fields[section.count++] = field_of_setting(&settings[i], offset + i * sizeof(double));
    }
    struct slot whole = *slot;
    whole.field = &(struct field){.section = &section};
    enum status status = read_section(reader, &whole);
    slot->canonical = whole.canonical;
    return status;
}
