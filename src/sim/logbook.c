/* The pages follow each other in one file. Each, like each state, ends in the digest of the rest.
 */
#include "sim/logbook.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "store/listing.h"
#include "store/names.h"

struct logbook {
    char path[PATH_MAX];
    char states[PATH_MAX];
    int fd;
    uint64_t size;
};

struct heading {
    uint64_t round;
    int64_t clock_ms;
    uint32_t note_count;
    uint32_t engagement_count;
};

_Static_assert(sizeof(struct heading) == 24 && sizeof(struct client_note) == 40 &&
                   sizeof(struct engagement) == 16,
               "stored runs have these sizes");

static enum status fail_damaged(const char *path, struct error *err)
{
    return FAIL(err, STATUS_DAMAGED,
                "%s is damaged or cut short; restore it from a copy, or start a new run with --dir",
                path);
}

static bool is_sealed(const char *bytes, size_t size)
{
    struct digest digest = digest_of(bytes, size - sizeof digest);
    return memcmp(&digest, bytes + size - sizeof digest, sizeof digest) == 0;
}

static uint64_t page_bytes(const struct heading *heading)
{
    return sizeof *heading + (uint64_t)heading->note_count * sizeof(struct client_note) +
           (uint64_t)heading->engagement_count * sizeof(struct engagement) + sizeof(struct digest);
}

static enum status read_page(struct logbook *logbook, uint32_t round, uint64_t file_bytes,
                             logbook_visit *visit, void *context, struct error *err)
{
    struct heading heading = {0};
    if (logbook->size + sizeof heading <= file_bytes) {
        TRY(file_read_at(logbook->fd, logbook->path, logbook->size, &heading, sizeof heading, err));
    }
    uint64_t size = page_bytes(&heading);
    if (heading.round != round || logbook->size + size > file_bytes) {
        return fail_damaged(logbook->path, err);
    }
    char *bytes = malloc(size);
    if (bytes == NULL) {
        return FAIL_MEMORY(err);
    }
    const struct client_note *notes = (const void *)(bytes + sizeof heading);
    struct logbook_page page = {round,
                                heading.clock_ms,
                                notes,
                                heading.note_count,
                                (const void *)(notes + heading.note_count),
                                heading.engagement_count};
    enum status status = file_read_at(logbook->fd, logbook->path, logbook->size, bytes, size, err);
    if (status == STATUS_OK) {
        status =
            is_sealed(bytes, size) ? visit(context, &page, err) : fail_damaged(logbook->path, err);
    }
    free(bytes);
    logbook->size += size;
    return status;
}

static enum status replay(struct logbook *logbook, const char *dir, uint32_t committed,
                          logbook_visit *visit, void *context, struct error *err)
{
    char folder[PATH_MAX];
    struct stat info;
    TRY(path_join(folder, dir, RUN_SIMULATION, err));
    TRY(path_join(logbook->path, folder, "rounds", err));
    TRY(path_join(logbook->states, folder, "states", err));
    TRY(dir_create(logbook->states, err));
    logbook->fd = open(logbook->path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (logbook->fd < 0 || fstat(logbook->fd, &info) != 0) {
        return FAIL_ERRNO(err, "cannot open %s", logbook->path);
    }
    for (uint32_t round = 1; round <= committed; round++) {
        TRY(read_page(logbook, round, (uint64_t)info.st_size, visit, context, err));
    }
    if (ftruncate(logbook->fd, (off_t)logbook->size) != 0) {
        return FAIL_ERRNO(err, "cannot write %s", logbook->path);
    }
    TRY(dir_sync(folder, err));
    return dir_sync(dir, err);
}

enum status logbook_open(const char *dir, uint32_t committed, logbook_visit *visit, void *context,
                         struct logbook **out, struct error *err)
{
    struct logbook *logbook = calloc(1, sizeof *logbook);
    if (logbook == NULL) {
        return FAIL_MEMORY(err);
    }
    logbook->fd = -1;
    enum status status = replay(logbook, dir, committed, visit, context, err);
    if (status != STATUS_OK) {
        logbook_close(logbook);
        return status;
    }
    *out = logbook;
    return STATUS_OK;
}

void logbook_close(struct logbook *logbook)
{
    if (logbook != NULL && logbook->fd >= 0) {
        close(logbook->fd);
    }
    free(logbook);
}

static enum status write_sealed(int fd, const char *path, uint64_t offset, const void *bytes,
                                size_t size, struct error *err)
{
    struct digest digest = digest_of(bytes, size);
    TRY(file_write_at(fd, path, offset, bytes, size, err));
    TRY(file_write_at(fd, path, offset + size, &digest, sizeof digest, err));
    return fdatasync(fd) == 0 ? STATUS_OK : FAIL_ERRNO(err, "cannot write %s", path);
}

enum status logbook_append(struct logbook *logbook, const struct logbook_page *page,
                           struct error *err)
{
    struct heading heading = {page->round, page->clock_ms, (uint32_t)page->note_count,
                              (uint32_t)page->engagement_count};
    size_t note_bytes = page->note_count * sizeof *page->notes;
    size_t size = page_bytes(&heading) - sizeof(struct digest);
    bool has_states = false;
    for (size_t i = 0; i < page->note_count; i++) {
        has_states |= page->notes[i].state_round > 0;
    }
    if (has_states) {
        TRY(dir_sync(logbook->states, err));
    }
    char *bytes = malloc(size);
    if (bytes == NULL) {
        return FAIL_MEMORY(err);
    }
    memcpy(bytes, &heading, sizeof heading);
    memcpy(bytes + sizeof heading, page->notes, note_bytes);
    memcpy(bytes + sizeof heading + note_bytes, page->engagements,
           size - sizeof heading - note_bytes);
    enum status status = write_sealed(logbook->fd, logbook->path, logbook->size, bytes, size, err);
    free(bytes);
    logbook->size += status == STATUS_OK ? page_bytes(&heading) : 0;
    return status;
}

static enum status state_path(const struct logbook *logbook, uint32_t client, uint32_t round,
                              char out[PATH_MAX], struct error *err)
{
    char name[NAME_SIZE];
    client_name(client, name);
    text_append(name, sizeof name, ".%u", round);
    return path_join(out, logbook->states, name, err);
}

enum status logbook_save_state(const struct logbook *logbook, uint32_t client, uint32_t round,
                               const struct blob *state, struct error *err)
{
    char path[PATH_MAX];
    TRY(state_path(logbook, client, round, path, err));
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd < 0) {
        return FAIL_ERRNO(err, "cannot write %s", path);
    }
    enum status status = write_sealed(fd, path, 0, blob_memory(state), blob_ref(state)->size, err);
    close(fd);
    return status;
}

enum status logbook_load_state(const struct logbook *logbook, uint32_t client, uint32_t round,
                               struct blob **out, struct error *err)
{
    char path[PATH_MAX];
    char *bytes;
    size_t size;
    TRY(state_path(logbook, client, round, path, err));
    TRY(file_read(path, LIMIT_MODEL_BYTES, &bytes, &size, err));
    if (size < sizeof(struct digest) || !is_sealed(bytes, size)) {
        free(bytes);
        return fail_damaged(path, err);
    }
    return blob_adopt(bytes, size - sizeof(struct digest), path, out, err);
}

void logbook_drop_state(const struct logbook *logbook, uint32_t client, uint32_t round)
{
    char path[PATH_MAX];
    struct error ignored;
    if (state_path(logbook, client, round, path, &ignored) == STATUS_OK) {
        unlink(path);
    }
}

struct sweeping {
    const struct logbook *logbook;
    bool (*is_kept)(void *context, uint32_t client, uint32_t round);
    void *context;
};

static enum status sweep_state(void *context, const char *file, struct error *err)
{
    (void)err;
    const struct sweeping *sweeping = context;
    char name[NAME_SIZE];
    uint64_t round;
    text_copy(name, sizeof name, file);
    char *dot = strchr(name, '.');
    if (dot != NULL && text_to_u64(dot + 1, &round)) {
        *dot = '\0';
        if (!sweeping->is_kept(sweeping->context, client_of_name(name), (uint32_t)round)) {
            logbook_drop_state(sweeping->logbook, client_of_name(name), (uint32_t)round);
        }
    }
    return STATUS_OK;
}

enum status logbook_sweep(const struct logbook *logbook,
                          bool (*is_kept)(void *context, uint32_t client, uint32_t round),
                          void *context, struct error *err)
{
    return listing_each(logbook->states, sweep_state, &(struct sweeping){logbook, is_kept, context},
                        err);
}
