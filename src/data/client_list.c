#include "data/client_list.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/file.h"
#include "data/number.h"
#include "data/sheet.h"

struct listing {
    struct sheet sheet;
    struct client_list *list;
    size_t capacity;
    json_t *known;    /* A map's clients. */
    uint32_t *owners; /* For each of its rows. */
    size_t owner_capacity;
    size_t label_capacity;
    size_t label_column;
};

static enum status add_client(struct listing *listing, uint32_t size, struct error *err)
{
    struct client_list *list = listing->list;
    if (list->count == LIMIT_SITES) {
        return FAIL(err, STATUS_INVALID, "%s has more than the limit of %d clients; use fewer",
                    listing->sheet.name, LIMIT_SITES);
    }
    if (!array_reserve(&list->clients, &listing->capacity, list->count + 1,
                       sizeof *list->clients)) {
        return FAIL_MEMORY(err);
    }
    list->clients[list->count] = (struct listed_client){.origin = list->count, .size = size};
    list->count++;
    return STATUS_OK;
}

static enum status read_sizes(struct listing *listing, struct error *err)
{
    struct sheet *sheet = &listing->sheet;
    size_t column = 0;
    if (sheet->width > 1) {
        TRY(sheet_columns(sheet, (const char *const[]){"examples"}, 1, &column, err));
    }
    for (;;) {
        bool found;
        double size;
        TRY(sheet_next(sheet, &found, err));
        if (!found) {
            return STATUS_OK;
        }
        TRY(sheet_number(sheet, column, "a client's size", &size, err));
        if (size != floor(size) || size > LIMIT_CLIENT_EXAMPLES) {
            return FAIL(err, STATUS_INVALID,
                        "%s: line %zu: a client's size cannot be \"%.40s\"; write one whole number "
                        "on each line, of at most %d",
                        sheet->name, sheet->row.line, csv_cell(&sheet->row, column),
                        LIMIT_CLIENT_EXAMPLES);
        }
        TRY(add_client(listing, (uint32_t)size, err));
    }
}

static enum status add_row(struct listing *listing, size_t client_column, struct error *err)
{
    struct client_list *list = listing->list;
    const struct sheet *sheet = &listing->sheet;
    size_t row = list->row_count;
    if (row == LIMIT_MAP_ROWS) {
        return FAIL(err, STATUS_INVALID, "%s has more than the limit of %d rows; use fewer",
                    sheet->name, LIMIT_MAP_ROWS);
    }
    if (!array_reserve(&listing->owners, &listing->owner_capacity, row + 1, sizeof(uint32_t)) ||
        !array_reserve(&list->labels, &listing->label_capacity, row + 1, sizeof(uint32_t))) {
        return FAIL_MEMORY(err);
    }
    TRY(sheet_identify(sheet, client_column, "client", listing->known, &listing->owners[row], err));
    if (listing->owners[row] == list->count) {
        TRY(add_client(listing, 0, err));
    }
    list->clients[listing->owners[row]].size++;
    list->row_count++;
    /* Maps of texts have no labels, or a different one in each row. */
    size_t label = listing->label_column;
    if (label == client_column || csv_cell(&sheet->row, label)[0] == '\0' ||
        json_object_size(list->label_names) > LIMIT_CLASSES) {
        json_decref(list->label_names);
        list->label_names = NULL;
    }
    return list->label_names == NULL
               ? STATUS_OK
               : sheet_identify(sheet, label, "label", list->label_names, &list->labels[row], err);
}

static enum status group_rows(const struct listing *listing, struct error *err)
{
    struct client_list *list = listing->list;
    list->rows = calloc(list->row_count + 1, sizeof *list->rows);
    if (list->rows == NULL) {
        return FAIL_MEMORY(err);
    }
    uint64_t end = 0;
    for (uint32_t i = 0; i < list->count; i++) {
        end += list->clients[i].size;
        list->clients[i].first = end;
    }
    for (size_t row = list->row_count; row-- > 0;) {
        list->rows[--list->clients[listing->owners[row]].first] = (uint32_t)row;
    }
    if (list->label_names == NULL) {
        free(list->labels);
        list->labels = NULL;
    }
    return STATUS_OK;
}

static enum status read_map(struct listing *listing, struct error *err)
{
    struct sheet *sheet = &listing->sheet;
    size_t column = sheet_column(sheet, "client_id");
    double number;
    if (column == NO_COLUMN &&
        (number_parse(csv_cell(&sheet->row, 0), DECIMAL_POINT, &number) ||
         number_parse(csv_cell(&sheet->row, sheet->width - 1), DECIMAL_POINT, &number))) {
        return FAIL(err, STATUS_INVALID,
                    "%s has no header; start it with client_id,sample_path,label_name,label_id",
                    sheet->name);
    }
    size_t named = sheet_column(sheet, "label_id");
    listing->label_column = named != NO_COLUMN ? named : sheet->width - 1;
    listing->known = json_object();
    listing->list->label_names = json_object();
    if (listing->known == NULL || listing->list->label_names == NULL) {
        return FAIL_MEMORY(err);
    }
    for (;;) {
        bool found;
        TRY(sheet_next(sheet, &found, err));
        if (!found) {
            return group_rows(listing, err);
        }
        /* Files that were joined repeat their header. */
        if (strcmp(csv_cell(&sheet->row, column), "client_id") != 0) {
            TRY(add_row(listing, column != NO_COLUMN ? column : 0, err));
        }
    }
}

static enum status filter(const struct partition_spec *spec, struct client_list *list,
                          struct error *err)
{
    list->unfiltered = list->count;
    list->count = 0;
    for (uint32_t i = 0; i < list->unfiltered; i++) {
        uint32_t size = list->clients[i].size;
        if (size >= spec->min_examples && (spec->max_examples == 0 || size <= spec->max_examples)) {
            list->clients[list->count++] = list->clients[i];
        }
    }
    if (list->unfiltered == 0) {
        return FAIL(err, STATUS_INVALID, "%s has no clients; check that it is the right file",
                    spec->path);
    }
    return list->count > 0 ? STATUS_OK
                           : FAIL(err, STATUS_INVALID,
                                  "%s: none of its %" PRIu32 " clients passes the size filters; "
                                  "loosen data.partition.min_examples or max_examples",
                                  spec->path, list->unfiltered);
}

enum status client_list_parse(const struct partition_spec *spec, const uint8_t *bytes, size_t size,
                              struct client_list *out, struct error *err)
{
    *out = (struct client_list){0};
    bool map = spec->kind == PARTITION_MAP;
    struct listing listing = {.list = out};
    enum status status = sheet_open(&listing.sheet, spec->path, bytes, size,
                                    map ? "client_id" : "examples", !map, err);
    if (status == STATUS_OK) {
        status = map ? read_map(&listing, err) : read_sizes(&listing, err);
    }
    sheet_close(&listing.sheet);
    json_decref(listing.known);
    free(listing.owners);
    return status == STATUS_OK ? filter(spec, out, err) : status;
}

enum status client_list_read(const struct partition_spec *spec, struct client_list *out,
                             struct error *err)
{
    char *bytes;
    size_t size;
    *out = (struct client_list){0};
    TRY(file_read(spec->path, LIMIT_DATA_BYTES, &bytes, &size, err));
    enum status status = client_list_parse(spec, (uint8_t *)bytes, size, out, err);
    free(bytes);
    return status;
}

void client_list_clear(struct client_list *list)
{
    free(list->clients);
    free(list->rows);
    free(list->labels);
    json_decref(list->label_names);
    *list = (struct client_list){0};
}
