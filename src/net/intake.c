#include "net/intake.h"

#include <assert.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/bulk.h"
#include "base/file.h"
#include "base/limits.h"

/* TLS hands over 16 KiB at a time, and a file takes larger writes much more cheaply. Every upload
 * in progress holds one batch. */
#define BATCH_BYTES (128 * KIB)

struct intake {
    atomic_size_t references;
    struct blob *blob; /* Owns the place from the start, but is shown only once it is whole. */
    char *memory;
    int fd;
    void (*done)(void *context, struct blob *blob, enum status status, const struct error *why);
    void (*glance)(void *context, uint64_t offset, const void *bytes, size_t size);
    void *context;
    _Atomic uint64_t verified_bytes; /* Read without the lock, which a slow disk may hold. */

    /* Held while writing, so that a range that lost its turn cannot overwrite its successor's
     * bytes, and during `done`, which may call back in. */
    pthread_mutex_t mutex;
    uint64_t turn;
    struct hasher *verified;
    enum status failure;
    struct error why;
};

struct inflow {
    struct intake *intake;
    uint64_t turn;
    uint64_t stored; /* Up to here the bytes are in their place; the batch follows. */
    uint64_t end;
    struct hasher *whole; /* From the start of the blob. */
    struct hasher *range; /* NULL for the first range, where the two would be the same. */
    size_t batched;
    char batch[];
};

enum status intake_create(const struct intake_options *options, struct intake **out,
                          struct error *err)
{
    struct blob *blob;
    TRY(blob_create(&options->place, &blob, err));
    if (options->place.ref.size == 0) {
        blob_release(blob);
        return FAIL(err, STATUS_INVALID, "a blob cannot be empty");
    }
    struct intake *intake = calloc(1, sizeof *intake);
    struct hasher *verified = hasher_create();
    if (intake == NULL || verified == NULL) {
        hasher_destroy(verified);
        free(intake);
        blob_release(blob);
        return FAIL_MEMORY(err);
    }
    atomic_init(&intake->references, 1);
    intake->blob = blob;
    intake->memory = (char *)options->place.memory;
    intake->fd = options->place.fd;
    intake->done = options->done;
    intake->glance = options->glance;
    intake->context = options->context;
    intake->verified = verified;
    pthread_mutexattr_t recursive;
    pthread_mutexattr_init(&recursive);
    pthread_mutexattr_settype(&recursive, PTHREAD_MUTEX_RECURSIVE);
    pthread_mutex_init(&intake->mutex, &recursive);
    pthread_mutexattr_destroy(&recursive);
    *out = intake;
    return STATUS_OK;
}

struct intake *intake_retain(struct intake *intake)
{
    if (intake != NULL) {
        intake->references++;
    }
    return intake;
}

void intake_release(struct intake *intake)
{
    if (intake == NULL || --intake->references > 0) {
        return;
    }
    pthread_mutex_destroy(&intake->mutex);
    hasher_destroy(intake->verified);
    blob_release(intake->blob);
    free(intake);
}

void intake_cancel(struct intake *intake)
{
    pthread_mutex_lock(&intake->mutex);
    intake->failure =
        FAIL(&intake->why, STATUS_NOT_FOUND, "%s is no longer wanted", blob_name(intake->blob));
    pthread_mutex_unlock(&intake->mutex);
}

uint64_t intake_verified_bytes(struct intake *intake)
{
    return intake->verified_bytes;
}

const struct blob_ref *intake_ref(const struct intake *intake)
{
    return blob_ref(intake->blob);
}

struct blob *intake_blob(struct intake *intake)
{
    return intake->verified_bytes == intake_ref(intake)->size ? blob_retain(intake->blob) : NULL;
}

/* The next three need the lock. */

static enum status intake_check(const struct intake *intake, struct error *err)
{
    if (intake->failure != STATUS_OK) {
        *err = intake->why;
    }
    return intake->failure;
}

static enum status intake_fail(struct intake *intake, enum status status, const struct error *why)
{
    intake->failure = status;
    intake->why = *why;
    if (intake->done != NULL) {
        intake->done(intake->context, NULL, status, why);
    }
    return status;
}

static enum status inflow_check(const struct inflow *inflow, struct error *err)
{
    TRY(intake_check(inflow->intake, err));
    if (inflow->turn != inflow->intake->turn) {
        return FAIL(err, STATUS_UNREACHABLE, "a newer transfer of %s has taken over",
                    blob_name(inflow->intake->blob));
    }
    return STATUS_OK;
}

static enum status inflow_create(struct intake *intake, uint64_t offset, uint64_t size,
                                 struct inflow **out, struct error *err)
{
    size_t batch_bytes = intake->memory != NULL ? 0 : size < BATCH_BYTES ? size : BATCH_BYTES;
    struct inflow *inflow = malloc(sizeof *inflow + batch_bytes);
    if (inflow == NULL) {
        return FAIL_MEMORY(err);
    }
    *inflow = (struct inflow){.stored = offset,
                              .end = offset + size,
                              .whole = hasher_create(),
                              .range = offset > 0 ? hasher_create() : NULL};
    if (inflow->whole == NULL || (offset > 0 && inflow->range == NULL)) {
        inflow_close(inflow);
        return FAIL_MEMORY(err);
    }
    hasher_copy(inflow->whole, intake->verified);
    inflow->intake = intake_retain(intake);
    inflow->turn = ++intake->turn;
    *out = inflow;
    return STATUS_OK;
}

enum status inflow_open(struct intake *intake, uint64_t offset, uint64_t size, struct inflow **out,
                        struct error *err)
{
    *out = NULL;
    uint64_t total = intake_ref(intake)->size;
    if (offset > total || size > total - offset) {
        return FAIL(err, STATUS_INVALID, "a range runs past the announced end of %s",
                    blob_name(intake->blob));
    }
    pthread_mutex_lock(&intake->mutex);
    enum status status = intake_check(intake, err);
    if (status == STATUS_OK && size > 0 && offset == intake->verified_bytes) {
        status = inflow_create(intake, offset, size, out, err);
    }
    pthread_mutex_unlock(&intake->mutex);
    return status;
}

static enum status inflow_store(struct inflow *inflow, const void *bytes, size_t size,
                                struct error *err)
{
    struct intake *intake = inflow->intake;
    pthread_mutex_lock(&intake->mutex);
    enum status status = inflow_check(inflow, err);
    if (status == STATUS_OK && intake->memory != NULL) {
        bulk_store(intake->memory + inflow->stored, bytes, size, inflow->stored);
    } else if (status == STATUS_OK) {
        status =
            file_write_at(intake->fd, blob_name(intake->blob), inflow->stored, bytes, size, err);
        if (status != STATUS_OK) {
            intake_fail(intake, status, err);
        } else if (intake->glance != NULL) {
            intake->glance(intake->context, inflow->stored, bytes, size);
        }
    }
    pthread_mutex_unlock(&intake->mutex);
    inflow->stored += size;
    return status;
}

enum status inflow_write(struct inflow *inflow, const void *bytes, size_t size, struct error *err)
{
    assert(size <= inflow->end - inflow->stored - inflow->batched);
    hasher_add(inflow->whole, bytes, size);
    if (inflow->range != NULL) {
        hasher_add(inflow->range, bytes, size);
    }
    if (inflow->intake->memory != NULL) {
        return inflow_store(inflow, bytes, size, err);
    }
    for (size_t done = 0; done < size;) {
        size_t room = BATCH_BYTES - inflow->batched;
        size_t piece = size - done < room ? size - done : room;
        memcpy(inflow->batch + inflow->batched, (const char *)bytes + done, piece);
        inflow->batched += piece;
        done += piece;
        if (piece == room || inflow->stored + inflow->batched == inflow->end) {
            size_t batched = inflow->batched;
            inflow->batched = 0;
            TRY(inflow_store(inflow, inflow->batch, batched, err));
        }
    }
    return STATUS_OK;
}

struct digest inflow_digest(const struct inflow *inflow)
{
    assert(inflow->stored == inflow->end);
    return hasher_digest(inflow->range != NULL ? inflow->range : inflow->whole);
}

static enum status commit_locked(struct inflow *inflow, struct error *err)
{
    struct intake *intake = inflow->intake;
    const struct blob_ref *ref = intake_ref(intake);
    TRY(inflow_check(inflow, err));
    intake->turn++;
    if (inflow->end < ref->size) {
        hasher_copy(intake->verified, inflow->whole);
        intake->verified_bytes = inflow->end;
        return STATUS_OK;
    }
    struct digest digest = hasher_digest(inflow->whole);
    if (!digest_equal(&digest, &ref->digest)) {
        error_format(err, "%s does not match its digest; the sender's copy is damaged",
                     blob_name(intake->blob));
        return intake_fail(intake, STATUS_DAMAGED, err);
    }
    intake->verified_bytes = ref->size;
    if (intake->done != NULL) {
        intake->done(intake->context, blob_retain(intake->blob), STATUS_OK, NULL);
    }
    return STATUS_OK;
}

enum status inflow_commit(struct inflow *inflow, struct error *err)
{
    assert(inflow->stored == inflow->end);
    pthread_mutex_lock(&inflow->intake->mutex);
    enum status status = commit_locked(inflow, err);
    pthread_mutex_unlock(&inflow->intake->mutex);
    return status;
}

void inflow_close(struct inflow *inflow)
{
    if (inflow != NULL) {
        hasher_destroy(inflow->whole);
        hasher_destroy(inflow->range);
        intake_release(inflow->intake);
        free(inflow);
    }
}
