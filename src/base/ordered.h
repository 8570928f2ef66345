/* Makes the pieces of one stream on several threads, and writes them in order. Any thread. */
#ifndef ROUNDEL_BASE_ORDERED_H
#define ROUNDEL_BASE_ORDERED_H

#include "base/blob.h"

struct ordered_source {
    size_t count;
    /* Called once for each piece, for several at a time. Each is held in memory until its turn. */
    enum status (*write)(void *context, size_t index, const struct sink *sink, struct error *err);
    void *context;
};

/* Uses up to `threads`, this one included; any of them may call `sink`, one at a time. The failure
 * is that of the first piece in order that has one, and nothing after it is written. */
enum status ordered_write(const struct ordered_source *source, unsigned threads,
                          const struct sink *sink, struct error *err);

#endif
