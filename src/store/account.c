#include "store/account.h"

#include "store/schema.h"

static const char find_table[] = "SELECT 1 FROM sqlite_schema WHERE name = 'privacy'";
static const char find_row[] = "SELECT releases, epsilon, clip,"
                               " count(*) = 1 AND seal IS seal(releases, epsilon, clip)"
                               " FROM privacy";

enum status account_put(struct db *db, const struct privacy_account *account, struct error *err)
{
    char epsilon[DOUBLE_TEXT_SIZE];
    char clip[DOUBLE_TEXT_SIZE];
    bool exists;
    if (account->releases == 0) {
        return STATUS_OK;
    }
    TRY(schema_has_table(db, "privacy", &exists, err));
    TRY(db_run(db, exists ? "DELETE FROM privacy" : PRIVACY_TABLE, DB_NO_ARGS, err));
    return db_run(db, "INSERT INTO privacy VALUES (?, ?, ?, seal(?1, ?2, ?3))",
                  DB_ARGS(db_integer(account->releases),
                          db_text(text_from_double(account->epsilon, epsilon)),
                          db_text(text_from_double(account->clip, clip))),
                  err);
}

struct reading {
    const char *path;
    struct privacy_account *account;
    bool exists;
};

static enum status note_table(void *reading, const struct db_value *row, struct error *err)
{
    (void)row;
    (void)err;
    ((struct reading *)reading)->exists = true;
    return STATUS_OK;
}

static enum status read_row(void *context, const struct db_value *row, struct error *err)
{
    const struct reading *reading = context;
    struct privacy_account *account = reading->account;
    account->releases = (uint32_t)row[0].integer;
    bool sound = row[3].integer != 0 && text_to_double(row[1].text, &account->epsilon) &&
                 text_to_double(row[2].text, &account->clip);
    return sound ? STATUS_OK : schema_fail_damaged(reading->path, err);
}

enum status account_read(struct db *db, struct privacy_account *out, struct error *err)
{
    struct reading reading = {db_path(db), out, false};
    *out = (struct privacy_account){0};
    TRY(schema_has_table(db, "privacy", &reading.exists, err));
    return reading.exists ? db_query(db, find_row, DB_NO_ARGS, read_row, &reading, err) : STATUS_OK;
}

enum status account_scan(const char *path, struct privacy_account *out, struct error *err)
{
    struct reading reading = {path, out, false};
    *out = (struct privacy_account){0};
    TRY(db_scan(path, find_table, DB_NO_ARGS, 0, note_table, &reading, err));
    return reading.exists ? db_scan(path, find_row, DB_NO_ARGS, 0, read_row, &reading, err)
                          : STATUS_OK;
}
