#include <stdio.h>

#include "base/clock.h"
#include "cli/commands.h"
#include "store/folder.h"
#include "store/history.h"
#include "track/runs.h"

enum {
    POLL_MS = 50,
    /* For a coordinator started just before us to make or take the folder, and for one that has
     * just ended the run to let go of it. */
    GRACE_MS = 2000,
    FIRST_NEWS_MS = 2000,
    NEWS_MS = 30000,
};

static enum status parse_timeout(const char *text, int64_t *out_ms, struct error *err)
{
    double seconds;
    if (text == NULL) {
        *out_ms = TIME_NEVER;
    } else if (text_to_double(text, &seconds) && seconds >= 0 &&
               seconds * 1000 <= (double)LIMIT_DURATION_MS) {
        *out_ms = (int64_t)(seconds * 1000);
    } else if (!duration_parse(text, out_ms)) {
        return FAIL(err, STATUS_INVALID,
                    "--timeout \"%.80s\" is not a duration of at most 366d; write it like 30s, 10m "
                    "or 2h",
                    text);
    }
    return STATUS_OK;
}

/* On success, `out_words` says how the run stands. */
static enum status look(const char *dir, struct run_summary *out, struct error *out_words)
{
    bool tracked;
    char progress[48] = "";
    TRY(folder_check_any(dir, &tracked, out_words));
    if (tracked) {
        struct run_card card;
        enum status status = run_card_read_state(dir, &card, out_words);
        run_card_clear(&card);
        TRY(status);
        *out = (struct run_summary){.state = card.state, .owner = card.owner};
        text_copy(out->reason, sizeof out->reason, card.reason);
    } else {
        TRY(history_summary(dir, out, out_words));
        run_summary_clear(out);
        text_append(progress, sizeof progress, " with %u round%s done", out->round,
                    out->round == 1 ? "" : "s");
    }
    error_format(out_words, "%s: %s%s%s%s", dir, run_state_name(out->state), progress,
                 out->reason[0] != '\0' ? "; " : "", out->reason);
    return STATUS_OK;
}

static enum status run_wait(const struct args *args, struct error *err)
{
    const char *dir = args_operand(args, 0);
    int64_t timeout_ms;
    TRY(parse_timeout(args_option(args, "--timeout"), &timeout_ms, err));
    int64_t start_ms = clock_now_ms();
    int64_t news_ms = FIRST_NEWS_MS;
    int64_t patience_ms = GRACE_MS; /* Until then, an ending may not be the last word. */
    bool saw_it_live = false;
    for (;; clock_sleep_ms(POLL_MS)) {
        int64_t waited_ms = clock_now_ms() - start_ms;
        bool timed_out = waited_ms >= timeout_ms;
        bool patient = !timed_out && waited_ms < patience_ms;
        struct run_summary summary;
        enum status status = look(dir, &summary, err);
        if (status == STATUS_NOT_FOUND && patient) {
            continue;
        }
        TRY(status);
        bool live = summary.owner.ticket != 0;
        if (summary.kind == FOLDER_INVITER && !live && waited_ms >= GRACE_MS) {
            return FAIL(err, STATUS_INVALID, "%s never ends: " INVITER_ADVICE, dir);
        }
        if (run_state_is_over(summary.state)) {
            if (!patient || (saw_it_live && !live)) {
                return summary.state == RUN_FINISHED ? STATUS_OK : STATUS_FAILED;
            }
        } else if (timed_out) {
            char text[DURATION_TEXT_SIZE];
            return FAIL(err, STATUS_TIMEOUT, "timed out after %s, and changed nothing. %s",
                        duration_format(timeout_ms, text), err->message);
        } else if (waited_ms >= news_ms) {
            (void)fprintf(stderr, "%s\n", err->message);
            news_ms = waited_ms + NEWS_MS;
        }
        if (live && (!run_state_is_over(summary.state) || !saw_it_live)) {
            saw_it_live = true;
            patience_ms = waited_ms + GRACE_MS;
        }
    }
}

const struct command command_wait = {
    .name = "wait",
    .summary = "Wait until a run ends",
    .operands = {"DIR"},
    .options = {{.name = "--timeout",
                 .value = "T",
                 .help = "Give up after so long, such as 90s, 10m or 2h; a bare number is "
                         "seconds. The default is to wait as long as it takes."}},
    .description = "Waits until the run in DIR ends, and never changes it. The exit status is 0 if "
                   "it finished, 1 if it failed, was stopped or was interrupted, and 3 if the "
                   "timeout came first.",
    .example = "roundel wait runs/fashion-mnist --timeout 2h",
    .run = run_wait,
};
