#include "net/range.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>

#include "base/bounds.h"
#include "base/bulk.h"

enum status range_sender_open(struct range_sender *sender, struct blob *blob,
                              const struct proof *proof, struct error *err)
{
    uint64_t total = blob_ref(blob)->size;
    if (proof->offset > total || proof->size > total - proof->offset) {
        return FAIL(err, STATUS_INVALID, "a range runs past the end of its blob");
    }
    struct hasher *hasher = hasher_create();
    if (hasher == NULL) {
        return FAIL_MEMORY(err);
    }
    *sender = (struct range_sender){.blob = blob_retain(blob), .proof = *proof, .hasher = hasher};
    return STATUS_OK;
}

/* TLS writes 16 KiB at a time, and each write would leave at once and wake the receiver. A cork
 * gathers full packets instead. It comes out before the last piece, so nothing is left waiting. */
static void cork(const struct range_sender *sender, int socket, size_t capacity)
{
    bool first = sender->position == 0;
    uint64_t left = sender->proof.size + SEAL_BYTES - sender->position;
    int more = left > capacity;
    if (socket >= 0 && left > 0 && first == (more != 0)) {
        (void)setsockopt(socket, IPPROTO_TCP, TCP_CORK, &more, sizeof more);
    }
}

enum status range_sender_read(struct range_sender *sender, int socket, void *out, size_t capacity,
                              size_t *out_size, struct error *err)
{
    const struct proof *proof = &sender->proof;
    size_t size = 0;
    cork(sender, socket, capacity);
    if (sender->position < proof->size) {
        size = min_u64(proof->size - sender->position, capacity);
        uint64_t offset = proof->offset + sender->position;
        const void *bytes;
        TRY(blob_view(sender->blob, offset, size, out, &bytes, err));
        if (bytes != out) {
            bulk_fetch(out, bytes, size, offset);
        }
        hasher_add(sender->hasher, out, size);
        sender->position += size;
    }
    if (sender->position == proof->size) {
        struct digest digest = hasher_digest(sender->hasher);
        if (!seal_make(proof, &digest, sender->seal)) {
            return FAIL_MEMORY(err);
        }
    }
    if (sender->position >= proof->size) {
        uint64_t sent = sender->position - proof->size;
        size_t piece = min_u64(SEAL_BYTES - sent, capacity - size);
        memcpy((char *)out + size, sender->seal + sent, piece);
        sender->position += piece;
        size += piece;
    }
    *out_size = size;
    return STATUS_OK;
}

void range_sender_rewind(struct range_sender *sender)
{
    hasher_reset(sender->hasher);
    sender->position = 0;
}

void range_sender_close(struct range_sender *sender)
{
    hasher_destroy(sender->hasher);
    blob_release(sender->blob);
    *sender = (struct range_sender){0};
}

void range_receiver_open_memory(struct range_receiver *receiver, void *memory,
                                const struct proof *proof)
{
    *receiver = (struct range_receiver){.memory = memory, .proof = *proof};
}

enum status range_receiver_open(struct range_receiver *receiver, struct intake *intake,
                                const struct proof *proof, struct error *err)
{
    *receiver = (struct range_receiver){.proof = *proof};
    return inflow_open(intake, proof->offset, proof->size, &receiver->inflow, err);
}

enum status range_receiver_write(struct range_receiver *receiver, const void *bytes, size_t size,
                                 struct error *err)
{
    uint64_t end = receiver->proof.size;
    if (size > end + SEAL_BYTES - receiver->position) {
        return FAIL(err, STATUS_UNREACHABLE, "a range is longer than was announced");
    }
    size_t data = receiver->position < end ? min_u64(end - receiver->position, size) : 0;
    if (data < size) {
        memcpy(receiver->seal + (receiver->position + data - end), (const char *)bytes + data,
               size - data);
    }
    if (receiver->memory != NULL && data > 0) {
        memcpy(receiver->memory + receiver->position, bytes, data);
    }
    receiver->position += size;
    if (receiver->inflow == NULL || data == 0) {
        return STATUS_OK;
    }
    enum status status = inflow_write(receiver->inflow, bytes, data, err);
    if (status != STATUS_OK) {
        range_receiver_close(receiver);
    }
    return status;
}

enum status range_receiver_finish(struct range_receiver *receiver, struct error *err)
{
    if ((receiver->inflow == NULL && receiver->memory == NULL) ||
        receiver->position != receiver->proof.size + SEAL_BYTES) {
        return STATUS_OK;
    }
    uint8_t seal[SEAL_BYTES];
    struct digest digest = receiver->inflow != NULL
                               ? inflow_digest(receiver->inflow)
                               : digest_of(receiver->memory, receiver->proof.size);
    if (!seal_make(&receiver->proof, &digest, seal)) {
        return FAIL_MEMORY(err);
    }
    receiver->intact = crypto_equal(seal, receiver->seal, sizeof seal);
    return receiver->intact && receiver->inflow != NULL ? inflow_commit(receiver->inflow, err)
                                                        : STATUS_OK;
}

void range_receiver_close(struct range_receiver *receiver)
{
    inflow_close(receiver->inflow);
    receiver->inflow = NULL;
}
