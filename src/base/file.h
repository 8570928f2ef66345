/* Whole-file and folder operations that name their path when they fail. Any thread. */
#ifndef ROUNDEL_BASE_FILE_H
#define ROUNDEL_BASE_FILE_H

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/error.h"

/* "dir/name", or `name` alone if it is absolute. `out` may be `dir`. */
enum status path_join(char out[PATH_MAX], const char *dir, const char *name, struct error *err);

/* `path` without the slashes at its end; "/" stays. */
void path_trim(char out[PATH_MAX], const char *path);

/* The folder that holds `path`; "." if it names none. */
void path_parent(char out[PATH_MAX], const char *path);

/* Reads a file or pipe of at most `limit_bytes`, and adds a NUL. The caller frees `*out`. */
enum status file_read(const char *path, uint64_t limit_bytes, char **out, size_t *out_size,
                      struct error *err);

/* All of the bytes or an error. `name` is for messages. */
enum status file_read_at(int fd, const char *name, uint64_t offset, void *out, size_t size,
                         struct error *err);
enum status file_write_at(int fd, const char *name, uint64_t offset, const void *bytes, size_t size,
                          struct error *err);

enum durability { FILE_ATOMIC, FILE_DURABLE };

/* Readers see the old file or the new one. FILE_DURABLE also survives power loss. */
enum status file_replace(const char *path, const void *bytes, size_t size, mode_t mode,
                         enum durability durability, struct error *err);

/* Whether there is anything of that name in the folder. */
bool dir_has(const char *dir, const char *name);

/* Makes the folder and its parents, if need be. */
enum status dir_create(const char *path, struct error *err);

/* Makes renames in the folder durable. */
enum status dir_sync(const char *path, struct error *err);

/* Removes the folder and everything in it, following no link. A missing folder is fine. */
enum status dir_remove(const char *path, struct error *err);

#endif
