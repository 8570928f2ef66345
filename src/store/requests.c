/* What another process can ask of a run's owner, by leaving a file that the owner polls. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "store/folder.h"
#include "store/lock.h"
#include "store/names.h"

enum status folder_is_live(const char *dir, bool *out, struct error *err)
{
    struct owner owner;
    TRY(lock_probe(dir, &owner, err));
    *out = owner.ticket != 0;
    return STATUS_OK;
}

/* The file is empty so that it can be made on a full disk. */
static enum status request(const char *dir, const char *prefix, const struct owner *owner,
                           char out_path[PATH_MAX], struct error *err)
{
    TRY(lock_request_path(out_path, dir, prefix, owner->ticket, err));
    int fd = open(out_path, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    if (fd < 0) {
        return FAIL_ERRNO(err, "cannot write %s", out_path);
    }
    close(fd);
    return STATUS_OK;
}

enum status folder_request_stop(const char *dir, struct error *err)
{
    struct owner owner;
    char path[PATH_MAX];
    TRY(folder_check(dir, err));
    TRY(lock_probe(dir, &owner, err));
    return owner.ticket != 0 ? request(dir, RUN_STOP_PREFIX, &owner, path, err) : STATUS_OK;
}

static enum status await_release(const char *dir, const struct owner *owner, int64_t patience_ms,
                                 struct error *err)
{
    enum { LOOK_EVERY_MS = 20 };
    char waited[DURATION_TEXT_SIZE];
    char who[32] = "another process";
    for (int64_t until_ms = clock_now_ms() + patience_ms; clock_now_ms() < until_ms;
         clock_sleep_ms(LOOK_EVERY_MS)) {
        struct owner now;
        TRY(lock_probe(dir, &now, err));
        if (now.ticket != owner->ticket) {
            return STATUS_OK;
        }
    }
    if (owner->pid > 0) {
        (void)snprintf(who, sizeof who, "process %d", (int)owner->pid);
    }
    return FAIL(
        err, STATUS_BUSY,
        "%s is held by %s, which has not given way within %s; if that is stuck, kill it: no "
        "committed round is lost",
        dir, who, duration_format(patience_ms, waited));
}

enum status folder_displace_owner(const char *dir, int64_t patience_ms, struct error *err)
{
    struct owner owner;
    char path[PATH_MAX];
    TRY(lock_probe(dir, &owner, err));
    if (owner.ticket == 0) {
        return STATUS_OK;
    }
    TRY(request(dir, RUN_YIELD_PREFIX, &owner, path, err));
    enum status status = await_release(dir, &owner, patience_ms, err);
    unlink(path);
    return status;
}
