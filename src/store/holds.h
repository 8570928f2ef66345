/* Counted claims on the blobs of a shelf. Any thread. */
#ifndef ROUNDEL_STORE_HOLDS_H
#define ROUNDEL_STORE_HOLDS_H

#include <pthread.h>

#include "store/store.h"

struct holds {
    pthread_mutex_t mutex;
    struct hold *items;
    size_t count;
    size_t capacity;
};

void holds_init(struct holds *holds);
void holds_clear(struct holds *holds);

/* Claim a blob before looking for it or renaming it into place: from then on nobody removes it. */
enum status holds_add(struct holds *holds, const struct digest *digest, struct error *err);
void holds_drop(struct holds *holds, const struct digest *digest);

/* A claimed blob may have its SHA-256 noted. `holds_recall` fills it in if it has. */
void holds_note(struct holds *holds, const struct stored_blob *blob);
bool holds_recall(struct holds *holds, struct stored_blob *blob);

/* Gives, once, a blob whose last claim has been dropped. */
bool holds_take_dropped(struct holds *holds, struct digest *out);

/* Removes the blob's file unless it is claimed. */
void holds_unlink(struct holds *holds, const struct digest *digest, const char *path);

#endif
