#include "sim/script.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/json_text.h"
#include "core/message.h"
#include "node/crew_plan.h"
#include "node/hatch.h"
#include "sim/board.h"
#include "sim/process.h"

enum { LOOK_EVERY_MS = 100, LAST_WORDS_MS = 3000, SIGNAL_SPREAD_MS = 1000 };

struct script {
    const struct job *job;
    char *const *command;
    atomic_bool has_joined; /* Some process has. */
    struct board frozen;
    struct board weights;
};

enum stage {
    STAGE_STARTING,
    STAGE_READY,   /* It has asked for a task. */
    STAGE_BUSY,    /* It has one. */
    STAGE_BETWEEN, /* It has answered, and not yet asked again. */
    STAGE_FAILED,  /* Likewise, but it will probably exit. */
    STAGE_DONE,    /* It has been told that the run is over. */
};

/* A poll goes through them in order, so with a note it also finds what was printed before. */
enum { HATCH, LISTENER, PROCESS };

/* Looks after one worker, through all of its processes. */
struct minder {
    struct script *script;
    const struct counter *counter;
    uint32_t number;
    char own_name[NAME_SIZE];
    const struct client_task *task; /* Taken, and not handed in. */
    unsigned false_starts;          /* In a row. */
    struct awake_clock clock;
    struct terms terms;
    int64_t looked_ms;
    int64_t over_ms;   /* When the run was seen to be; or 0. */
    int64_t remind_ms; /* Of a wait for the process after that. */

    /* Of the present process. */
    struct process process;
    struct pollfd fds[PROCESS + PROCESS_FDS];
    struct hatch *hatch;
    struct parcel_note sent; /* The last task with a model. */
    enum stage stage;
    int64_t since_ms;
    int64_t hung_up_ms; /* When it closed the hatch; or 0. */
    uint64_t trained;   /* The clients that it was given to train. */
    bool dismissed;
    char name[NAME_SIZE];             /* Whom its output is put down to. */
    char last_words[REASON_SIZE / 2]; /* Its last line of errors. */
};

enum status script_create(const struct job *job, char *const *command, struct script **out,
                          struct error *err)
{
    TRY(crew_check_command(command[0], err));
    *out = malloc(sizeof **out);
    if (*out == NULL) {
        return FAIL_MEMORY(err);
    }
    **out = (struct script){.job = job, .command = command};
    board_init(&(*out)->frozen);
    board_init(&(*out)->weights);
    return STATUS_OK;
}

void script_destroy(struct script *script)
{
    if (script != NULL) {
        board_clear(&script->frozen);
        board_clear(&script->weights);
        free(script);
    }
}

static void say(const struct minder *minder, enum line_kind kind, const char *line)
{
    minder->counter->calls->say(minder->counter->self, kind, minder->name, line);
}

static void on_output(void *context, const char *line)
{
    say(context, LINE_OUTPUT, line);
}

/* The simulation shows the first traceback of a failed client itself, and has said why it ends. */
static void on_errors(void *context, const char *line)
{
    struct minder *minder = context;
    bool repeats = minder->stage == STAGE_FAILED || minder->terms.phase == PHASE_CALLED_OFF;
    if (line[0] != '\0') {
        text_copy(minder->last_words, sizeof minder->last_words, line);
    }
    say(minder, repeats ? LINE_UNSHOWN : LINE_ERROR, line);
}

static void enter(struct minder *minder, enum stage stage)
{
    minder->stage = stage;
    minder->since_ms = awake_clock_read(&minder->clock);
}

static void hand_in(struct minder *minder, const struct client_result *result)
{
    minder->counter->calls->hand_in(minder->counter->self, result);
    minder->task = NULL;
}

static void hang_up(struct minder *minder)
{
    hatch_close(minder->hatch);
    minder->hatch = NULL;
    minder->fds[HATCH] = (struct pollfd){.fd = -1};
    minder->hung_up_ms = awake_clock_read(&minder->clock);
}

/* `what` follows "its worker". The client is lost if the process was at work on it. */
static void dismiss(struct minder *minder, const char *what)
{
    char reason[REASON_SIZE] = "";
    text_append(reason, sizeof reason, "its worker %s", what);
    minder->dismissed = true;
    if (minder->stage == STAGE_BUSY) {
        hand_in(minder, &(struct client_result){.answer = ANSWER_FAILED, .reason = reason});
    } else if (minder->stage == STAGE_BETWEEN || minder->stage == STAGE_READY) {
        text_append(reason, sizeof reason, " between two clients");
    } else {
        return;
    }
    if (minder->terms.phase == PHASE_RUNNING) {
        char line[REASON_SIZE + 2 * NAME_SIZE] = "";
        if (minder->stage != STAGE_BUSY) {
            text_append(line, sizeof line, "%s; ", reason);
        }
        text_append(line, sizeof line, "%s is replaced", minder->own_name);
        say(minder, LINE_WARNING, line);
    }
}

static enum status send_task(struct minder *minder, const struct client_task *task,
                             struct error *err)
{
    struct script *script = minder->script;
    struct parcel parcel = parcel_of_task(task);
    struct enclosures enclosures = NO_ENCLOSURES;
    parcel.note.terms.wanted = true;
    enum status status =
        board_lend(&script->frozen, task->frozen, &minder->sent.frozen, &enclosures.frozen, err);
    if (status == STATUS_OK) {
        status = board_lend(&script->weights, task->weights, &minder->sent.weights,
                            &enclosures.weights, err);
    }
    if (status == STATUS_OK) {
        status = hatch_send(minder->hatch, &parcel, enclosures, err);
    }
    enclosures_close(&enclosures);
    return status;
}

/* A task that a dead process never got waits for the next process. */
static enum status give_task(struct minder *minder, struct error *err)
{
    const struct counter *counter = minder->counter;
    const struct client_task *task =
        minder->task != NULL ? minder->task : counter->calls->take(counter->self, LOOK_EVERY_MS);
    if (task == NULL) {
        return STATUS_OK;
    }
    minder->task = task->duty != CLIENT_END ? task : NULL;
    enum status status = send_task(minder, task, err);
    if (status == STATUS_UNREACHABLE) {
        hang_up(minder);
        return STATUS_OK;
    }
    TRY(status);
    enter(minder, task->duty != CLIENT_END ? STAGE_BUSY : STAGE_DONE);
    minder->terms.wanted = true;
    if (task->duty == CLIENT_END) {
        minder->terms = counter->calls->terms(counter->self);
    }
    minder->false_starts = 0;
    minder->trained += task->duty == CLIENT_TRAIN;
    if (task->duty == CLIENT_TRAIN || task->duty == CLIENT_EVALUATE) {
        client_name(task->client, minder->name);
    } else {
        text_copy(minder->name, sizeof minder->name, minder->own_name);
    }
    return STATUS_OK;
}

static enum status take_result(struct minder *minder, const struct parcel *parcel,
                               struct error *err)
{
    struct opened_result opened;
    enum status status = parcel_open_result(parcel, minder->counter->arena, &opened, err);
    if (status == STATUS_OK) {
        enter(minder, opened.result.answer == ANSWER_FAILED && minder->task->duty != CLIENT_EVALUATE
                          ? STAGE_FAILED
                          : STAGE_BETWEEN);
        hand_in(minder, &opened.result);
    }
    parcel_drop_result(&opened);
    return status;
}

/* A loop of so many steps runs out after a few clients. Which client meets its end depends on the
 * workers, so that one starts again in a new process; unless it has had a whole process already. */
static void on_leaving(struct minder *minder)
{
    if (minder->terms.phase != PHASE_RUNNING) {
        if (minder->stage == STAGE_BUSY) {
            hand_in(minder, &(struct client_result){.answer = ANSWER_SKIPPED});
        }
        enter(minder, STAGE_BETWEEN);
    } else if (minder->stage == STAGE_BUSY && minder->trained <= 1) {
        dismiss(minder, "left its loop without an answer");
    } else {
        minder->dismissed = true;
    }
}

static enum status hear(struct minder *minder, struct error *err)
{
    const struct counter *counter = minder->counter;
    struct parcel parcel;
    struct enclosures enclosures;
    TRY(hatch_receive(minder->hatch, &parcel, &enclosures, err));
    enclosures_close(&enclosures);
    bool busy = minder->stage == STAGE_BUSY;
    if (parcel.note.kind == NOTE_LOGGED) {
        counter->calls->record(counter->self, parcel.cargo[CARGO_BODY],
                               parcel.note.cargo[CARGO_BODY].size);
    } else if (parcel.note.kind == NOTE_RESULT && busy) {
        return take_result(minder, &parcel, err);
    } else if (parcel.note.kind == NOTE_READY && !busy) {
        minder->script->has_joined = true;
        enter(minder, STAGE_READY);
    } else if (parcel.note.kind == NOTE_LEFT) {
        on_leaving(minder);
    } else {
        dismiss(minder, "asked for another client without an answer");
    }
    return STATUS_OK;
}

static enum status brief(struct minder *minder, struct error *err)
{
    const struct job *job = minder->script->job;
    json_t *view;
    TRY(job_to_site_view(job, &view, err));
    char *config = json_print(job->config, JSON_COMPACT);
    json_t *briefing =
        json_pack("{s:o,s:s,s:s}", "job", view, "name", minder->own_name, "config", config);
    char *text = json_print(briefing, JSON_COMPACT);
    struct parcel parcel = parcel_of_bytes(NOTE_BRIEFING, 0, text, text != NULL ? strlen(text) : 0);
    enum status status =
        text != NULL ? hatch_send(minder->hatch, &parcel, NO_ENCLOSURES, err) : FAIL_MEMORY(err);
    free(text);
    json_decref(briefing);
    free(config);
    return status;
}

/* As with an invite, the newest site replaces the older. */
static enum status admit(struct minder *minder, struct error *err)
{
    struct hatch *hatch;
    enum status status = hatch_accept(minder->fds[LISTENER].fd, &hatch, err);
    if (status == STATUS_NOT_FOUND || status == STATUS_REFUSED || status == STATUS_UNREACHABLE) {
        return STATUS_OK;
    }
    TRY(status);
    hang_up(minder);
    minder->hatch = hatch;
    minder->fds[HATCH] = (struct pollfd){.fd = hatch_fd(hatch), .events = POLLIN};
    minder->hung_up_ms = 0;
    minder->sent = (struct parcel_note){0};
    if (minder->stage == STAGE_BUSY) {
        dismiss(minder, "joined again without an answer");
    } else if (minder->stage != STAGE_STARTING) {
        enter(minder, STAGE_BETWEEN);
    }
    return brief(minder, err);
}

/* A program may have much to do after its last round. One that is still starting, or finishing
 * with a client, gets its chance to take the final model. */
static void watch_ending(struct minder *minder, int64_t now_ms)
{
    const struct rules *rules = &minder->script->job->rules;
    char line[128] = "";
    char time[DURATION_TEXT_SIZE];
    if (minder->over_ms == 0) {
        minder->over_ms = now_ms;
        minder->remind_ms = now_ms + FIRST_REMINDER_MS;
    }
    int64_t allowed_ms = minder->stage == STAGE_DONE ? rules->give_up_ms : rules->linger_ms;
    if (minder->stage == STAGE_BUSY || allowed_ms < LAST_WORDS_MS) {
        allowed_ms = LAST_WORDS_MS;
    }
    int64_t left_ms = minder->over_ms + allowed_ms - now_ms;
    if (minder->terms.phase == PHASE_CALLED_OFF) {
        minder->dismissed = true;
    } else if (left_ms <= 0) {
        say(minder, LINE_ERROR, "the run is over and this worker is still running; ending it");
        minder->dismissed = true;
    } else if (now_ms >= minder->remind_ms) {
        minder->remind_ms = now_ms + REMINDER_EVERY_MS;
        text_append(line, sizeof line,
                    "the run is over; waiting for this worker to exit, for another %s at most",
                    duration_format(left_ms, time));
        say(minder, LINE_ERROR, line);
    }
}

static void watch(struct minder *minder)
{
    int64_t now_ms = awake_clock_read(&minder->clock);
    if (now_ms - minder->looked_ms < LOOK_EVERY_MS) {
        return;
    }
    struct error ignored;
    bool was_wanted = minder->terms.wanted != 0;
    minder->looked_ms = now_ms;
    minder->terms = minder->counter->calls->terms(minder->counter->self);
    if (minder->stage == STAGE_BUSY && was_wanted && !minder->terms.wanted &&
        minder->hatch != NULL) {
        (void)hatch_send(minder->hatch, &(struct parcel){.note.kind = NOTE_TERMS}, NO_ENCLOSURES,
                         &ignored);
    }
    int64_t taken_ms = now_ms - minder->since_ms;
    bool timed = minder->stage == STAGE_BUSY || minder->stage == STAGE_BETWEEN;
    if (minder->terms.phase != PHASE_RUNNING) {
        watch_ending(minder, now_ms);
    } else if (minder->stage == STAGE_FAILED) {
        minder->dismissed = taken_ms >= LAST_WORDS_MS;
    } else if (minder->stage != STAGE_STARTING && minder->hung_up_ms != 0 &&
               now_ms - minder->hung_up_ms >= LAST_WORDS_MS) {
        dismiss(minder, "closed its site");
    } else if (timed && taken_ms >= minder->terms.allowed_ms) {
        char what[128] = "";
        char time[DURATION_TEXT_SIZE];
        text_append(what, sizeof what, "was stuck for %s of real time (see --watchdog)",
                    duration_format(minder->terms.allowed_ms, time));
        dismiss(minder, what);
    }
}

/* Waits a moment for the process to do something, and deals with that. */
static enum status attend(struct minder *minder, struct error *err)
{
    if (minder->stage == STAGE_READY && minder->hatch != NULL) {
        TRY(give_task(minder, err));
    }
    bool idle = minder->stage == STAGE_READY && minder->hatch != NULL;
    if (poll(minder->fds, COUNT_OF(minder->fds), idle ? 0 : LOOK_EVERY_MS) < 0) {
        return errno == EINTR ? STATUS_OK : FAIL_ERRNO(err, "cannot wait for a worker");
    }
    enum status status = STATUS_OK;
    bool has_note = minder->fds[HATCH].revents != 0;
    if (has_note) {
        status = hear(minder, err);
    } else if (minder->fds[LISTENER].revents != 0) {
        status = admit(minder, err);
    }
    /* After the notes, which say how to show the output, and before a task changes its name. */
    if (!has_note || minder->stage == STAGE_READY) {
        process_hear(&minder->process);
    }
    if (status == STATUS_UNREACHABLE) {
        hang_up(minder);
    } else if (status == STATUS_DAMAGED) {
        dismiss(minder, "wrote nonsense to the simulation");
    } else if (status != STATUS_OK) {
        return status;
    } else if (!has_note && !minder->dismissed && minder->process.exited &&
               (minder->hatch == NULL || poll(minder->fds + HATCH, 1, 0) == 0)) {
        /* A scheduler ends a job by signalling all of its processes. The simulation's own signal
         * gets time to act, so that no round commits without this client. */
        if (minder->process.terminated && minder->stage == STAGE_BUSY) {
            clock_sleep_ms(SIGNAL_SPREAD_MS);
        }
        dismiss(minder, minder->process.how);
    }
    if (!minder->dismissed) {
        watch(minder);
    }
    return STATUS_OK;
}

static enum status employ(struct minder *minder, struct error *err)
{
    char address[HATCH_ADDRESS_SIZE];
    struct crew_plan plan = {0};
    minder->trained = 0;
    minder->dismissed = false;
    minder->last_words[0] = '\0';
    text_copy(minder->name, sizeof minder->name, minder->own_name);
    enter(minder, STAGE_STARTING);
    minder->fds[LISTENER] = (struct pollfd){.events = POLLIN};
    TRY(hatch_listen(address, &minder->fds[LISTENER].fd, err));
    enum status status = crew_plan_worker(&plan, address, minder->number, err);
    if (status == STATUS_OK) {
        status = process_start(&minder->process, minder->script->command, plan.environment, err);
        while (status == STATUS_OK && !minder->dismissed) {
            status = attend(minder, err);
        }
        process_end(&minder->process);
    }
    crew_plan_clear(&plan);
    hang_up(minder);
    close(minder->fds[LISTENER].fd);
    return status;
}

/* A program that has never come as far as a round will not do better next time. */
static enum status judge_start(struct minder *minder, struct error *err)
{
    bool again = minder->script->has_joined && ++minder->false_starts < LIMIT_FALSE_STARTS;
    error_format(err, "\"%.80s\" %s before its first round%s%s", minder->script->command[0],
                 minder->process.how, minder->last_words[0] != '\0' ? ": " : "",
                 minder->last_words[0] != '\0' ? minder->last_words
                                               : "; it must join the run and loop over rounds");
    if (again) {
        say(minder, LINE_WARNING, err->message);
    }
    return again ? STATUS_OK : STATUS_FAILED;
}

void script_play(struct script *script, uint32_t number, const struct counter *counter)
{
    struct minder minder = {.script = script, .counter = counter, .number = number};
    struct error err;
    enum status status;
    text_append(minder.own_name, sizeof minder.own_name, "worker-%u", number + 1);
    minder.fds[HATCH].fd = -1;
    minder.process = (struct process){.fds = minder.fds + PROCESS,
                                      .splitters = {{.emit = on_output, .context = &minder},
                                                    {.emit = on_errors, .context = &minder}}};
    do {
        status = employ(&minder, &err);
        minder.terms = counter->calls->terms(counter->self);
        if (status == STATUS_OK && minder.stage == STAGE_STARTING &&
            minder.terms.phase == PHASE_RUNNING) {
            status = judge_start(&minder, &err);
        }
    } while (status == STATUS_OK && minder.stage != STAGE_DONE &&
             minder.terms.phase == PHASE_RUNNING);
    if (status != STATUS_OK) {
        counter->calls->abort(counter->self, status, err.message);
    } else if (minder.stage == STAGE_DONE && minder.process.exited && minder.process.failed &&
               minder.terms.phase == PHASE_OVER) {
        error_format(&err, "this worker %s after the run", minder.process.how);
        say(&minder, LINE_LAST_FAILURE, err.message);
    }
    if (minder.task != NULL) {
        hand_in(&minder,
                &(struct client_result){.answer = ANSWER_FAILED, .reason = "its worker has gone"});
    }
}
