#include <poll.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "cli/commands.h"
#include "store/folder.h"
#include "store/history.h"

enum { POLL_MS = 20, FIRST_NEWS_MS = 1000, NEWS_MS = 10000, GIVE_UP_MS = 60000, EXIT_MS = 10000 };

static bool has_ended(const char *dir)
{
    struct run_summary summary;
    struct error ignored;
    if (history_summary(dir, &summary, &ignored) != STATUS_OK) {
        return false;
    }
    run_summary_clear(&summary);
    return run_state_is_over(summary.state);
}

/* Returns once this owner has let go, even if a supervisor has already started another. An owner
 * that has recorded the ending may stay long for its sites; then the result is STATUS_BUSY. */
static enum status await_release(const char *dir, const struct owner *owner, struct error *err)
{
    char who[32] = "its process";
    char waited[DURATION_TEXT_SIZE];
    if (owner->pid > 0) {
        (void)snprintf(who, sizeof who, "process %d", (int)owner->pid);
    }
    int64_t start_ms = clock_now_ms();
    for (int64_t news_ms = FIRST_NEWS_MS;; clock_sleep_ms(POLL_MS)) {
        struct owner now;
        TRY(lock_probe(dir, &now, err));
        if (now.ticket != owner->ticket) {
            return STATUS_OK;
        }
        int64_t waited_ms = clock_now_ms() - start_ms;
        duration_format(waited_ms, waited);
        if (waited_ms >= GIVE_UP_MS && has_ended(dir)) {
            return STATUS_BUSY;
        }
        if (waited_ms >= GIVE_UP_MS) {
            return FAIL(err, STATUS_FAILED,
                        "%s: %s has not stopped after %s, though the request stands; if it is "
                        "stuck, kill it: no committed round is lost",
                        dir, who, waited);
        }
        if (waited_ms >= news_ms) {
            (void)fprintf(stderr, "waiting for %s to close the run (%s so far)\n", who, waited);
            news_ms += NEWS_MS;
        }
    }
}

static enum status stop_owner(const char *dir, const struct owner *owner, bool await_exit,
                              struct error *err)
{
    /* The lock goes a moment before the process and its port do. Where the process cannot be
     * watched, as from another container, the lock has to do. */
    struct pollfd process = {.fd = (int)syscall(SYS_pidfd_open, owner->pid, 0), .events = POLLIN};
    enum status status = folder_request_stop(dir, err);
    if (status == STATUS_OK) {
        status = await_release(dir, owner, err);
    }
    if (process.fd >= 0) {
        if (status == STATUS_OK && await_exit && poll(&process, 1, FIRST_NEWS_MS) == 0) {
            (void)fprintf(stderr, "waiting for process %d to exit\n", (int)owner->pid);
            (void)poll(&process, 1, EXIT_MS);
        }
        close(process.fd);
    }
    return status;
}

static enum status run_stop(const struct args *args, struct error *err)
{
    const char *dir = args_operand(args, 0);
    struct owner owner;
    TRY(folder_check(dir, err));
    TRY(lock_probe(dir, &owner, err));
    char shown[PATH_MAX];
    text_clean(shown, sizeof shown, dir);
    enum folder_kind kind;
    TRY(history_folder_kind(dir, &kind, err));
    if (owner.ticket == 0 && kind == FOLDER_INVITER) {
        return FAIL(err, STATUS_INVALID, "%s cannot stop anything: " INVITER_ADVICE, dir);
    }
    if (owner.ticket == 0) {
        printf("%s is not live, so there is nothing to stop\n", shown);
        return STATUS_OK;
    }
    /* A peer's process is the user's program, which may have more to do. */
    bool is_ours = kind != FOLDER_PEER || folder_has_key(dir);
    enum status status = stop_owner(dir, &owner, is_ours, err);
    if (status == STATUS_BUSY) {
        printf("%s has stopped; its process stays until the sites are done\n", shown);
        return STATUS_OK;
    }
    TRY(status);
    struct run_summary summary;
    TRY(history_summary(dir, &summary, err));
    run_summary_clear(&summary);
    if (summary.owner.ticket != 0) {
        printf("%s was stopped, but another process has taken it up\n", shown);
    } else {
        printf("%s: %s with %u round%s done%s\n", shown, run_state_name(summary.state),
               summary.round, summary.round == 1 ? "" : "s",
               summary.state == RUN_FINISHED ? "" : "; the command that started it resumes it");
    }
    return STATUS_OK;
}

const struct command command_stop = {
    .name = "stop",
    .summary = "Stop a live run, so that it can resume later",
    .operands = {"DIR"},
    .description = "Asks the process that owns the run in DIR to stop, and returns once it has. "
                   "The open round is dropped and every committed one is kept: the command that "
                   "started the run resumes it. In a swarm, any peer's folder stops every peer. A "
                   "run that is not live is left as it is.",
    .example = "roundel stop runs/fashion-mnist",
    .run = run_stop,
};
