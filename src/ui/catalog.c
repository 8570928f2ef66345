#include "ui/catalog.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/cells.h"
#include "base/clock.h"
#include "track/runs.h"
#include "ui/card.h"

/* Searching a large tree again and again must not take more than a share of the time. */
enum { SEARCH_PAUSE_FACTOR = 10, QUICK_SEARCH_MS = 50 };

struct entry {
    char *id;
    char *dir;
    char *card; /* JSON; NULL until it is read. */
    uint64_t stamp;
    bool settled; /* The card stays true while the stamp does. */
};

struct entries {
    struct entry *items; /* Once they are the catalog's, in the order of their ids. */
    size_t count;
    size_t capacity;
};

struct catalog {
    const char *const *roots;
    size_t root_count;
    pthread_mutex_t lock;
    struct entries entries;
    struct error problem; /* With the search; may be empty. */
    int64_t search_after_ms;
};

struct search {
    struct entries found;
    size_t prefix; /* So much of a path is not in its id. */
};

struct catalog *catalog_create(const char *const *roots, size_t root_count)
{
    struct catalog *catalog = malloc(sizeof *catalog);
    if (catalog != NULL) {
        *catalog = (struct catalog){roots, root_count, .lock = PTHREAD_MUTEX_INITIALIZER};
    }
    return catalog;
}

static void entry_clear(struct entry *entry)
{
    free(entry->id);
    free(entry->dir);
    free(entry->card);
}

static void entries_clear(struct entries *entries)
{
    for (size_t i = 0; i < entries->count; i++) {
        entry_clear(&entries->items[i]);
    }
    free(entries->items);
}

void catalog_destroy(struct catalog *catalog)
{
    if (catalog != NULL) {
        entries_clear(&catalog->entries);
        free(catalog);
    }
}

static int compare_ids(const void *a, const void *b)
{
    return strcmp(((const struct entry *)a)->id, ((const struct entry *)b)->id);
}

static struct entry *entries_find(const struct entries *entries, const char *id)
{
    return entries->count == 0 ? NULL
                               : bsearch(&(struct entry){.id = (char *)id}, entries->items,
                                         entries->count, sizeof *entries->items, compare_ids);
}

static enum status add_run(void *context, const char *dir, struct error *err)
{
    struct search *search = context;
    struct entries *found = &search->found;
    if (found->count == LIMIT_UI_RUNS) {
        return FAIL(err, STATUS_INVALID,
                    "there are more than %d runs, and the rest are left out; name fewer folders",
                    LIMIT_UI_RUNS);
    }
    char id[PATH_MAX];
    const char *below = strlen(dir) > search->prefix ? dir + search->prefix : "";
    below += search->prefix > 0 ? strspn(below, "/") : 0;
    text_clean(id, sizeof id, below[0] != '\0' ? below : dir);
    struct entry entry = {.id = strdup(id), .dir = strdup(dir)};
    if (entry.id == NULL || entry.dir == NULL ||
        !array_reserve(&found->items, &found->capacity, found->count + 1, sizeof entry)) {
        entry_clear(&entry);
        return FAIL_MEMORY(err);
    }
    found->items[found->count++] = entry;
    return STATUS_OK;
}

/* Sorts them, drops those that two roots share, and takes over the cards that are known. */
static void adopt(struct catalog *catalog, struct entries *found)
{
    size_t kept = 0;
    if (found->count > 0) {
        qsort(found->items, found->count, sizeof *found->items, compare_ids);
    }
    for (size_t i = 0; i < found->count; i++) {
        struct entry entry = found->items[i];
        struct entry *known = entries_find(&catalog->entries, entry.id);
        if (kept > 0 && compare_ids(&found->items[kept - 1], &entry) == 0) {
            entry_clear(&entry);
            continue;
        }
        if (known != NULL) {
            entry = (struct entry){entry.id, entry.dir, known->card, known->stamp, known->settled};
            known->card = NULL;
        }
        found->items[kept++] = entry;
    }
    found->count = kept;
    entries_clear(&catalog->entries);
    catalog->entries = *found;
}

/* A root that is missing may yet be made. Any other trouble is told beside the runs. */
static void search_roots(struct catalog *catalog)
{
    int64_t began_ms = clock_now_ms();
    struct search search = {.prefix = catalog->root_count == 1 ? strlen(catalog->roots[0]) : 0};
    if (began_ms < catalog->search_after_ms) {
        return;
    }
    catalog->problem.message[0] = '\0';
    for (size_t i = 0; i < catalog->root_count; i++) {
        struct error why;
        enum status status = runs_find(catalog->roots[i], add_run, &search, &why);
        if (status != STATUS_OK && status != STATUS_NOT_FOUND) {
            catalog->problem = why;
        }
    }
    adopt(catalog, &search.found);
    int64_t took_ms = clock_now_ms() - began_ms;
    catalog->search_after_ms =
        took_ms > QUICK_SEARCH_MS ? began_ms + SEARCH_PAUSE_FACTOR * took_ms : 0;
}

static enum status entry_refresh(struct entry *entry, struct error *err)
{
    uint64_t stamp = run_stamp(entry->dir);
    if (entry->card != NULL && entry->settled && stamp == entry->stamp) {
        return STATUS_OK;
    }
    char *card = card_print(entry->id, entry->dir, stamp, &entry->settled);
    if (card == NULL) {
        entry->settled = false;
        return FAIL_MEMORY(err);
    }
    free(entry->card);
    entry->card = card;
    entry->stamp = stamp;
    return STATUS_OK;
}

enum status catalog_refresh(struct catalog *catalog, size_t *out_count, struct error *err)
{
    enum status status = STATUS_OK;
    pthread_mutex_lock(&catalog->lock);
    search_roots(catalog);
    for (size_t i = 0; status == STATUS_OK && i < catalog->entries.count; i++) {
        status = entry_refresh(&catalog->entries.items[i], err);
    }
    *out_count = catalog->entries.count;
    pthread_mutex_unlock(&catalog->lock);
    return status;
}

static enum status write_all(const struct catalog *catalog, FILE *out, struct error *err)
{
    (void)fputs("{\"roots\":[", out);
    for (size_t i = 0; i < catalog->root_count; i++) {
        (void)fputs(i > 0 ? "," : "", out);
        TRY(json_write_text(out, catalog->roots[i], err));
    }
    (void)fputs("],\"problem\":", out);
    TRY(json_write_text(out, catalog->problem.message, err));
    (void)fputs(",\"runs\":[", out);
    const char *separator = "";
    for (size_t i = 0; i < catalog->entries.count; i++) {
        if (catalog->entries.items[i].card != NULL) {
            (void)fprintf(out, "%s%s", separator, catalog->entries.items[i].card);
            separator = ",\n";
        }
    }
    (void)fputs("]}", out);
    return STATUS_OK;
}

enum status catalog_write(struct catalog *catalog, FILE *out, struct error *err)
{
    pthread_mutex_lock(&catalog->lock);
    enum status status = write_all(catalog, out, err);
    pthread_mutex_unlock(&catalog->lock);
    return status;
}

enum status catalog_find(struct catalog *catalog, const char *id, char out_dir[PATH_MAX],
                         struct error *err)
{
    pthread_mutex_lock(&catalog->lock);
    const struct entry *entry = entries_find(&catalog->entries, id);
    if (entry == NULL) {
        search_roots(catalog);
        entry = entries_find(&catalog->entries, id);
    }
    if (entry != NULL) {
        text_copy(out_dir, PATH_MAX, entry->dir);
    }
    pthread_mutex_unlock(&catalog->lock);
    return entry != NULL
               ? card_check_files(out_dir, err)
               : FAIL(err, STATUS_NOT_FOUND,
                      "there is no run \"%.200s\" here; it may have been moved or removed", id);
}
