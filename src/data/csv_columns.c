#include "data/csv_columns.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "data/spelling.h"

struct assignment {
    const struct data_request *request;
    struct columns *columns;
    struct column **named; /* Sorted by key. */
    size_t named_count;
    struct name_list *inputs;
};

const char *columns_label(const struct data_request *request)
{
    return request->spec->label != NULL ? request->spec->label : "label";
}

const struct name_list *columns_wanted(const struct data_request *request)
{
    return request->columns.count > 0 ? &request->columns : &request->spec->features;
}

/* Whether `key` is `prefix` and then a number. */
static bool is_numbered(const char *key, const char *prefix)
{
    uint64_t number;
    return text_starts_with(key, prefix) && text_to_u64(key + strlen(prefix), &number);
}

static void write_key(char *key, const char *title)
{
    spelling_write(key, title);
    if (key[0] == '#') { /* NumPy's savetxt writes the header as a comment. */
        spelling_write(key, key + strspn(key, "#_"));
    }
    /* What pandas and R call a column without a name once they have read it back. */
    if (is_numbered(key, "unnamed:_") || is_numbered(key, "unnamed:_0.") ||
        is_numbered(key, "...")) {
        key[0] = '\0';
    }
}

char *column_key_create(const char *title)
{
    char *key = malloc(strlen(title) + 1);
    if (key != NULL) {
        write_key(key, title);
    }
    return key;
}

/* False if the title is too long to be a column's. */
static bool find_key(const char *title, char key[LIMIT_COLUMN_NAME_BYTES + 1])
{
    if (strlen(title) > LIMIT_COLUMN_NAME_BYTES) {
        return false;
    }
    write_key(key, title);
    return true;
}

bool column_is_named(const char *title, const char *key)
{
    char own[LIMIT_COLUMN_NAME_BYTES + 1];
    return find_key(title, own) && strcmp(own, key) == 0;
}

static int compare_keys(const void *a, const void *b)
{
    return strcmp((*(struct column *const *)a)->key, (*(struct column *const *)b)->key);
}

static struct column *find_column(const struct assignment *assignment, const char *name)
{
    char key[LIMIT_COLUMN_NAME_BYTES + 1];
    if (!find_key(name, key)) {
        return NULL;
    }
    struct column *wanted = &(struct column){.key = key};
    struct column **found = bsearch(&wanted, assignment->named, assignment->named_count,
                                    sizeof(struct column *), compare_keys);
    return found != NULL ? *found : NULL;
}

static enum status read_titles(struct assignment *assignment, const struct csv_reader *header,
                               struct error *err)
{
    const char *path = assignment->request->path;
    bool all_others = columns_wanted(assignment->request)->count == 0;
    for (size_t i = 0; i < header->used; i++) {
        struct column *column = &assignment->columns->items[assignment->columns->count++];
        column->title = strdup(csv_cell(header, i));
        column->key = column_key_create(csv_cell(header, i));
        if (column->title == NULL || column->key == NULL) {
            return FAIL_MEMORY(err);
        }
        if (strlen(column->title) > LIMIT_COLUMN_NAME_BYTES) {
            return FAIL(err, STATUS_INVALID,
                        "%s: line %zu: the name of column %zu is longer than the limit of %d "
                        "bytes; shorten it",
                        path, header->line, i + 1, LIMIT_COLUMN_NAME_BYTES);
        }
        if (column->key[0] != '\0') {
            assignment->named[assignment->named_count++] = column;
        } else if (all_others) {
            column->role = assignment->named_count == 0 ? COLUMN_ROW_NAMES : COLUMN_NAMELESS;
        }
    }
    qsort(assignment->named, assignment->named_count, sizeof(struct column *), compare_keys);
    for (size_t i = 1; i < assignment->named_count; i++) {
        const struct column *a = assignment->named[i - 1];
        const struct column *b = assignment->named[i];
        if (strcmp(a->key, b->key) == 0) {
            return FAIL(err, STATUS_INVALID,
                        "%s: line %zu: columns %td (\"%.80s\") and %td (\"%.80s\") have the same "
                        "name; rename or delete one",
                        path, header->line, a - assignment->columns->items + 1, a->title,
                        b - assignment->columns->items + 1, b->title);
        }
    }
    return STATUS_OK;
}

static enum status fail_lacking(const struct assignment *assignment, const char *name,
                                const char *remedy, struct error *err)
{
    if (assignment->columns->count == 1) {
        return FAIL(err, STATUS_INVALID,
                    "%s: line %zu has no column \"%.80s\"; it reads as the one cell \"%.80s\". "
                    "Separate columns by commas, semicolons or tabs, and do not quote whole lines",
                    assignment->request->path, assignment->columns->line, name,
                    assignment->columns->items[0].title);
    }
    const char **titles = calloc(assignment->columns->count + 1, sizeof *titles);
    if (titles == NULL) {
        return FAIL_MEMORY(err);
    }
    size_t count = 0;
    char some[256] = "";
    for (size_t i = 0; i < assignment->columns->count; i++) {
        const struct column *column = &assignment->columns->items[i];
        if (column->role == COLUMN_UNUSED) {
            titles[count++] = column->title;
        }
        if (i <= 4) {
            text_append(some, sizeof some, i < 4 ? "%s\"%.40s\"" : "%s%s", i > 0 ? ", " : "",
                        i < 4 ? column->title : "...");
        }
    }
    const char *nearest = text_nearest(name, titles, count);
    free(titles);
    if (nearest != NULL) {
        return FAIL(err, STATUS_INVALID,
                    "%s: line %zu has no column \"%.80s\"; did you mean \"%.80s\"? %s",
                    assignment->request->path, assignment->columns->line, name, nearest, remedy);
    }
    return FAIL(err, STATUS_INVALID, "%s: line %zu has no column \"%.80s\"; it names %s. %s",
                assignment->request->path, assignment->columns->line, name, some, remedy);
}

static enum status add_input(struct assignment *assignment, struct column *column,
                             struct error *err)
{
    struct name_list *inputs = assignment->inputs;
    if (inputs->count == LIMIT_COLUMNS) {
        return FAIL(err, STATUS_INVALID,
                    "%s has more than the limit of %d input columns; use fewer, or npz",
                    assignment->request->path, LIMIT_COLUMNS);
    }
    column->role = COLUMN_INPUT;
    column->input = inputs->count;
    inputs->names[inputs->count] = strdup(column->key);
    return inputs->names[inputs->count++] == NULL ? FAIL_MEMORY(err) : STATUS_OK;
}

static enum status take_wanted(struct assignment *assignment, const struct name_list *wanted,
                               struct error *err)
{
    const char *lacking = NULL;
    for (size_t i = 0; i < wanted->count; i++) {
        struct column *column = find_column(assignment, wanted->names[i]);
        if (column == NULL) {
            lacking = lacking != NULL ? lacking : wanted->names[i];
        } else if (column->role == COLUMN_UNUSED) {
            TRY(add_input(assignment, column, err));
        } else {
            return FAIL(err, STATUS_INVALID, "data.features: \"%.80s\" is %s; take it out",
                        wanted->names[i],
                        column->role == COLUMN_LABEL ? "the label" : "listed twice");
        }
    }
    /* Only now is it known which columns are left over, one of which may be the misspelt one. */
    return lacking == NULL ? STATUS_OK
                           : fail_lacking(assignment, lacking,
                                          "The model needs this input, so add or rename it", err);
}

static enum status take_all_others(struct assignment *assignment, struct error *err)
{
    const struct name_list *ignored = &assignment->request->spec->ignore;
    for (size_t i = 0; i < assignment->named_count; i++) {
        struct column *column = assignment->named[i];
        column->role = column->role == COLUMN_UNUSED ? COLUMN_INPUT : column->role;
    }
    for (size_t i = 0; i < ignored->count; i++) {
        struct column *column = find_column(assignment, ignored->names[i]);
        if (column != NULL && column->role == COLUMN_INPUT) {
            column->role = COLUMN_UNUSED;
        }
    }
    for (size_t i = 0; i < assignment->named_count; i++) {
        if (assignment->named[i]->role == COLUMN_INPUT) {
            TRY(add_input(assignment, assignment->named[i], err));
        }
    }
    if (assignment->inputs->count == 0) {
        return FAIL(err, STATUS_INVALID,
                    "%s: line %zu names no input column; add one, or shorten data.ignore",
                    assignment->request->path, assignment->columns->line);
    }
    return STATUS_OK;
}

static enum status assign_roles(struct assignment *assignment, const struct csv_reader *header,
                                struct error *err)
{
    const struct data_request *request = assignment->request;
    TRY(read_titles(assignment, header, err));
    struct column *label = find_column(assignment, columns_label(request));
    if (label != NULL) {
        label->role = COLUMN_LABEL;
    } else if (request->answers != ANSWERS_NONE) {
        return fail_lacking(assignment, columns_label(request),
                            "Rename the column to predict, or name it in data.label", err);
    }
    const struct name_list *wanted = columns_wanted(request);
    TRY(wanted->count > 0 ? take_wanted(assignment, wanted, err)
                          : take_all_others(assignment, err));
    if (label != NULL && request->answers == ANSWERS_NONE) {
        label->role = COLUMN_UNUSED;
    }
    return STATUS_OK;
}

enum status columns_assign(const struct data_request *request, const struct csv_reader *header,
                           struct columns *columns, struct name_list *inputs, struct error *err)
{
    struct assignment assignment = {.request = request, .columns = columns, .inputs = inputs};
    columns->line = header->line;
    columns->items = calloc(header->count, sizeof *columns->items);
    inputs->names = calloc(header->count, sizeof *inputs->names);
    assignment.named = calloc(header->count, sizeof(struct column *));
    enum status status = columns->items == NULL || inputs->names == NULL || assignment.named == NULL
                             ? FAIL_MEMORY(err)
                             : assign_roles(&assignment, header, err);
    free(assignment.named);
    return status;
}

void columns_clear(struct columns *columns)
{
    for (size_t i = 0; i < columns->count; i++) {
        free(columns->items[i].title);
        free(columns->items[i].key);
    }
    free(columns->items);
    *columns = (struct columns){0};
}
