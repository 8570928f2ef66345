/* What each column of a table is for, from its header and the job. */
#ifndef ROUNDEL_DATA_CSV_COLUMNS_H
#define ROUNDEL_DATA_CSV_COLUMNS_H

#include "data/csv_reader.h"
#include "data/dataset.h"

enum column_role {
    COLUMN_UNUSED,
    COLUMN_INPUT,
    COLUMN_LABEL,
    COLUMN_ROW_NAMES, /* Without a name, and left of all that have one. */
    COLUMN_NAMELESS,  /* Would be an input if it had a name, so it must be empty. */
};

struct column {
    char *title; /* As the file spells it. */
    char *key;   /* Its normal spelling; empty if it has no name. */
    enum column_role role;
    size_t input; /* Its place among the inputs. */
};

struct columns {
    struct column *items; /* Up to the last cell of the header that is not empty. */
    size_t count;
    size_t line;
};

/* The name of the label's column. */
const char *columns_label(const struct data_request *request);

/* The inputs that are asked for by name; none for all others. */
const struct name_list *columns_wanted(const struct data_request *request);

/* The normal spelling of a column's title; NULL if memory is short. */
char *column_key_create(const char *title);
bool column_is_named(const char *title, const char *key);

/* Reads the row that `header` holds, and lists the keys of the inputs in `inputs`. Both results
 * start as all zero, and need freeing also on failure. */
enum status columns_assign(const struct data_request *request, const struct csv_reader *header,
                           struct columns *columns, struct name_list *inputs, struct error *err);
void columns_clear(struct columns *columns);

#endif
