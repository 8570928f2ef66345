#include "data/classes.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "data/number.h"
#include "data/spelling.h"

enum { SHOWN_LABELS = 20, SHOWN_SIZE = 64 };

struct class_entry {
    char *spelling;
    double number; /* NaN for a word. */
    uint32_t index;
};

struct shown_label {
    char text[SHOWN_SIZE];
    char spelling[SHOWN_SIZE];
    double number;
};

struct classes {
    const struct data_request *request;
    const char *unit;
    uint32_t limit; /* Of labels that are class numbers. */

    size_t count;
    struct class_entry *by_spelling;
    struct class_entry *by_number; /* Those that are numbers. Borrows the spellings. */
    size_t number_count;

    /* Without a list in the job: the file's labels, in order, to suggest one. */
    struct shown_label shown[SHOWN_LABELS];
    size_t shown_count;
    bool more_than_shown;

    size_t stray_place; /* Of the first label without a class; 0 if there is none. */
    char stray[SHOWN_SIZE];
};

static int compare_spellings(const void *a, const void *b)
{
    return strcmp(((const struct class_entry *)a)->spelling,
                  ((const struct class_entry *)b)->spelling);
}

static int compare_numbers(const void *a, const void *b)
{
    double left = ((const struct class_entry *)a)->number;
    double right = ((const struct class_entry *)b)->number;
    return (left > right) - (left < right);
}

static enum status sort_apart(const struct name_list *listed, struct class_entry *entries,
                              size_t count, int (*compare)(const void *, const void *),
                              struct error *err)
{
    qsort(entries, count, sizeof *entries, compare);
    for (size_t i = 1; i < count; i++) {
        if (compare(&entries[i - 1], &entries[i]) == 0) {
            return FAIL(err, STATUS_INVALID,
                        "data.classes: \"%.80s\" and \"%.80s\" are the same class; list it once",
                        listed->names[entries[i - 1].index], listed->names[entries[i].index]);
        }
    }
    return STATUS_OK;
}

static enum status index_classes(struct classes *classes, const struct name_list *listed,
                                 struct error *err)
{
    if (listed->count > classes->limit) {
        return FAIL(err, STATUS_INVALID,
                    "data.classes lists %zu classes, but the model can tell only %u apart; give "
                    "its last layer one output for each class",
                    listed->count, classes->limit);
    }
    classes->by_spelling = calloc(listed->count + 1, sizeof *classes->by_spelling);
    classes->by_number = calloc(listed->count + 1, sizeof *classes->by_number);
    if (classes->by_spelling == NULL || classes->by_number == NULL) {
        return FAIL_MEMORY(err);
    }
    for (uint32_t i = 0; i < listed->count; i++) {
        struct class_entry *entry = &classes->by_spelling[classes->count++];
        *entry = (struct class_entry){spelling_create(listed->names[i]), NAN, i};
        if (entry->spelling == NULL) {
            return FAIL_MEMORY(err);
        }
        if (number_parse(listed->names[i], DECIMAL_POINT, &entry->number)) {
            classes->by_number[classes->number_count++] = *entry;
        }
    }
    TRY(sort_apart(listed, classes->by_spelling, classes->count, compare_spellings, err));
    return sort_apart(listed, classes->by_number, classes->number_count, compare_numbers, err);
}

enum status classes_create(const struct data_request *request, const char *unit,
                           struct classes **out, struct error *err)
{
    struct classes *classes = calloc(1, sizeof *classes);
    if (classes == NULL) {
        return FAIL_MEMORY(err);
    }
    classes->request = request;
    classes->unit = unit;
    classes->limit = request->outputs > 0 ? request->outputs : LIMIT_CLASSES;
    enum status status = index_classes(classes, &request->spec->classes, err);
    if (status != STATUS_OK) {
        classes_destroy(classes);
        return status;
    }
    *out = classes;
    return STATUS_OK;
}

void classes_destroy(struct classes *classes)
{
    if (classes == NULL) {
        return;
    }
    for (size_t i = 0; i < classes->count; i++) {
        free(classes->by_spelling[i].spelling);
    }
    free(classes->by_spelling);
    free(classes->by_number);
    free(classes);
}

static const struct class_entry *find_name(const struct classes *classes, const char *label)
{
    char spelling[LIMIT_LABEL_BYTES + 1];
    if (classes->count == 0 || strlen(label) > LIMIT_LABEL_BYTES) {
        return NULL;
    }
    spelling_write(spelling, label);
    struct class_entry key = {.spelling = spelling};
    return bsearch(&key, classes->by_spelling, classes->count, sizeof key, compare_spellings);
}

bool classes_has_name(const struct classes *classes, const char *label)
{
    return find_name(classes, label) != NULL;
}

bool classes_are_words(const struct classes *classes)
{
    return classes->count > 0 && classes->number_count == 0;
}

/* Numbers by value, then words. */
static int compare_shown(const struct shown_label *a, const struct shown_label *b)
{
    if (isnan(a->number) && isnan(b->number)) {
        return strcmp(a->spelling, b->spelling);
    }
    if (isnan(a->number) || isnan(b->number)) {
        return isnan(a->number) ? 1 : -1;
    }
    return (a->number > b->number) - (a->number < b->number);
}

static void remember(struct classes *classes, const char *label, double number)
{
    struct shown_label shown = {.number = number};
    text_copy(shown.text, sizeof shown.text, label);
    spelling_write(shown.spelling, shown.text);
    size_t at = 0;
    while (at < classes->shown_count && compare_shown(&classes->shown[at], &shown) < 0) {
        at++;
    }
    if (at < classes->shown_count && compare_shown(&classes->shown[at], &shown) == 0) {
        return;
    }
    if (classes->shown_count == SHOWN_LABELS) {
        classes->more_than_shown = true;
        return;
    }
    memmove(&classes->shown[at + 1], &classes->shown[at],
            (classes->shown_count++ - at) * sizeof shown);
    classes->shown[at] = shown;
}

uint32_t classes_assign(struct classes *classes, const char *label, double number, size_t place)
{
    if (classes->count == 0) {
        if (!classes->more_than_shown) {
            remember(classes, label, number);
        }
        if (number >= 0 && number < classes->limit && number == floor(number)) {
            return (uint32_t)number;
        }
    } else {
        const struct class_entry *entry = find_name(classes, label);
        if (entry == NULL && !isnan(number)) {
            struct class_entry key = {.number = number};
            entry = bsearch(&key, classes->by_number, classes->number_count, sizeof key,
                            compare_numbers);
        }
        if (entry != NULL) {
            return entry->index;
        }
    }
    if (classes->stray_place == 0) {
        classes->stray_place = place;
        text_copy(classes->stray, sizeof classes->stray, label);
    }
    return 0;
}

/* Appends `text` as an item of a YAML list. */
static void append_item(char *out, size_t size, const char *text)
{
    bool plain = strpbrk(text, ",:[]{}#&*!|>'\"%@`?~") == NULL && strcmp(text, "-") != 0 &&
                 strncmp(text, "- ", 2) != 0;
    text_append(out, size, "%s%s", out[0] != '\0' ? ", " : "", plain ? text : "'");
    if (!plain) {
        for (; *text != '\0'; text++) {
            text_append(out, size, *text == '\'' ? "%c'" : "%c", *text);
        }
        text_append(out, size, "'");
    }
}

static enum status fail_unlisted(const struct classes *classes, struct error *err)
{
    char list[512] = "";
    size_t count = 0;
    for (; count < classes->shown_count && strlen(list) < sizeof list - 3 * SHOWN_SIZE; count++) {
        append_item(list, sizeof list, classes->shown[count].text);
    }
    bool more = classes->more_than_shown || count < classes->shown_count;
    return FAIL(err, STATUS_INVALID,
                "%s: %s %zu: the label \"%s\" is not a whole number from 0 to %u; name the classes "
                "of all sites in the job, under data, as in `classes: [%s%s]`",
                classes->request->path, classes->unit, classes->stray_place, classes->stray,
                classes->limit - 1, list, more ? ", ..." : "");
}

enum status classes_check(const struct classes *classes, struct error *err)
{
    if (classes->stray_place == 0) {
        return STATUS_OK;
    }
    if (classes->count == 0) {
        return fail_unlisted(classes, err);
    }
    const struct name_list *listed = &classes->request->spec->classes;
    const char *nearest =
        text_nearest(classes->stray, (const char *const *)listed->names, listed->count);
    char hint[256] = "";
    if (nearest != NULL) {
        text_append(hint, sizeof hint, "did you mean \"%.80s\"?", nearest);
    } else {
        text_append(hint, sizeof hint, "they are \"%.80s\"", listed->names[0]);
        for (size_t i = 1; i < listed->count && i < 4; i++) {
            text_append(hint, sizeof hint, ", \"%.40s\"", listed->names[i]);
        }
        text_append(hint, sizeof hint, "%s.", listed->count > 4 ? " and more" : "");
    }
    return FAIL(err, STATUS_INVALID,
                "%s: %s %zu: the label \"%s\" is none of the job's classes; %s Correct it, or add "
                "it to data.classes",
                classes->request->path, classes->unit, classes->stray_place, classes->stray, hint);
}
