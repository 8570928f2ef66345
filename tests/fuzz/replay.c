/* Runs a fuzz target on every file of a folder, without libFuzzer.
 *
 * Files named good-* must be accepted and bad-* refused, so that a change of format cannot leave a
 * corpus that never gets past the first check. */
#include <glob.h>
#include <stdio.h>

#include "base/file.h"
#include "fuzz.h"

static bool replay(const char *path)
{
    struct error err;
    char *content;
    size_t size;
    (void)fprintf(stderr, "%s\n", path);
    MUST(file_read(path, MIB, &content, &size, &err));
    /* Just that size, so that a sanitizer sees any step beyond it. */
    uint8_t *bytes = malloc(size > 0 ? size : 1);
    CHECK(bytes != NULL);
    bool accepted = fuzz_one(memcpy(bytes, content, size), size);
    free(bytes);
    free(content);
    const char *name = strrchr(path, '/') + 1;
    bool wrong = accepted ? strncmp(name, "bad-", 4) == 0 : strncmp(name, "good-", 5) == 0;
    if (wrong) {
        (void)fprintf(stderr, "  WRONGLY %s\n", accepted ? "ACCEPTED" : "REFUSED");
    }
    return !wrong;
}

int main(int count, char **arguments)
{
    struct error err;
    char pattern[PATH_MAX];
    glob_t files;
    if (count != 2 || path_join(pattern, arguments[1], "*", &err) != STATUS_OK ||
        glob(pattern, 0, NULL, &files) != 0) {
        (void)fprintf(stderr, "usage: %s FOLDER, which holds at least one input\n", arguments[0]);
        return 2;
    }
    bool good = true;
    for (size_t i = 0; i < files.gl_pathc; i++) {
        good = replay(files.gl_pathv[i]) && good;
    }
    globfree(&files);
    return good ? 0 : 1;
}
