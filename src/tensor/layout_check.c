/* Tells a site how its model differs from the run's. */
#include <jansson.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/json_text.h"
#include "base/text.h"
#include "tensor/layout_private.h"

#define SAME_MODEL "build the same model at every site"
#define SAME_OPTIMIZER "use the same optimizer at every site"
#define SAME_LOCALS "keep the same tensors local at every site"

enum { MOST_SHOWN = 3, MOST_ITEMS_SHOWN = 4, ITEMS_TEXT_SIZE = 240, REPORT_TEXT_SIZE = 760 };

struct report {
    char text[REPORT_TEXT_SIZE];
    size_t shown;
    size_t count;
    const char *remedy; /* That of the first difference. */
};

static PRINTF_LIKE(3, 4) void report_add(struct report *report, const char *remedy,
                                         const char *format, ...)
{
    if (report->count++ == 0) {
        report->remedy = remedy;
    }
    if (report->count > MOST_SHOWN) {
        return;
    }
    char line[REPORT_TEXT_SIZE - 2];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    if (strlen(report->text) + strlen(line) < sizeof line) {
        text_append(report->text, sizeof report->text, "%s; ", line);
        report->shown++;
    }
}

static bool is_list_of_strings(const json_t *json)
{
    for (size_t i = 0; i < json_array_size(json); i++) {
        if (!json_is_string(json_array_get(json, i))) {
            return false;
        }
    }
    return json_is_array(json);
}

/* Names the first few strings of `list` that `other` lacks. False if memory is short. */
static bool list_unmatched(const json_t *list, const json_t *other, char out[ITEMS_TEXT_SIZE])
{
    json_t *set = json_object();
    bool whole = set != NULL;
    for (size_t i = 0; whole && i < json_array_size(other); i++) {
        const char *item = json_string_value(json_array_get(other, i));
        whole = json_object_set_new(set, item, json_true()) == 0;
    }
    size_t count = 0;
    out[0] = '\0';
    for (size_t i = 0; whole && i < json_array_size(list); i++) {
        const char *item = json_string_value(json_array_get(list, i));
        if (json_object_get(set, item) == NULL && ++count <= MOST_ITEMS_SHOWN) {
            char start[48];
            text_copy(start, sizeof start, item);
            text_append(out, ITEMS_TEXT_SIZE, "%s\"%s\"", count > 1 ? ", " : "", start);
        }
    }
    if (count > MOST_ITEMS_SHOWN) {
        text_append(out, ITEMS_TEXT_SIZE, " and %zu more", count - MOST_ITEMS_SHOWN);
    }
    json_decref(set);
    return whole;
}

/* False, having reported nothing, unless the two are different lists. */
static bool compare_lists(struct report *report, const char *key, const json_t *run,
                          const json_t *mine)
{
    static const char remedy[] = "use the same ones at every site";
    char only_mine[ITEMS_TEXT_SIZE];
    char only_run[ITEMS_TEXT_SIZE];
    if (!is_list_of_strings(run) || !is_list_of_strings(mine) || json_equal(run, mine) ||
        !list_unmatched(mine, run, only_mine) || !list_unmatched(run, mine, only_run)) {
        return false;
    }
    if (only_mine[0] != '\0' && only_run[0] != '\0') {
        report_add(report, remedy,
                   "among the %.80s, only this site has %s, and only the run has %s", key,
                   only_mine, only_run);
    } else if (only_mine[0] != '\0') {
        report_add(report, remedy, "among the %.80s, only this site has %s", key, only_mine);
    } else if (only_run[0] != '\0') {
        report_add(report, remedy, "among the %.80s, only the run has %s", key, only_run);
    } else {
        report_add(report, "use the same order at every site",
                   "the %.80s are in another order at this site than in the run", key);
    }
    return true;
}

/* Where to start quoting two long texts, so that their first difference shows. */
static size_t excerpt_start(const char *a, const char *b)
{
    enum { CONTEXT_BYTES = 40 };
    size_t same = 0;
    while (a[same] != '\0' && a[same] == b[same]) {
        same++;
    }
    size_t start = same > CONTEXT_BYTES ? same - CONTEXT_BYTES : 0;
    while (((unsigned char)a[start] & 0xC0) == 0x80) {
        start++;
    }
    return start < same ? start : same;
}

static void compare_note(struct report *report, const char *key, const char *run, const char *mine)
{
    json_t *run_json = json_parse(run, strlen(run), 0, NULL);
    json_t *mine_json = json_parse(mine, strlen(mine), 0, NULL);
    if (!compare_lists(report, key, run_json, mine_json)) {
        size_t start = excerpt_start(run, mine);
        const char *dots = start > 0 ? "..." : "";
        report_add(report, SAME_MODEL,
                   "note \"%.80s\" is '%s%.100s' at this site but '%s%.100s' in the run", key, dots,
                   mine + start, dots, run + start);
    }
    json_decref(run_json);
    json_decref(mine_json);
}

static void compare_notes(struct report *report, const struct notes *run, const struct notes *mine)
{
    for (size_t i = 0; i < run->count; i++) {
        const struct note *note = &run->items[i];
        const char *value = notes_find(mine, note->key);
        if (value == NULL) {
            report_add(report, SAME_MODEL, "note \"%.80s\" is in the run but not at this site",
                       note->key);
        } else if (strcmp(value, note->value) != 0) {
            compare_note(report, note->key, note->value, value);
        }
    }
    for (size_t i = 0; i < mine->count; i++) {
        if (notes_find(run, mine->items[i].key) == NULL) {
            report_add(report, SAME_MODEL, "note \"%.80s\" is at this site but not in the run",
                       mine->items[i].key);
        }
    }
}

static void compare_ties(struct report *report, const char *name, const char *run_leader,
                         const char *my_leader)
{
    static const char remedy[] = "tie the same tensors at every site";
    if (strcmp(run_leader, my_leader) == 0) {
        return;
    }
    if (strcmp(my_leader, name) == 0) {
        report_add(report, remedy,
                   "tensor %.200s is tied to %.200s in the run but not at this site", name,
                   run_leader);
    } else if (strcmp(run_leader, name) == 0) {
        report_add(report, remedy,
                   "tensor %.200s is tied to %.200s at this site but not in the run", name,
                   my_leader);
    } else {
        report_add(report, remedy,
                   "tensor %.200s is tied to %.200s at this site but to %.200s in the run", name,
                   my_leader, run_leader);
    }
}

static void compare_entry(struct report *report, const struct layout *run,
                          const struct layout_entry *theirs, const struct layout *mine)
{
    const char *name = theirs->tensor.name;
    const struct layout_entry *ours = layout_find(mine, name);
    char texts[2][TENSOR_TEXT_SIZE];
    if (ours == NULL) {
        report_add(report, theirs->role == ROLE_SLOT ? SAME_OPTIMIZER : SAME_MODEL,
                   "tensor %.200s (%s) is in the run but not at this site", name,
                   tensor_describe(&theirs->tensor, texts[0]));
    } else if (ours->role == ROLE_LOCAL) {
        if (!run->provisional) {
            report_add(report, SAME_LOCALS,
                       "tensor %.200s is local at this site but shared in the run", name);
        }
    } else if (!tensor_is_like(&ours->tensor, &theirs->tensor)) {
        report_add(report, SAME_MODEL, "tensor %.200s is %s at this site but %s in the run", name,
                   tensor_describe(&ours->tensor, texts[0]),
                   tensor_describe(&theirs->tensor, texts[1]));
    } else if (run->provisional) {
        return;
    } else if ((ours->role == ROLE_FROZEN) != (theirs->role == ROLE_FROZEN)) {
        report_add(report, "freeze the same tensors at every site", "tensor %.200s is frozen %s",
                   name,
                   ours->role == ROLE_FROZEN ? "at this site but not in the run"
                                             : "in the run but not at this site");
    } else if (ours->role != theirs->role && (run->slot_count > 0 || mine->slot_count > 0)) {
        report_add(report, "give it the same role at every site",
                   "tensor %.200s is a %s at this site but a %s in the run", name,
                   role_name(ours->role), role_name(theirs->role));
    } else {
        compare_ties(report, name, run->entries[theirs->leader].tensor.name,
                     mine->entries[ours->leader].tensor.name);
    }
}

static const struct layout_entry *find_shared(const struct layout *layout, const char *name)
{
    const struct layout_entry *entry = layout_find(layout, name);
    return entry != NULL && entry->role != ROLE_LOCAL ? entry : NULL;
}

static enum status report_surplus(struct report *report, const struct layout *run,
                                  const struct layout *mine, struct error *err)
{
    /* By index in `mine`. Against a provisional layout, one name stands for its tied group. */
    bool *matched = calloc(mine->count, sizeof *matched);
    if (matched == NULL) {
        return FAIL_MEMORY(err);
    }
    for (size_t i = 0; i < mine->count; i++) {
        if (find_shared(run, mine->entries[i].tensor.name) != NULL) {
            matched[run->provisional ? mine->entries[i].leader : i] = true;
        }
    }
    for (size_t i = 0; i < mine->count; i++) {
        const struct layout_entry *entry = &mine->entries[i];
        bool exempt = entry->role == ROLE_LOCAL || (entry->role == ROLE_SLOT && run->provisional);
        if (!exempt && !matched[run->provisional ? entry->leader : i]) {
            char text[TENSOR_TEXT_SIZE];
            report_add(report,
                       entry->role == ROLE_SLOT ? SAME_OPTIMIZER
                                                : SAME_MODEL ", and keep the same tensors local",
                       "tensor %.200s (%s) is at this site but not in the run", entry->tensor.name,
                       tensor_describe(&entry->tensor, text));
        }
    }
    free(matched);
    return STATUS_OK;
}

enum status layout_check(const struct layout *run, const struct layout *mine, struct error *err)
{
    struct report report = {0};
    /* Notes come first: other columns are the cause, and other shapes only the effect. */
    if (!run->provisional) {
        compare_notes(&report, &run->notes, &mine->notes);
    }
    for (size_t i = 0; i < run->count; i++) {
        if (run->entries[i].role != ROLE_LOCAL) {
            compare_entry(&report, run, &run->entries[i], mine);
        }
    }
    TRY(report_surplus(&report, run, mine, err));
    if (report.count == 0) {
        return STATUS_OK;
    }
    char more[48] = "";
    if (report.count > report.shown) {
        text_append(more, sizeof more, "and %zu more; ", report.count - report.shown);
    }
    return FAIL(err, STATUS_MISMATCH, "this site's model differs from the run's: %s%s%s",
                report.text, more,
                run->provisional ? "build the model that the job's model file was saved from"
                                 : report.remedy);
}
