/* The range that a proof names, as it travels on any transport: its bytes, then their seal. Each
 * struct belongs to one thread at a time, and may be closed while all zero, or twice. */
#ifndef ROUNDEL_NET_RANGE_H
#define ROUNDEL_NET_RANGE_H

#include "net/intake.h"
#include "net/proof.h"

struct range_sender {
    struct blob *blob;
    struct proof proof;
    struct hasher *hasher;
    uint64_t position; /* Counts the seal too. */
    uint8_t seal[SEAL_BYTES];
};

/* STATUS_INVALID if the range is not within the blob. */
enum status range_sender_open(struct range_sender *sender, struct blob *blob,
                              const struct proof *proof, struct error *err);

/* Fills `out` as far as possible; `*out_size` is 0 at the end. `socket` is where the bytes will go,
 * or -1 if that is not known. */
enum status range_sender_read(struct range_sender *sender, int socket, void *out, size_t capacity,
                              size_t *out_size, struct error *err);
void range_sender_rewind(struct range_sender *sender);
void range_sender_close(struct range_sender *sender);

struct range_receiver {
    struct inflow *inflow; /* NULL if the intake has no need of the range, which is then dropped. */
    char *memory;          /* In place of an intake. */
    bool intact;           /* Set by range_receiver_finish. */
    struct proof proof;
    uint64_t position;
    uint8_t seal[SEAL_BYTES];
};

/* `memory` holds the size of the range. */
void range_receiver_open_memory(struct range_receiver *receiver, void *memory,
                                const struct proof *proof);

enum status range_receiver_open(struct range_receiver *receiver, struct intake *intake,
                                const struct proof *proof, struct error *err);
enum status range_receiver_write(struct range_receiver *receiver, const void *bytes, size_t size,
                                 struct error *err);

/* Makes the range count if it came whole and its seal is right. If not, that is no failure here:
 * intake_verified_bytes just stays where it was. */
enum status range_receiver_finish(struct range_receiver *receiver, struct error *err);
void range_receiver_close(struct range_receiver *receiver);

#endif
