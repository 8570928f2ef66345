#include "cli/output.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

enum status output_check(struct error *err)
{
    if (!ferror(stdout)) {
        return STATUS_OK;
    }
    error_format_errno(err, errno, "cannot write to standard output");
    return STATUS_FAILED;
}

void choices_add(struct choices *choices, const char *name)
{
    for (size_t i = 0; i < choices->count; i++) {
        if (strcmp(choices->names[i], name) == 0) {
            return;
        }
    }
    if (choices->count == COUNT_OF(choices->names)) {
        choices->more = true;
    } else {
        text_copy(choices->names[choices->count++], sizeof choices->names[0], name);
    }
}

enum status choices_refuse(const struct choices *choices, const char *dir, const char *what,
                           const char *wanted, struct error *err)
{
    if (choices->count == 0) {
        return FAIL(err, STATUS_INVALID, "%s has no %s \"%.200s\", nor any other so far", dir, what,
                    wanted);
    }
    char list[sizeof err->message] = "";
    for (size_t i = 0; i < choices->count; i++) {
        text_append(list, sizeof list, "%s\"%s\"", i > 0 ? ", " : "", choices->names[i]);
    }
    return FAIL(err, STATUS_INVALID, "%s has no %s \"%.200s\"; it has %s%s", dir, what, wanted,
                list, choices->more ? " and more" : "");
}
