#include "fuzz.h"

#include <stdio.h>
#include <sys/mman.h>

#include "base/file.h"

void fuzz_fail(const char *file, int line, const char *claim, const char *detail)
{
    (void)fprintf(stderr, "%s:%d: broken: %s\n%s\n", file, line, claim, detail);
    abort();
}

bool fuzz_is_inert(const char *line)
{
    for (const unsigned char *at = (const unsigned char *)line; *at != '\0'; at++) {
        if (*at < ' ' || *at == 0x7F || (at[0] == 0xC2 && at[1] < 0xA0)) {
            return false;
        }
    }
    return text_is_utf8(line, strlen(line));
}

void fuzz_check_log(void *context, enum log_level level, const char *site, const char *line)
{
    (void)context;
    (void)level;
    (void)site;
    CHECK_THAT(fuzz_is_inert(line), line);
}

void fuzz_check_refusal(enum status status, enum status refusal, const struct error *err)
{
    CHECK_THAT(status == refusal, err->message);
    CHECK(err->message[0] != '\0');
    CHECK_THAT(fuzz_is_inert(err->message), err->message);
}

void fuzz_append(struct buffer *buffer, const void *bytes, size_t size)
{
    struct error err;
    MUST(buffer_sink(buffer).write(buffer, bytes, size, &err));
}

char *fuzz_text(const uint8_t *bytes, size_t size)
{
    char *text = calloc(size + 1, 1);
    CHECK(text != NULL);
    return memcpy(text, bytes, size);
}

int fuzz_file(const void *bytes, size_t size, char out_path[FUZZ_PATH_SIZE])
{
    struct error err;
    int fd = memfd_create("input", MFD_CLOEXEC);
    CHECK(fd >= 0);
    (void)snprintf(out_path, FUZZ_PATH_SIZE, "/proc/self/fd/%d", fd);
    MUST(file_write_at(fd, out_path, 0, bytes, size, &err));
    return fd;
}

const struct key *fuzz_key(enum fuzz_key which)
{
    static struct key *keys[FUZZ_SITE_KEY + 1];
    if (keys[which] == NULL) {
        struct error err;
        uint8_t seed[KEY_BYTES];
        memset(seed, (int)which, sizeof seed);
        MUST(key_from_seed(seed, &keys[which], &err));
    }
    return keys[which];
}
