#include "store/invite_files.h"

#include <string.h>

#include "base/digest.h"
#include "store/names.h"

enum { SUFFIX_SIZE = 24 };

enum status invite_file_path(char out[PATH_MAX], const char *dir, const char *name,
                             const char *suffix, struct error *err)
{
    char entry[2 * NAME_SIZE + SUFFIX_SIZE];
    if (!name_is_valid(name)) {
        return FAIL(err, STATUS_INVALID, "\"%.80s\" is not a site's name; a name " NAME_RULE, name);
    }
    hex_format(name, strlen(name), entry);
    text_append(entry, sizeof entry, "%s", suffix);
    TRY(path_join(out, dir, RUN_INVITES, err));
    return path_join(out, out, entry, err);
}

const char *invite_file_owner(const char *entry, char out_name[NAME_SIZE])
{
    char hex[2 * NAME_SIZE] = {0};
    size_t digits = strcspn(entry, ".");
    if (digits / 2 > LIMIT_NAME_BYTES) {
        return NULL;
    }
    memcpy(hex, entry, digits);
    memset(out_name, 0, NAME_SIZE);
    bool named = hex_parse(hex, out_name, digits / 2) && strlen(out_name) == digits / 2 &&
                 name_is_valid(out_name);
    return named ? entry + digits : NULL;
}
