#include "store/holds.h"

#include <assert.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/array.h"

struct hold {
    struct digest digest;
    size_t claims;
    bool hashed;
    uint8_t sha256[SHA256_BYTES];
};

void holds_init(struct holds *holds)
{
    *holds = (struct holds){.mutex = PTHREAD_MUTEX_INITIALIZER};
}

void holds_clear(struct holds *holds)
{
    pthread_mutex_destroy(&holds->mutex);
    free(holds->items);
}

static struct hold *find(const struct holds *holds, const struct digest *digest)
{
    for (size_t i = 0; i < holds->count; i++) {
        if (digest_equal(&holds->items[i].digest, digest)) {
            return &holds->items[i];
        }
    }
    return NULL;
}

enum status holds_add(struct holds *holds, const struct digest *digest, struct error *err)
{
    pthread_mutex_lock(&holds->mutex);
    struct hold *hold = find(holds, digest);
    if (hold == NULL &&
        array_reserve(&holds->items, &holds->capacity, holds->count + 1, sizeof *holds->items)) {
        hold = &holds->items[holds->count++];
        *hold = (struct hold){.digest = *digest};
    }
    if (hold != NULL) {
        hold->claims++;
    }
    pthread_mutex_unlock(&holds->mutex);
    return hold != NULL ? STATUS_OK : FAIL_MEMORY(err);
}

void holds_drop(struct holds *holds, const struct digest *digest)
{
    pthread_mutex_lock(&holds->mutex);
    struct hold *hold = find(holds, digest);
    assert(hold != NULL && hold->claims > 0);
    hold->claims--;
    pthread_mutex_unlock(&holds->mutex);
}

void holds_note(struct holds *holds, const struct stored_blob *blob)
{
    pthread_mutex_lock(&holds->mutex);
    struct hold *hold = find(holds, &blob->ref.digest);
    assert(hold != NULL && hold->claims > 0);
    hold->hashed = true;
    memcpy(hold->sha256, blob->sha256, sizeof hold->sha256);
    pthread_mutex_unlock(&holds->mutex);
}

bool holds_recall(struct holds *holds, struct stored_blob *blob)
{
    pthread_mutex_lock(&holds->mutex);
    const struct hold *hold = find(holds, &blob->ref.digest);
    bool hashed = hold != NULL && hold->hashed;
    if (hashed) {
        memcpy(blob->sha256, hold->sha256, sizeof blob->sha256);
    }
    pthread_mutex_unlock(&holds->mutex);
    return hashed;
}

bool holds_take_dropped(struct holds *holds, struct digest *out)
{
    bool found = false;
    pthread_mutex_lock(&holds->mutex);
    for (size_t i = 0; !found && i < holds->count; i++) {
        found = holds->items[i].claims == 0;
        if (found) {
            *out = holds->items[i].digest;
            holds->items[i] = holds->items[--holds->count];
        }
    }
    pthread_mutex_unlock(&holds->mutex);
    return found;
}

void holds_unlink(struct holds *holds, const struct digest *digest, const char *path)
{
    /* Freeing a large file takes long. While it is open, that is put off until the lock is free. */
    int fd = open(path, O_PATH | O_CLOEXEC);
    pthread_mutex_lock(&holds->mutex);
    const struct hold *hold = find(holds, digest);
    if (hold == NULL || hold->claims == 0) {
        unlink(path);
    }
    pthread_mutex_unlock(&holds->mutex);
    if (fd >= 0) {
        close(fd);
    }
}
