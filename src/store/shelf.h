/* The blobs/ folder of a run, and the model files that are links into it. `dir` is the run folder.
 * For its owner, one thread at a time. */
#ifndef ROUNDEL_STORE_SHELF_H
#define ROUNDEL_STORE_SHELF_H

#include "base/file.h"
#include "store/store.h"

enum status shelf_path(char out[PATH_MAX], const char *dir, const struct digest *digest,
                       struct error *err);

/* See store_write and store_blob. */
enum status shelf_write(const char *dir, const struct blob_source *source, struct stored_blob *out,
                        struct error *err);
enum status shelf_open(const char *dir, const struct blob_ref *ref, bool verify, struct blob **out,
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
