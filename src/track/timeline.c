/* A line is "MILLISECONDS SITE STATE", or has a word that no site can be named in place of SITE. */
#include "track/timeline.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/blob.h"
#include "base/file.h"
#include "store/names.h"

static const char *const state_names[SITE_STATE_COUNT] = {
    "idle",    "fetching", "elsewhere", "evaluating", "training", "sending",
    "stalled", "alive",    "silent",    "done",       "gone"};
static const char *const marks[] = {[MOMENT_START] = ":start",
                                    [MOMENT_SIMULATED_START] = ":simulate",
                                    [MOMENT_ROUND] = ":round",
                                    [MOMENT_END] = ":end"};

struct timeline {
    char path[PATH_MAX];
    char old_path[PATH_MAX];
    bool whole; /* The file is known to end with a whole line. */
    pthread_mutex_t lock;
    struct buffer pending;
};

const char *site_state_name(enum site_state state)
{
    return state_names[state];
}

struct timeline *timeline_open(const char *dir)
{
    struct error ignored;
    struct timeline *timeline = calloc(1, sizeof *timeline);
    if (timeline == NULL || path_join(timeline->path, dir, RUN_TIMELINE, &ignored) != STATUS_OK ||
        path_join(timeline->old_path, dir, RUN_OLD_TIMELINE, &ignored) != STATUS_OK) {
        free(timeline);
        return NULL;
    }
    pthread_mutex_init(&timeline->lock, NULL);
    return timeline;
}

void timeline_add(struct timeline *timeline, struct moment moment)
{
    char line[NAME_SIZE + 48];
    struct error ignored;
    if (timeline == NULL) {
        return;
    }
    int length = moment.kind == MOMENT_SITE
                     ? snprintf(line, sizeof line, "%" PRId64 " %s %s\n", moment.at_ms, moment.site,
                                state_names[moment.state])
                     : snprintf(line, sizeof line, "%" PRId64 " %s %u\n", moment.at_ms,
                                marks[moment.kind], moment.round);
    pthread_mutex_lock(&timeline->lock);
    if (length < (int)sizeof line &&
        timeline->pending.size + sizeof line < LIMIT_TIMELINE_QUEUE_BYTES) {
        struct sink sink = buffer_sink(&timeline->pending);
        (void)sink.write(sink.context, line, (size_t)length, &ignored);
    }
    pthread_mutex_unlock(&timeline->lock);
}

/* Returns the file's size afterwards. */
static uint64_t append(struct timeline *timeline, const struct buffer *lines)
{
    struct stat info;
    struct error ignored;
    int fd = open(timeline->path, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600);
    if (fd < 0) {
        return 0;
    }
    uint64_t size = 0;
    if (fstat(fd, &info) == 0) {
        size = (uint64_t)info.st_size;
        /* This ends a line that was cut short in such a way that no reader takes it. */
        bool ready = timeline->whole || size == 0 ||
                     file_write_at(fd, "", size, "?\n", 2, &ignored) == STATUS_OK;
        size += timeline->whole || size == 0 ? 0 : 2;
        timeline->whole =
            ready && file_write_at(fd, "", size, lines->bytes, lines->size, &ignored) == STATUS_OK;
    }
    close(fd);
    return size + lines->size;
}

bool timeline_flush(struct timeline *timeline)
{
    if (timeline == NULL) {
        return false;
    }
    pthread_mutex_lock(&timeline->lock);
    struct buffer lines = timeline->pending;
    timeline->pending = (struct buffer){0};
    pthread_mutex_unlock(&timeline->lock);
    bool full = lines.size > 0 && append(timeline, &lines) >= LIMIT_TIMELINE_BYTES;
    free(lines.bytes);
    return full && rename(timeline->path, timeline->old_path) == 0;
}

void timeline_close(struct timeline *timeline)
{
    if (timeline != NULL) {
        pthread_mutex_destroy(&timeline->lock);
        free(timeline->pending.bytes);
        free(timeline);
    }
}

static size_t find_word(const char *word, const char *const *words, size_t count)
{
    size_t i = 0;
    while (i < count && (words[i] == NULL || strcmp(words[i], word) != 0)) {
        i++;
    }
    return i;
}

static bool parse_line(char *line, struct moment *out)
{
    const char *time = strsep(&line, " ");
    const char *who = strsep(&line, " ");
    uint64_t number;
    if (line == NULL || !text_to_u64(time, &number) || number > INT64_MAX / 4) {
        return false;
    }
    *out = (struct moment){.kind = MOMENT_SITE, .at_ms = (int64_t)number};
    if (name_is_valid(who)) {
        out->site = who;
        out->state = find_word(line, state_names, SITE_STATE_COUNT);
        return out->state < SITE_STATE_COUNT;
    }
    out->kind = find_word(who, marks, COUNT_OF(marks));
    bool sound = out->kind < COUNT_OF(marks) && text_to_u64(line, &number);
    out->round = (uint32_t)number;
    return sound && number <= LIMIT_ROUNDS;
}

enum status timeline_parse(char *text, size_t size, moment_visit *visit, void *context,
                           struct error *err)
{
    for (char *end; size > 0 && (end = memchr(text, '\n', size)) != NULL; text = end + 1) {
        struct moment moment;
        size -= (size_t)(end + 1 - text);
        *end = '\0';
        TRY(parse_line(text, &moment) ? visit(context, &moment, err) : STATUS_OK);
    }
    return STATUS_OK;
}

static enum status read_one(const char *dir, const char *name, moment_visit *visit, void *context,
                            struct error *err)
{
    char path[PATH_MAX];
    struct stat info;
    char *text;
    size_t size;
    TRY(path_join(path, dir, name, err));
    if (lstat(path, &info) != 0 || !S_ISREG(info.st_mode)) {
        return STATUS_OK;
    }
    enum status status =
        file_read(path, LIMIT_TIMELINE_BYTES + 2 * LIMIT_TIMELINE_QUEUE_BYTES, &text, &size, err);
    if (status != STATUS_OK) {
        return status == STATUS_NOT_FOUND ? STATUS_OK : status; /* It has just been renamed. */
    }
    status = timeline_parse(text, size, visit, context, err);
    free(text);
    return status;
}

enum status timeline_read(const char *dir, moment_visit *visit, void *context, struct error *err)
{
    TRY(read_one(dir, RUN_OLD_TIMELINE, visit, context, err));
    return read_one(dir, RUN_TIMELINE, visit, context, err);
}
