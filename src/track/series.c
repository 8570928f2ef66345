#include "track/series.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"
#include "store/folder.h"
#include "store/names.h"
#include "track/chunk.h"
#include "track/entry.h"
#include "track/places.h"
#include "track/rounds.h"

/* So many are read at a time, and visited once the database is closed again. */
enum { PAGE_SERIES = 1024, PAGE_POINTS = 128 * CHUNK_POINTS };

struct listed {
    struct series_info info;
    char name[LIMIT_METRIC_NAME_BYTES + 1];
    char site[NAME_SIZE];
};

struct catalogue {
    const char *dir;
    bool own_only;
    series_visit *visit;
    void *context;
    int64_t after_id;
    int64_t last_id;
    struct listed *page;
    size_t count;
};

static enum status read_series(void *context, const struct db_value *row, struct error *err)
{
    struct catalogue *catalogue = context;
    struct listed *listed = &catalogue->page[catalogue->count++];
    bool has_site = row[1].text[0] != '\0';
    if ((has_site && !name_is_valid(row[1].text)) || !entry_name_is_valid(row[2].text) ||
        row[3].integer < 0 || row[3].integer >= VALUE_KINDS) {
        return FAIL(err, STATUS_DAMAGED, "a series makes no sense");
    }
    catalogue->last_id = row[0].integer;
    text_copy(listed->site, sizeof listed->site, row[1].text);
    text_copy(listed->name, sizeof listed->name, row[2].text);
    listed->info = (struct series_info){.key = {listed->name, has_site ? listed->site : NULL,
                                                (enum value_kind)row[3].integer, false},
                                        .count = (uint64_t)row[4].integer};
    size_t count;
    return blob_unseal(&row[5], &listed->info.last, sizeof(struct point), 1, &count, err);
}

static enum status read_catalogue(void *context, struct db *db, struct error *err)
{
    struct catalogue *catalogue = context;
    catalogue->count = 0;
    return db_query(db,
                    "SELECT id, site, name, kind, count, last FROM series"
                    " WHERE id > ? AND (NOT ? OR site = '') ORDER BY id LIMIT ?",
                    DB_ARGS(db_integer(catalogue->after_id), db_integer(catalogue->own_only),
                            db_integer(PAGE_SERIES)),
                    read_series, catalogue, err);
}

static enum status list_place(void *context, const char *place, const char *site, struct error *err)
{
    struct catalogue *catalogue = context;
    catalogue->last_id = 0;
    do {
        catalogue->after_id = catalogue->last_id;
        catalogue->count = 0;
        TRY(place_read(place, read_catalogue, catalogue, err));
        for (size_t i = 0; i < catalogue->count; i++) {
            const struct series_info *info = &catalogue->page[i].info;
            char home[PATH_MAX];
            if (site != NULL) {
                place_find(catalogue->dir, &info->key, home);
            }
            if (site == NULL || strcmp(home, place) == 0) {
                TRY(catalogue->visit(catalogue->context, info, err));
            }
        }
    } while (catalogue->count == PAGE_SERIES && catalogue->last_id > catalogue->after_id);
    return STATUS_OK;
}

enum status series_list(const char *dir, enum series_scope scope, series_visit *visit,
                        void *context, struct error *err)
{
    bool tracked;
    TRY(folder_check_any(dir, &tracked, err));
    if (!tracked && scope != SERIES_LOGGED) {
        TRY(rounds_list(dir, scope == SERIES_ALL, visit, context, err));
    }
    struct catalogue catalogue = {.dir = dir,
                                  .own_only = scope == SERIES_OWN,
                                  .visit = visit,
                                  .context = context,
                                  .page = malloc(PAGE_SERIES * sizeof(struct listed))};
    if (catalogue.page == NULL) {
        return FAIL_MEMORY(err);
    }
    enum status status = catalogue.own_only ? list_place(&catalogue, dir, NULL, err)
                                            : place_each(dir, list_place, &catalogue, err);
    free(catalogue.page);
    return status;
}

/* A page begins with a chunk, since only there a row is sure to begin. */
struct page {
    const struct series_key *key;
    uint64_t start;
    struct point *points;
    size_t count;
};

static enum status read_chunk(void *context, const struct db_value *row, struct error *err)
{
    struct page *page = context;
    size_t count;
    if ((uint64_t)row[0].integer != page->start + page->count) {
        return FAIL(err, STATUS_DAMAGED, "points are missing");
    }
    TRY(blob_unseal(&row[1], page->points + page->count, sizeof(struct point),
                    PAGE_POINTS - page->count, &count, err));
    page->count += count;
    return STATUS_OK;
}

static enum status read_page(void *context, struct db *db, struct error *err)
{
    struct page *page = context;
    int64_t id;
    page->count = 0;
    TRY(chunk_find_series(db, page->key, &id, err));
    return db_query(
        db,
        "SELECT start, points FROM chunk"
        " WHERE series = ?1 AND start >= ?2 AND start < ?2 + ?3 ORDER BY start",
        DB_ARGS(db_integer(id), db_integer((int64_t)page->start), db_integer(PAGE_POINTS)),
        read_chunk, page, err);
}

enum status series_points(const char *dir, const struct series_key *key, uint64_t skip,
                          points_visit *visit, void *context, struct error *err)
{
    if (key->by_round) {
        bool tracked;
        TRY(folder_check_any(dir, &tracked, err));
        return tracked ? STATUS_OK : rounds_points(dir, key, skip, visit, context, err);
    }
    char place[PATH_MAX];
    place_find(dir, key, place);
    size_t unwanted = skip % CHUNK_POINTS;
    struct page page = {key, skip - unwanted, malloc(PAGE_POINTS * sizeof(struct point)), 0};
    enum status status = page.points != NULL ? STATUS_OK : FAIL_MEMORY(err);
    for (bool more = true; more && status == STATUS_OK; page.start += PAGE_POINTS, unwanted = 0) {
        page.count = 0;
        status = place_read(place, read_page, &page, err);
        if (status == STATUS_OK && page.count > unwanted) {
            status = visit(context, page.points + unwanted, page.count - unwanted, err);
        }
        more = page.count == PAGE_POINTS;
    }
    free(page.points);
    return status;
}

struct item {
    const struct series_key *key;
    uint64_t index;
    char *bytes;
    size_t size;
};

static enum status copy_item(void *context, const struct db_value *row, struct error *err)
{
    struct item *item = context;
    struct digest digest = digest_of(row[1].bytes, row[1].size);
    if (row[1].kind != DB_BLOB || row[0].size != sizeof digest ||
        memcmp(row[0].bytes, &digest, sizeof digest) != 0) {
        return FAIL(err, STATUS_DAMAGED, "a record has been altered");
    }
    free(item->bytes);
    item->bytes = calloc(1, row[1].size + 1);
    if (item->bytes == NULL) {
        return FAIL_MEMORY(err);
    }
    item->size = row[1].size;
    memcpy(item->bytes, row[1].bytes, item->size);
    return STATUS_OK;
}

static enum status read_item(void *context, struct db *db, struct error *err)
{
    struct item *item = context;
    int64_t id;
    TRY(chunk_find_series(db, item->key, &id, err));
    return db_query(db, "SELECT digest, bytes FROM item WHERE series = ? AND number = ?",
                    DB_ARGS(db_integer(id), db_integer((int64_t)item->index)), copy_item, item,
                    err);
}

enum status series_item(const char *dir, const struct series_key *key, uint64_t index, char **out,
                        size_t *out_size, struct error *err)
{
    char place[PATH_MAX];
    struct item item = {.key = key, .index = index};
    place_find(dir, key, place);
    enum status status = place_read(place, read_item, &item, err);
    if (status == STATUS_OK && item.bytes == NULL) {
        status = FAIL(err, STATUS_NOT_FOUND, "%s has no such %s \"%.80s\"", dir,
                      value_kind_name(key->kind), key->name);
    }
    if (status != STATUS_OK) {
        free(item.bytes);
        return status;
    }
    *out = item.bytes;
    *out_size = item.size;
    return STATUS_OK;
}

enum status series_artifact(const char *dir, const struct series_key *key, int *out_fd,
                            uint64_t *out_size, struct error *err)
{
    char path[PATH_MAX];
    struct stat info;
    place_find(dir, key, path);
    TRY(path_join(path, path, RUN_ARTIFACTS, err));
    int fd = -1;
    int folder = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (folder >= 0) {
        if (place_is_file_name(key->name)) {
            fd = openat(folder, key->name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
        }
        close(folder);
    }
    if (fd >= 0 && fstat(fd, &info) == 0 && S_ISREG(info.st_mode)) {
        *out_fd = fd;
        *out_size = (uint64_t)info.st_size;
        return STATUS_OK;
    }
    if (fd >= 0) {
        close(fd);
    }
    return FAIL(err, STATUS_NOT_FOUND, "%s has no artifact \"%.80s\"", dir, key->name);
}
