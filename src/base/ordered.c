/* Whoever has made a piece also writes it, while it is still in that processor's cache. */
#include "base/ordered.h"

#include <stdlib.h>

#include "base/thread.h"

enum { HELPERS_AT_MOST = 7 };

struct line {
    const struct ordered_source *source;
    const struct sink *sink;
    pthread_mutex_t lock;
    pthread_cond_t moved;
    size_t begun;
    size_t written;
    enum status status;
    struct error *err;
};

/* Needs the lock, and lets go of it meanwhile. */
static void do_piece(struct line *line, size_t index, struct buffer *piece)
{
    struct error why;
    struct sink collector = buffer_sink(piece);
    piece->size = 0;
    pthread_mutex_unlock(&line->lock);
    enum status status = line->source->write(line->source->context, index, &collector, &why);
    pthread_mutex_lock(&line->lock);
    while (line->written < index) {
        pthread_cond_wait(&line->moved, &line->lock);
    }
    if (line->status == STATUS_OK && status == STATUS_OK) {
        pthread_mutex_unlock(&line->lock);
        status = line->sink->write(line->sink->context, piece->bytes, piece->size, &why);
        pthread_mutex_lock(&line->lock);
    }
    if (line->status == STATUS_OK && status != STATUS_OK) {
        line->status = status;
        *line->err = why;
    }
    line->written++;
    pthread_cond_broadcast(&line->moved);
}

static void *work(void *context)
{
    struct line *line = context;
    struct buffer piece = {0};
    pthread_mutex_lock(&line->lock);
    while (line->status == STATUS_OK && line->begun < line->source->count) {
        do_piece(line, line->begun++, &piece);
    }
    pthread_mutex_unlock(&line->lock);
    free(piece.bytes);
    return NULL;
}

enum status ordered_write(const struct ordered_source *source, unsigned threads,
                          const struct sink *sink, struct error *err)
{
    struct line line = {.source = source,
                        .sink = sink,
                        .lock = PTHREAD_MUTEX_INITIALIZER,
                        .moved = PTHREAD_COND_INITIALIZER,
                        .err = err};
    pthread_t helpers[HELPERS_AT_MOST];
    struct error ignored; /* Fewer threads only take longer. */
    size_t count = 0;
    while (count + 1 < threads && count + 1 < source->count && count < HELPERS_AT_MOST &&
           thread_start(&helpers[count], work, &line, &ignored) == STATUS_OK) {
        count++;
    }
    work(&line);
    while (count > 0) {
        pthread_join(helpers[--count], NULL);
    }
    pthread_cond_destroy(&line.moved);
    pthread_mutex_destroy(&line.lock);
    return line.status;
}
