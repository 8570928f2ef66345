/* How the files in invites/ are named: a site's name in hexadecimal, and maybe a suffix from "."
 * on. That keeps "a", "A" and "a." apart on any file system, never looks like a draft, and sorts in
 * name order. Any thread. */
#ifndef ROUNDEL_STORE_INVITE_FILES_H
#define ROUNDEL_STORE_INVITE_FILES_H

#include "base/file.h"
#include "base/text.h"

/* `dir` is the run folder. Refuses what cannot name a site. */
enum status invite_file_path(char out[PATH_MAX], const char *dir, const char *name,
                             const char *suffix, struct error *err);

/* Whose file `entry` is. Returns its suffix, which may be empty, or NULL if it is nobody's. */
const char *invite_file_owner(const char *entry, char out_name[NAME_SIZE]);

#endif
