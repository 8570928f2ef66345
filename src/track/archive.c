#include "track/archive.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/array.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/limits.h"
#include "store/names.h"
#include "track/chunk.h"
#include "track/media.h"

/* A transaction ends at whichever comes first, so that each is brief. */
#define TRANSACTION_BYTES (4 * MIB)
enum { TRANSACTION_MS = 200, GROUPS_MAX = 4096, SLOTS = 4 * GROUPS_MAX };

/* The index repeats the summaries, so that a chart reads them without touching the points. */
static const char schema[] =
    "CREATE TABLE series (id INTEGER PRIMARY KEY, site TEXT NOT NULL, name TEXT NOT NULL,"
    " kind INTEGER NOT NULL, count INTEGER NOT NULL, last BLOB, UNIQUE (site, name, kind));"
    "CREATE TABLE chunk (series INTEGER NOT NULL, start INTEGER NOT NULL, summary BLOB,"
    " points BLOB NOT NULL);"
    "CREATE INDEX chunk_in_order ON chunk (series, start, summary);"
    "CREATE TABLE item (series INTEGER NOT NULL, number INTEGER NOT NULL, digest BLOB NOT NULL,"
    " bytes BLOB NOT NULL, UNIQUE (series, number));"
    "CREATE TABLE stream (site TEXT, id TEXT, position INTEGER NOT NULL, PRIMARY KEY (site, id))"
    " WITHOUT ROWID;"
    "CREATE TABLE tally (dropped INTEGER NOT NULL, time REAL NOT NULL);"
    "INSERT INTO tally VALUES (0, 0);";

/* The new points of one series. Its key points into the queue. */
struct group {
    struct series_key key;
    size_t slot;
    int64_t id; /* 0 if there is no room for the series. */
    uint64_t stored;
    struct point last;
    struct point *points;
    size_t count;
    size_t capacity;
};

struct archive {
    struct db *db;
    char path[PATH_MAX];
    uint64_t dropped;
    bool crowded;
    double latest_s;
    struct group *groups;
    size_t group_count;
    size_t group_capacity;
    uint16_t slots[SLOTS];                /* A group's index plus one, by the hash of its key. */
    struct point chunk[CHUNK_POINTS + 1]; /* The last is room for the seal. */
    size_t chunk_count;
};

enum status archive_open(const char *dir, struct archive **out, struct error *err)
{
    struct archive *archive = calloc(1, sizeof *archive);
    if (archive == NULL) {
        return FAIL_MEMORY(err);
    }
    enum status status = path_join(archive->path, dir, RUN_METRICS_DATABASE, err);
    if (status == STATUS_OK && access(archive->path, F_OK) != 0 && errno == ENOENT) {
        status = db_create(archive->path, schema, err);
    }
    if (status == STATUS_OK) {
        status = db_open_unchecked(archive->path, &archive->db, err);
    }
    if (status != STATUS_OK) {
        status = chunk_explain(archive->path, status, err);
        free(archive);
        return status;
    }
    *out = archive;
    return STATUS_OK;
}

static void forget_groups(struct archive *archive)
{
    for (size_t i = 0; i < archive->group_count; i++) {
        archive->slots[archive->groups[i].slot] = 0;
        free(archive->groups[i].points);
    }
    archive->group_count = 0;
}

void archive_close(struct archive *archive)
{
    if (archive != NULL) {
        db_close(archive->db);
        free(archive->groups);
        free(archive);
    }
}

static enum status read_tail(void *context, const struct db_value *row, struct error *err)
{
    struct archive *archive = context;
    size_t count;
    TRY(blob_unseal(&row[0], archive->chunk + archive->chunk_count, sizeof(struct point),
                    CHUNK_POINTS - archive->chunk_count, &count, err));
    archive->chunk_count += count;
    return STATUS_OK;
}

/* Moves the short rows at the end of a series into `archive->chunk`. */
static enum status take_tail(struct archive *archive, const struct group *group, struct error *err)
{
    uint64_t count = group->stored % CHUNK_POINTS;
    const struct db_value *args =
        DB_ARGS(db_integer(group->id), db_integer((int64_t)(group->stored - count)));
    TRY(db_query(archive->db,
                 "SELECT points FROM chunk WHERE series = ? AND start >= ? ORDER BY start", args,
                 read_tail, archive, err));
    if (archive->chunk_count != count) {
        return FAIL(err, STATUS_DAMAGED, "points are missing");
    }
    return db_run(archive->db, "DELETE FROM chunk WHERE series = ? AND start >= ?", args, err);
}

static enum status insert_chunk(struct archive *archive, int64_t id, uint64_t start,
                                struct error *err)
{
    struct summary summary[2] = {0}; /* The second is room for the seal. */
    bool full = archive->chunk_count == CHUNK_POINTS;
    for (size_t i = 0; full && i < CHUNK_POINTS; i++) {
        summary_add(summary, &archive->chunk[i]);
    }
    return db_run(archive->db, "INSERT INTO chunk VALUES (?, ?, ?, ?)",
                  DB_ARGS(db_integer(id), db_integer((int64_t)start),
                          full ? blob_sealed(summary, sizeof *summary) : db_blob(NULL, 0),
                          blob_sealed(archive->chunk, archive->chunk_count * sizeof(struct point))),
                  err);
}

static enum status save_group(struct archive *archive, const struct group *group, struct error *err)
{
    archive->chunk_count = 0;
    if (group->stored % CHUNK_POINTS + group->count >= CHUNK_POINTS) {
        TRY(take_tail(archive, group, err));
    }
    for (size_t done = 0; done < group->count; archive->chunk_count = 0) {
        uint64_t start = group->stored + done - archive->chunk_count;
        size_t room = CHUNK_POINTS - archive->chunk_count;
        size_t count = group->count - done < room ? group->count - done : room;
        memcpy(archive->chunk + archive->chunk_count, group->points + done,
               count * sizeof(struct point));
        archive->chunk_count += count;
        done += count;
        TRY(insert_chunk(archive, group->id, start, err));
    }
    struct point last[2] = {group->last};
    return db_run(archive->db, "UPDATE series SET count = ?, last = ? WHERE id = ?",
                  DB_ARGS(db_integer((int64_t)(group->stored + group->count)),
                          blob_sealed(last, sizeof *last), db_integer(group->id)),
                  err);
}

static enum status save_groups(struct archive *archive, struct error *err)
{
    for (size_t i = 0; i < archive->group_count; i++) {
        if (archive->groups[i].count > 0) {
            TRY(save_group(archive, &archive->groups[i], err));
        }
    }
    forget_groups(archive);
    return STATUS_OK;
}

static enum status read_series(void *context, const struct db_value *row, struct error *err)
{
    struct group *group = context;
    size_t count;
    group->id = row[0].integer;
    group->stored = (uint64_t)row[1].integer;
    return blob_unseal(&row[2], &group->last, sizeof group->last, 1, &count, err);
}

static enum status look_up(struct db *db, struct group *group, struct error *err)
{
    const struct series_key *key = &group->key;
    const struct db_value *args =
        DB_ARGS(db_text(key->site), db_text(key->name), db_integer(key->kind));
    TRY(db_query(db, "SELECT id, count, last FROM series WHERE site = ? AND name = ? AND kind = ?",
                 args, read_series, group, err));
    if (group->id != 0) {
        return STATUS_OK;
    }
    int64_t count;
    TRY(db_query_integer(db, "SELECT max(id) FROM series", DB_NO_ARGS, &count, err));
    if (count >= LIMIT_SERIES) {
        return STATUS_OK;
    }
    group->id = count + 1;
    return db_run(db, "INSERT INTO series VALUES (NULL, ?, ?, ?, 0, NULL)", args, err);
}

static enum status find_group(struct archive *archive, const struct series_key *key,
                              struct group **out, struct error *err)
{
    if (archive->group_count == GROUPS_MAX) {
        TRY(save_groups(archive, err));
    }
    struct digest name = digest_of(key->name, strlen(key->name));
    struct digest site = digest_of(key->site, strlen(key->site));
    size_t slot = ((size_t)(name.bytes[0] ^ site.bytes[2]) << 8 | (name.bytes[1] ^ site.bytes[3]));
    for (slot %= SLOTS; archive->slots[slot] != 0; slot = (slot + 1) % SLOTS) {
        *out = &archive->groups[archive->slots[slot] - 1];
        const struct series_key *known = &(*out)->key;
        if (known->kind == key->kind && strcmp(known->name, key->name) == 0 &&
            strcmp(known->site, key->site) == 0) {
            return STATUS_OK;
        }
    }
    if (!array_reserve(&archive->groups, &archive->group_capacity, archive->group_count + 1,
                       sizeof *archive->groups)) {
        return FAIL_MEMORY(err);
    }
    *out = &archive->groups[archive->group_count++];
    **out = (struct group){.key = *key, .slot = slot, .last.step = -1};
    archive->slots[slot] = (uint16_t)archive->group_count;
    return look_up(archive->db, *out, err);
}

static enum status add_value(struct archive *archive, const struct entry *entry, struct error *err)
{
    struct group *group = NULL;
    TRY(find_group(archive, &(struct series_key){entry->name, entry->site, entry->kind, false},
                   &group, err));
    assert(group != NULL);
    if (group->id == 0) {
        archive->dropped++;
        archive->crowded = true;
        return STATUS_OK;
    }
    if (!array_reserve(&group->points, &group->capacity, group->count + 1, sizeof *group->points)) {
        return FAIL_MEMORY(err);
    }
    struct point point = entry->point;
    if (point.step == STEP_NEXT) {
        point.step = group->last.step < INT64_MAX ? group->last.step + 1 : INT64_MAX;
    }
    if (entry->kind != VALUE_SCALAR && entry->kind != VALUE_ARTIFACT) {
        struct digest digest = digest_of(entry->body.bytes, entry->body.size);
        point.value = (double)entry->body.size;
        TRY(db_run(
            archive->db, "INSERT INTO item VALUES (?, ?, ?, ?)",
            DB_ARGS(db_integer(group->id), db_integer((int64_t)(group->stored + group->count)),
                    db_blob(&digest, sizeof digest), db_blob(entry->body.bytes, entry->body.size)),
            err));
    }
    group->points[group->count++] = group->last = point;
    archive->latest_s = point.time_s > archive->latest_s ? point.time_s : archive->latest_s;
    return STATUS_OK;
}

static enum status add_entry(struct archive *archive, struct entry *entry, struct error *err)
{
    if (entry->kind == ENTRY_DROPPED) {
        archive->dropped += (uint64_t)entry->point.step;
        return STATUS_OK;
    }
    char *made = NULL;
    if (entry->kind == ENTRY_PIXELS) {
        TRY(media_png(entry->body, &made, &entry->body.size, err));
        entry->kind = VALUE_IMAGE;
    } else if (entry->kind == ENTRY_SAMPLES) {
        TRY(media_histogram(entry->body, &made, &entry->body.size, err));
        entry->kind = VALUE_HISTOGRAM;
    }
    entry->body.bytes = made != NULL ? made : entry->body.bytes;
    enum status status = add_value(archive, entry, err);
    free(made);
    return status;
}

/* The stream's position is committed with its entries, so each counts once whoever crashes when. */
static enum status add_batch(struct archive *archive, const struct entry *batch, struct error *err)
{
    int64_t saved;
    int64_t end = batch->point.step + (int64_t)batch->body.size;
    TRY(db_query_integer(archive->db, "SELECT position FROM stream WHERE site = ? AND id = ?",
                         DB_ARGS(db_text(batch->site), db_text(batch->name)), &saved, err));
    struct piece rest = batch->body;
    for (struct entry entry; entry_take(&rest, &entry);) {
        if (end - (int64_t)rest.size > saved) {
            entry.site = batch->site;
            TRY(add_entry(archive, &entry, err));
        }
    }
    return db_run(
        archive->db, "REPLACE INTO stream VALUES (?, ?, ?)",
        DB_ARGS(db_text(batch->site), db_text(batch->name), db_integer(end > saved ? end : saved)),
        err);
}

static enum status add_entries(struct archive *archive, struct queue *queue, uint64_t *position,
                               struct error *err)
{
    uint64_t end = queue->end;
    end = end < *position + TRANSACTION_BYTES ? end : *position + TRANSACTION_BYTES;
    int64_t until_ms = clock_now_ms() + TRANSACTION_MS;
    for (bool in_time = true; in_time && *position < end; in_time = clock_now_ms() < until_ms) {
        struct piece rest = queue_peek(queue, *position);
        *position += rest.size;
        for (struct entry entry; entry_take(&rest, &entry);) {
            TRY(entry.kind == ENTRY_BATCH ? add_batch(archive, &entry, err)
                                          : add_entry(archive, &entry, err));
        }
    }
    TRY(save_groups(archive, err));
    return db_run(archive->db, "UPDATE tally SET dropped = dropped + ?, time = max(time, ?)",
                  DB_ARGS(db_integer((int64_t)archive->dropped), db_real(archive->latest_s)), err);
}

enum status archive_save(struct archive *archive, struct queue *queue, bool *out_crowded,
                         struct error *err)
{
    uint64_t position = queue->start;
    archive->dropped = 0;
    enum status status = db_begin(archive->db, err);
    if (status == STATUS_OK) {
        status = db_finish(archive->db, add_entries(archive, queue, &position, err), err);
    }
    forget_groups(archive);
    if (status == STATUS_OK) {
        queue_release(queue, position);
    }
    *out_crowded = archive->crowded;
    return chunk_explain(archive->path, status, err);
}
