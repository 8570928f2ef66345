/* Files that say which clients there are: a list of sizes, or FedScale's client map. Any thread. */
#ifndef ROUNDEL_DATA_CLIENT_LIST_H
#define ROUNDEL_DATA_CLIENT_LIST_H

#include <jansson.h>

#include "base/error.h"
#include "data/spec.h"

struct listed_client {
    uint32_t origin; /* Its place in the file, from 0. */
    uint32_t size;
    uint64_t first; /* In a map, where its examples start in `rows`. */
};

struct client_list {
    struct listed_client *clients; /* Those that pass the size filters; at least one. */
    uint32_t count;
    uint32_t unfiltered;

    /* Only for a map. */
    size_t row_count;
    uint32_t *rows;      /* Client after client, ascending for each. */
    uint32_t *labels;    /* For each row, the number of its label's text; or NULL. */
    json_t *label_names; /* From each such text to its number. */
};

/* Reads the file of `spec`, or the given content of it. Clear the list, also if these fail. */
enum status client_list_read(const struct partition_spec *spec, struct client_list *out,
                             struct error *err);
enum status client_list_parse(const struct partition_spec *spec, const uint8_t *bytes, size_t size,
                              struct client_list *out, struct error *err);
void client_list_clear(struct client_list *list);

#endif
