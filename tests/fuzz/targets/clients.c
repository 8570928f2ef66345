/* A table, as a client map and as a list of sizes. Each row must belong to one client. */
#include "data/client_list.h"
#include "fuzz.h"

static void check_map(const struct client_list *list)
{
    bool *seen = calloc(list->row_count, sizeof *seen);
    CHECK(seen != NULL);
    size_t total = 0;
    for (uint32_t i = 0; i < list->count; i++) {
        const uint32_t *rows = list->rows + list->clients[i].first;
        for (uint32_t j = 0; j < list->clients[i].size; j++, total++) {
            CHECK(rows[j] < list->row_count && !seen[rows[j]] && (j == 0 || rows[j] > rows[j - 1]));
            CHECK(list->labels == NULL ||
                  list->labels[rows[j]] < json_object_size(list->label_names));
            seen[rows[j]] = true;
        }
    }
    CHECK(total == list->row_count);
    free(seen);
}

static bool try_as(enum partition_kind kind, const uint8_t *bytes, size_t size)
{
    struct error err;
    struct client_list list;
    struct partition_spec spec = {.kind = kind, .path = (char *)"input"};
    bool accepted = ACCEPTS(client_list_parse(&spec, bytes, size, &list, &err), STATUS_INVALID);
    CHECK(!accepted || (list.count > 0 && list.count == list.unfiltered));
    if (accepted && kind == PARTITION_MAP) {
        check_map(&list);
    }
    client_list_clear(&list);
    return accepted;
}

bool fuzz_one(const uint8_t *bytes, size_t size)
{
    bool as_map = try_as(PARTITION_MAP, bytes, size);
    return try_as(PARTITION_IID, bytes, size) || as_map;
}
