/* Asks git which code is running. It changes nothing in the repository. */
#ifndef ROUNDEL_TRACK_GIT_H
#define ROUNDEL_TRACK_GIT_H

#include <jansson.h>
#include <limits.h>

struct git_setting {
    char dir[PATH_MAX];
    char *environment[4];
};

/* On the program's own thread, since no other may safely read the environment. */
void git_setting_init(struct git_setting *setting, const char *dir);
void git_setting_clear(struct git_setting *setting);

/* An object with "commit" and, if there are any, "branch", "remote" and "diff_is_cut"; NULL outside
 * a repository or without git. `*out_diff` is NULL unless there are changes; the caller frees it.
 * Any thread. */
json_t *git_describe(const struct git_setting *setting, char **out_diff, size_t *out_diff_bytes);

#endif
