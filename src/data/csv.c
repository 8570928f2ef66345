/* The rows are read twice: first for their shape, their number and the decimal mark, on which any
 * value may depend, and then for their values. */
#include "data/csv.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "data/classes.h"
#include "data/csv_columns.h"
#include "data/csv_header.h"
#include "data/csv_summary.h"
#include "data/encoding.h"
#include "data/number.h"

/* The first cell of some kind; `line` is 0 while there is none. */
struct witness {
    size_t line;
    const struct column *column;
    char text[48];
};

struct table {
    const struct data_request *request;
    struct csv_reader reader;
    struct columns columns;
    struct classes *classes; /* NULL unless classes are asked for. */
    struct dataset *dataset;

    /* From the first reading. */
    size_t rows;
    size_t gap_line;        /* The first empty row that has examples above and below. */
    size_t numbered;        /* Rows whose first cell has a digit. */
    struct witness caption; /* The first word in that column below the last of them. */
    struct witness row_name;
    struct witness point;
    struct witness comma;
    struct witness either_point; /* As 1.234 */
    struct witness either_comma; /* As 1,234 */
    enum decimal_mark mark;

    /* From the second. */
    size_t last_line;
    struct witness dropped;
    double *dropped_sums; /* For each input. */
};

static void note(struct witness *witness, const struct table *table, size_t index)
{
    if (witness->line == 0) {
        witness->line = table->reader.line;
        witness->column = &table->columns.items[index];
        text_copy(witness->text, sizeof witness->text, csv_cell(&table->reader, index));
    }
}

/* Puts the place of a cell before the message in `err`. */
static enum status fail_at(const struct table *table, size_t line, const struct column *column,
                           struct error *err)
{
    return FAIL(err, STATUS_INVALID, "%s: line %zu, column \"%.80s\": %s", table->request->path,
                line, column->title, err->message);
}

static bool is_comment(const struct table *table)
{
    const struct csv_reader *row = &table->reader;
    const char *first = csv_cell(row, 0);
    if (first[0] != '#' || table->columns.count == 1) {
        return false;
    }
    /* "#12" may be a patient, and "#N/A" a value. */
    return row->count == 1 || (first[1] == ' ' && row->used == 1);
}

static bool repeats_header(const struct table *table)
{
    bool words = false;
    for (size_t i = 0; i < table->columns.count; i++) {
        const char *key = table->columns.items[i].key;
        if (!column_is_named(csv_cell(&table->reader, i), key)) {
            return false;
        }
        double number; /* Under the header "0,1,2", a row "0,1,2" is data. */
        words = words || (key[0] != '\0' && !number_parse(key, DECIMAL_POINT, &number));
    }
    return words;
}

/* Reads up to the next example. Sets `*gap_line` to the first empty row on the way, or to 0. */
static enum status next_example(struct table *table, bool *found, size_t *gap_line,
                                struct error *err)
{
    *found = false;
    *gap_line = 0;
    while (!*found && !csv_at_end(&table->reader)) {
        TRY(csv_read_row(&table->reader, err));
        TRY(csv_check_row(&table->reader, table->request->path, err));
        if (table->reader.filled == 0) {
            *gap_line = *gap_line != 0 ? *gap_line : table->reader.line;
        } else {
            *found = !is_comment(table) && !repeats_header(table);
        }
    }
    return STATUS_OK;
}

static bool is_class_name(const struct table *table, size_t index)
{
    return table->columns.items[index].role == COLUMN_LABEL && table->classes != NULL &&
           classes_has_name(table->classes, csv_cell(&table->reader, index));
}

static enum status check_shape(const struct table *table, struct error *err)
{
    const struct csv_reader *row = &table->reader;
    const char *path = table->request->path;
    size_t columns = table->columns.count;
    if (row->used > columns) {
        return FAIL(err, STATUS_INVALID,
                    "%s: line %zu has %zu cells, but the header on line %zu has %zu; name every "
                    "column, and put quotes around a cell that holds the separator",
                    path, row->line, row->used, table->columns.line, columns);
    }
    size_t first = 0;
    while (csv_cell(row, first)[0] == '\0') {
        first++;
    }
    /* "total" may be a class. A job without classes is better told to list them. */
    bool own_label = table->columns.items[first].role == COLUMN_LABEL && table->classes != NULL &&
                     (table->request->spec->classes.count == 0 || is_class_name(table, first));
    if (!own_label && summary_is_caption(csv_cell(row, first))) {
        return FAIL(err, STATUS_INVALID,
                    "%s: line %zu starts with \"%.40s\", so it looks like a row of totals; delete "
                    "it, or reword that cell if it is an example",
                    path, row->line, csv_cell(row, first));
    }
    if (row->count < columns) {
        return FAIL(err, STATUS_INVALID,
                    "%s: line %zu has %zu cell%s, but the header on line %zu has %zu; complete "
                    "the row, or delete it if it is a note or a footer",
                    path, row->line, row->count, row->count == 1 ? "" : "s", table->columns.line,
                    columns);
    }
    return STATUS_OK;
}

static enum status survey_cell(struct table *table, size_t index, struct error *err)
{
    enum column_role role = table->columns.items[index].role;
    const char *cell = csv_cell(&table->reader, index);
    if (role == COLUMN_UNUSED || cell[0] == '\0') {
        return STATUS_OK;
    }
    enum mark_clue clue = number_clue(cell);
    if (clue != CLUE_NONE && is_class_name(table, index)) {
        return STATUS_OK;
    }
    /* Rows are named by words or whole numbers. A fraction is a measurement. */
    if (role == COLUMN_NAMELESS || (role == COLUMN_ROW_NAMES && clue != CLUE_NONE)) {
        return FAIL(err, STATUS_INVALID,
                    "%s: line %zu has \"%.40s\" in column %zu, which has no name; name the column "
                    "on line %zu, or delete it",
                    table->request->path, table->reader.line, cell, index + 1, table->columns.line);
    }
    if (role == COLUMN_ROW_NAMES) {
        note(&table->row_name, table, index);
    } else if (clue == CLUE_EITHER) {
        note(strchr(cell, ',') != NULL ? &table->either_comma : &table->either_point, table, index);
    } else if (clue != CLUE_NONE) {
        note(clue == CLUE_POINT ? &table->point : &table->comma, table, index);
    }
    return STATUS_OK;
}

static void survey_first_cell(struct table *table)
{
    const char *cell = csv_cell(&table->reader, 0);
    if (strpbrk(cell, "0123456789") != NULL) {
        table->numbered++;
        table->caption.line = 0;
    } else if (!number_is_missing(cell)) {
        note(&table->caption, table, 0);
    }
}

/* Words below a column of ids are captions of statistics, in whatever language. */
static enum status check_ending(const struct table *table, struct error *err)
{
    enum { NUMBERED_ROWS_MIN = 3, CAPTIONED_ROWS_MAX = 8 };
    enum column_role role = table->columns.items[0].role;
    size_t others = table->rows - table->numbered;
    if (table->caption.line == 0 || role == COLUMN_INPUT || role == COLUMN_LABEL ||
        table->numbered < NUMBERED_ROWS_MIN || others > CAPTIONED_ROWS_MAX ||
        others >= table->numbered) {
        return STATUS_OK;
    }
    return FAIL(err, STATUS_INVALID,
                "%s: line %zu starts with \"%s\" where the rows above are numbered, so it looks "
                "like a footer; delete it, or number it if it is an example",
                table->request->path, table->caption.line, table->caption.text);
}

static enum status survey(struct table *table, struct error *err)
{
    for (;; table->rows++) {
        bool found;
        size_t gap_line;
        TRY(next_example(table, &found, &gap_line, err));
        if (!found) {
            break;
        }
        /* In a single column, an empty row is an empty cell wherever it stands. */
        if (table->gap_line == 0 && (table->rows > 0 || table->columns.count == 1)) {
            table->gap_line = gap_line;
        }
        TRY(check_shape(table, err));
        survey_first_cell(table);
        for (size_t i = 0; i < table->columns.count; i++) {
            TRY(survey_cell(table, i, err));
        }
    }
    if (table->gap_line != 0 && table->columns.count == 1) {
        error_format(err, "the cell is empty; fill it in or delete the row");
        return fail_at(table, table->gap_line, table->columns.items, err);
    }
    return check_ending(table, err);
}

static enum status decide_mark(struct table *table, struct error *err)
{
    table->mark = table->request->spec->decimal;
    if (table->mark != DECIMAL_AUTO) {
        return STATUS_OK;
    }
    if (table->point.line != 0 && table->comma.line != 0) {
        error_format(err,
                     "\"%s\" needs a decimal comma, but \"%s\" on line %zu needs a decimal point; "
                     "write all numbers one way (data.decimal says which)",
                     table->comma.text, table->point.text, table->point.line);
        return fail_at(table, table->comma.line, table->comma.column, err);
    }
    table->mark = table->comma.line != 0 ? DECIMAL_COMMA : DECIMAL_POINT;
    if (table->point.line != 0 || table->comma.line != 0) {
        return STATUS_OK;
    }
    /* Where commas separate the cells and no number holds one, a point is a decimal point. */
    const struct witness *doubt = table->either_comma.line != 0 || table->reader.separator == ','
                                      ? &table->either_comma
                                      : &table->either_point;
    if (doubt->line == 0) {
        return STATUS_OK;
    }
    error_format(err,
                 "\"%s\" may have three decimals or a thousands separator, and no other number "
                 "tells which; set data.decimal to point or comma, or save the numbers without "
                 "separators or with more decimals",
                 doubt->text);
    return fail_at(table, doubt->line, doubt->column, err);
}

static enum status allocate(struct table *table, struct error *err)
{
    struct dataset *dataset = table->dataset;
    const struct data_request *request = table->request;
    dataset->rank = 1;
    dataset->width = dataset->columns.count;
    dataset->shape[0] = (uint32_t)dataset->width;
    if (table->rows == 0) {
        return FAIL(err, STATUS_INVALID, "%s has no rows below its header on line %zu; add some",
                    request->path, table->columns.line);
    }
    if (table->rows * dataset->width >= LIMIT_DATA_BYTES / sizeof(float)) {
        char limit[BYTES_TEXT_SIZE];
        return FAIL(err, STATUS_INVALID, "%s holds more than the limit of %s; use fewer rows",
                    request->path, text_from_bytes(LIMIT_DATA_BYTES, limit));
    }
    dataset->values = calloc(table->rows, dataset->width * sizeof *dataset->values);
    table->dropped_sums = calloc(dataset->width, sizeof *table->dropped_sums);
    bool good = dataset->values != NULL && table->dropped_sums != NULL;
    if (request->answers == ANSWERS_CLASSES) {
        dataset->labels = calloc(table->rows, sizeof *dataset->labels);
        good = good && dataset->labels != NULL;
    } else if (request->answers == ANSWERS_VALUES) {
        dataset->target_width = 1;
        dataset->targets = calloc(table->rows, sizeof *dataset->targets);
        good = good && dataset->targets != NULL;
    }
    return good ? STATUS_OK : FAIL_MEMORY(err);
}

/* The cell's value, or NaN. */
static double cell_value(const struct table *table, const char *cell)
{
    double value;
    return number_parse(cell, table->mark, &value) || number_parse_truth(cell, &value) ? value
                                                                                       : NAN;
}

static enum status fail_value(const struct table *table, size_t index, double value,
                              struct error *err)
{
    const struct column *column = &table->columns.items[index];
    const char *cell = csv_cell(&table->reader, index);
    const char *remedy = ", or delete the column, or list it in data.ignore";
    if (column->role == COLUMN_LABEL) {
        remedy = "";
    } else if (columns_wanted(table->request)->count > 0) {
        remedy = table->request->columns.count > 0 ? "" : ", or take it out of data.features";
    }
    if (!isnan(value)) {
        error_format(err, "\"%.80s\" is too large for a 32-bit float; correct it", cell);
    } else if (strspn(cell, "0123456789+-.,") > LIMIT_NUMBER_BYTES) {
        error_format(err, "the number is longer than the limit of %d bytes; round it%s",
                     LIMIT_NUMBER_BYTES, remedy);
    } else if (number_clue(cell) != CLUE_NONE) {
        error_format(err, "\"%.80s\" is not a number with a decimal %s; correct it or data.decimal",
                     cell, table->mark == DECIMAL_COMMA ? "comma" : "point");
    } else if (table->reader.filled == 1 && table->columns.count > 1) {
        error_format(err, "\"%.80s\" is not a number; delete the row if it is a note or a footer",
                     cell);
    } else {
        error_format(err, "\"%.80s\" is not a %snumber; write a plain number%s", cell,
                     text_to_double(cell, &value) ? "finite " : "", remedy);
    }
    return fail_at(table, table->reader.line, column, err);
}

/* Refuses the row, or notes that it is to be dropped. */
static enum status on_missing(struct table *table, size_t index, struct error *err)
{
    bool predicting = table->request->answers == ANSWERS_NONE;
    if (!predicting && table->request->spec->missing == MISSING_DROP_ROW) {
        note(&table->dropped, table, index);
        return STATUS_OK;
    }
    const char *cell = csv_cell(&table->reader, index);
    const char *remedy = predicting ? "delete the row" : "set data.missing to drop_row";
    if (cell[0] == '\0') {
        error_format(err, "the cell is empty; fill it in, or %s", remedy);
    } else {
        error_format(err, "\"%s\" marks a missing value; fill it in, or %s", cell, remedy);
    }
    return fail_at(table, table->reader.line, &table->columns.items[index], err);
}

static enum status convert_row(struct table *table, struct error *err)
{
    struct dataset *dataset = table->dataset;
    float *inputs = dataset->values + dataset->count * dataset->width;
    const char *label = NULL;
    double label_value = NAN;
    bool whole = true;
    for (size_t i = 0; i < table->columns.count; i++) {
        const struct column *column = &table->columns.items[i];
        if (column->role != COLUMN_INPUT && column->role != COLUMN_LABEL) {
            continue;
        }
        const char *cell = csv_cell(&table->reader, i);
        double value = cell_value(table, cell);
        if (isnan(value) && number_is_missing(cell) && !is_class_name(table, i)) {
            TRY(on_missing(table, i, err));
            whole = false;
        } else if (column->role == COLUMN_LABEL && table->classes != NULL) {
            label = cell;
            label_value = value;
        } else if (!number_fits_float(value)) {
            return fail_value(table, i, value, err);
        } else if (column->role == COLUMN_LABEL) {
            dataset->targets[dataset->count] = (float)value;
        } else {
            inputs[column->input] = (float)value;
        }
    }
    if (!whole) {
        for (size_t i = 0; i < dataset->width; i++) {
            table->dropped_sums[i] += inputs[i];
            inputs[i] = 0;
        }
        return STATUS_OK;
    }
    table->last_line = table->reader.line;
    if (label != NULL) {
        dataset->labels[dataset->count] =
            classes_assign(table->classes, label, label_value, table->last_line);
    }
    dataset->count++;
    return STATUS_OK;
}

/* Words and signs right below the header, where the inputs are due. */
static bool gives_units(const struct table *table)
{
    bool text = false;
    for (size_t i = 0; i < table->columns.count; i++) {
        const char *cell = csv_cell(&table->reader, i);
        if (table->columns.items[i].role == COLUMN_INPUT) {
            if (!isnan(cell_value(table, cell)) || (*cell >= '0' && *cell <= '9')) {
                return false;
            }
            text = text || !number_is_missing(cell);
        }
    }
    return text && table->dataset->width > 1;
}

static enum status convert(struct table *table, struct error *err)
{
    const char *path = table->request->path;
    for (size_t row = 0; row < table->rows; row++) {
        bool found;
        size_t gap_line;
        TRY(next_example(table, &found, &gap_line, err));
        if (row == 0 && gives_units(table)) {
            return FAIL(err, STATUS_INVALID,
                        "%s: line %zu has no number in any input column; delete it if it gives "
                        "units or is a second header, or else write plain numbers",
                        path, table->reader.line);
        }
        TRY(convert_row(table, err));
    }
    if (table->dataset->count == 0) {
        error_format(err, "a value is missing, as in every other row, so none is left; fill them "
                          "in, or leave a column out with data.ignore");
        return fail_at(table, table->dropped.line, table->dropped.column, err);
    }
    if (summary_ends_with_sums(table->dataset, table->dropped_sums)) {
        return FAIL(err, STATUS_INVALID,
                    "%s: line %zu holds the sums of the rows above, so it looks like a row of "
                    "totals; delete it, or move it up if it is an example",
                    path, table->last_line);
    }
    return table->classes != NULL ? classes_check(table->classes, err) : STATUS_OK;
}

static void report(const struct table *table)
{
    const struct data_request *request = table->request;
    const struct logger *logger = &request->logger;
    if (table->dropped.line != 0) {
        log_write(logger, LOG_WARNING, NULL,
                  "%s: dropped %zu of %zu rows for a missing value, first on line %zu, column "
                  "\"%.80s\"",
                  request->path, table->rows - table->dataset->count, table->rows,
                  table->dropped.line, table->dropped.column->title);
    }
    if (table->row_name.line != 0) {
        log_write(logger, LOG_INFO, NULL,
                  "%s: column %td has no name, so it is taken for row names and left out",
                  request->path, table->row_name.column - table->columns.items + 1);
    }
    if (table->gap_line != 0 && request->answers == ANSWERS_NONE) {
        log_write(logger, LOG_WARNING, NULL,
                  "%s: empty rows, such as line %zu, get no prediction; delete them before you "
                  "put the predictions beside the table",
                  request->path, table->gap_line);
    }
    for (size_t i = 0; columns_wanted(request)->count == 0 && i < table->columns.count; i++) {
        const struct column *column = &table->columns.items[i];
        if (column->role == COLUMN_INPUT && summary_counts_rows(table->dataset, column->input)) {
            log_write(logger, LOG_WARNING, NULL,
                      "%s: the input \"%.80s\" only counts the rows; leave it out with data.ignore",
                      request->path, column->title);
            break;
        }
    }
}

static enum status read_table(struct table *table, struct error *err)
{
    const struct data_request *request = table->request;
    if (request->answers == ANSWERS_VALUES && request->outputs > 1) {
        return FAIL(err, STATUS_INVALID,
                    "%s: a table has one value to predict, but the model has %u outputs; give it "
                    "one, or use npz",
                    request->path, request->outputs);
    }
    if (request->answers == ANSWERS_CLASSES) {
        TRY(classes_create(request, "line", &table->classes, err));
    }
    TRY(csv_find_header(request, &table->reader, err));
    TRY(columns_assign(request, &table->reader, &table->columns, &table->dataset->columns, err));
    struct csv_position body = table->reader.next;
    TRY(survey(table, err));
    TRY(decide_mark(table, err));
    TRY(allocate(table, err));
    table->reader.next = body;
    TRY(convert(table, err));
    report(table);
    return STATUS_OK;
}

enum status csv_parse(const struct data_request *request, const uint8_t *bytes, size_t size,
                      struct dataset *dataset, struct error *err)
{
    struct utf8_text text;
    struct table table = {.request = request, .dataset = dataset};
    enum status status = encoding_decode(request->path, bytes, size, &text, err);
    if (status == STATUS_OK) {
        table.reader.next = (struct csv_position){text.bytes, 1};
        table.reader.end = text.bytes + text.size;
        status = read_table(&table, err);
    }
    classes_destroy(table.classes);
    columns_clear(&table.columns);
    csv_reader_clear(&table.reader);
    free(table.dropped_sums);
    free(text.owned);
    return status;
}
