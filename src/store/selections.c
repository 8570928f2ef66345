#include "store/selections.h"

#include <stdlib.h>
#include <string.h>

#include "base/json_text.h"
#include "base/record_json.h"
#include "store/schema.h"

/* Takes over `state`. JSON's null stands for nothing to remember. */
static enum status put_row(struct db *db, bool *exists, const char *name, json_t *state,
                           struct error *err)
{
    if (json_is_null(state)) {
        return *exists
                   ? db_run(db, "DELETE FROM selector WHERE name = ?", DB_ARGS(db_text(name)), err)
                   : STATUS_OK;
    }
    char *text = json_print(state, JSON_COMPACT);
    json_decref(state);
    if (text == NULL) {
        return FAIL_MEMORY(err);
    }
    enum status status = *exists ? STATUS_OK : db_run(db, SELECTOR_TABLE, DB_NO_ARGS, err);
    *exists = true;
    if (status == STATUS_OK) {
        status = db_run(db, "REPLACE INTO selector VALUES (?, ?, seal(?1, ?2))",
                        DB_ARGS(db_text(name), db_text(text)), err);
    }
    free(text);
    return status;
}

enum status selections_put_members(struct db *db, const struct member_changes *members,
                                   struct error *err)
{
    bool exists;
    TRY(schema_has_table(db, "selector", &exists, err));
    for (size_t i = 0; i < members->count; i++) {
        const struct member_record *member = &members->items[i];
        TRY(put_row(db, &exists, member->name, selection_to_json(member), err));
    }
    return STATUS_OK;
}

enum status selections_put_memory(struct db *db, const struct selector_memory *memory,
                                  struct error *err)
{
    bool exists;
    TRY(schema_has_table(db, "selector", &exists, err));
    return put_row(db, &exists, "", memory_to_json(memory), err);
}

struct reading {
    const char *path;
    struct member_record *members;
    size_t count;
    struct selector_memory *memory;
};

static int compare_to_name(const void *name, const void *member)
{
    return strcmp(name, ((const struct member_record *)member)->name);
}

static enum status read_row(void *context, const struct db_value *row, struct error *err)
{
    const struct reading *reading = context;
    if (row[2].integer == 0) {
        return schema_fail_damaged(reading->path, err);
    }
    json_error_t problem;
    json_t *state = json_parse(row[1].text, strlen(row[1].text), 0, &problem);
    if (state == NULL && json_ran_out_of_memory(&problem)) {
        return FAIL_MEMORY(err);
    }
    struct member_record *member = reading->count > 0
                                       ? bsearch(row[0].text, reading->members, reading->count,
                                                 sizeof *member, compare_to_name)
                                       : NULL;
    bool sound = state != NULL &&
                 (row[0].text[0] == '\0' ? memory_from_json(state, reading->memory)
                                         : member == NULL || selection_from_json(state, member));
    json_decref(state);
    return sound ? STATUS_OK : schema_fail_damaged(reading->path, err);
}

enum status selections_read(struct db *db, struct member_record *members, size_t count,
                            struct selector_memory *memory, struct error *err)
{
    bool exists;
    TRY(schema_has_table(db, "selector", &exists, err));
    struct reading reading = {db_path(db), members, count, memory};
    return exists ? db_query(db, "SELECT name, state, seal IS seal(name, state) FROM selector",
                             DB_NO_ARGS, read_row, &reading, err)
                  : STATUS_OK;
}
