/* The two files that make a run folder a peer's: whose it is, and how it has voted. For its owner,
 * one thread at a time. */
#ifndef ROUNDEL_STORE_PEER_FILES_H
#define ROUNDEL_STORE_PEER_FILES_H

#include <jansson.h>

#include "base/digest.h"
#include "base/text.h"

/* STATUS_INVALID if the folder is of another run or name, and STATUS_NOT_FOUND if it is nobody's
 * yet. NULL matches any. */
enum status peer_files_check(const char *dir, const char *run_id, const char *name,
                             struct error *err);

/* Makes it this peer's, with no votes. */
enum status peer_files_create(const char *dir, const char *run_id, const char *name,
                              struct error *err);

enum { BALLOT_BOX_BLOBS = 16 };

/* The id is kept with the votes, so that nothing can lose them and keep it. */
struct ballot_box {
    uint64_t folder;
    uint32_t turn;
    json_t *votes;                           /* Opaque; NULL if there are none. */
    struct blob_ref blobs[BALLOT_BOX_BLOBS]; /* That the votes promise to hold. */
    size_t blob_count;
};

/* STATUS_DAMAGED names the file. The caller drops `out->votes`. */
enum status ballot_box_read(const char *dir, struct ballot_box *out, struct error *err);

/* Durable. */
enum status ballot_box_write(const char *dir, const struct ballot_box *box, struct error *err);

/* Writes an empty one with a new id: to the other peers, a newcomer of the same name. */
enum status ballot_box_renew(const char *dir, struct error *err);

#endif
