/* The blobs/ folder of a run, and the model files that are links into it. `dir` is the run folder.
 * For its owner, one thread at a time, except for calls that only read and for numbered drafts. */
#ifndef ROUNDEL_STORE_SHELF_H
#define ROUNDEL_STORE_SHELF_H

#include "base/file.h"
#include "store/store.h"

#define SHELF_DRAFT "draft" /* How the name of every draft starts. */

enum status shelf_path(char out[PATH_MAX], const char *dir, const struct digest *digest,
                       struct error *err);

/* See store_write and store_blob. */
enum status shelf_write(const char *dir, const struct blob_source *source, struct stored_blob *out,
                        struct error *err);
enum status shelf_open(const char *dir, const struct blob_ref *ref, bool verify, struct blob **out,
                       struct error *err);

/* Fills in the SHA-256 of `stored->ref`. */
enum status shelf_hash(const char *dir, struct stored_blob *stored, struct error *err);

/* shelf_write in steps, for other threads. The caller unlinks a draft that it does not put.
 * `out_sha256` may be NULL. */
enum status shelf_draft_path(char out[PATH_MAX], const char *dir, uint64_t number,
                             struct error *err);
enum status shelf_write_draft(const char *draft, const struct blob_source *source,
                              struct blob_ref *out, uint8_t *out_sha256, struct error *err);
enum status shelf_put(const char *dir, const char *draft, const struct digest *digest,
                      struct error *err);

/* Removes what a crash left of a write. */
void shelf_discard_draft(const char *dir);

/* Makes the file `name` hold the blob, in one step. `*copied` remembers what was last copied there
 * for want of hard links, and starts as zero. */
enum status shelf_publish(const char *dir, const struct blob_ref *ref, const char *name,
                          struct blob_ref *copied, struct error *err);

/* The reverse: makes the blob again from the file `name`, which holds it. */
enum status shelf_take_back(const char *dir, const char *name, const struct blob_ref *ref,
                            struct error *err);

#endif
