#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "sim/simulation_state.h"

enum { NAMED_IN_WHY = 4 };

static void name_if_at_work(struct simulation *sim, const struct assignment *assignment,
                            struct coordinator_view *view)
{
    char time[DURATION_TEXT_SIZE];
    if (assignment == NULL || assignment->done || assignment->taken_ms == 0 ||
        view->waiting_count == NAMES_AWAITED) {
        return;
    }
    enum client_duty duty = assignment->task.duty;
    const char *name = client_name(assignment->task.client, sim->names[view->waiting_count]);
    if (view->waiting_count < NAMED_IN_WHY) {
        text_append(sim->why, sizeof sim->why, "%s %s (%s for %s)",
                    view->waiting_count > 0 ? "," : "", name,
                    duty == CLIENT_TRAIN ? "training"
                                         : (duty == CLIENT_EVALUATE ? "evaluating" : "starting"),
                    duration_format(clock_now_ms() - assignment->taken_ms, time));
    }
    sim->waiting_for[view->waiting_count++] = name;
}

void troubles_explain(void *simulation, struct coordinator_view *view)
{
    struct simulation *sim = simulation;
    char time[DURATION_TEXT_SIZE];
    uint32_t unfinished = 0;
    view->waiting_count = 0;
    view->waiting_for = sim->waiting_for;
    view->why = sim->why;
    sim->why[0] = '\0';
    if (view->open_round > 0) {
        text_append(sim->why, sizeof sim->why,
                    "round %u, %s into simulated time: ", view->open_round,
                    duration_format(sim->driver.now_ms, time));
    }
    text_append(sim->why, sizeof sim->why, "waiting for");
    for (size_t i = sim->errand_first; i < sim->errand_count; i++) {
        name_if_at_work(sim, sim->errands[i].assignment, view);
    }
    for (size_t site = 0; site < sim->flight_count; site++) {
        const struct assignment *assignment = sim->flights[site].assignment;
        name_if_at_work(sim, assignment, view);
        unfinished += assignment != NULL && !assignment->done;
    }
    view->answered = view->asked > unfinished ? view->asked - unfinished : 0;
    if (view->waiting_count == 0) {
        text_append(sim->why, sizeof sim->why,
                    coordinator_is_writing(sim->hub->core)
                        ? " the strategy, the selector or the disk"
                        : " a free worker");
    } else if (view->waiting_count > NAMED_IN_WHY) {
        text_append(sim->why, sizeof sim->why, " and more");
    }
}

enum status troubles_check_wait(struct simulation *sim, struct error *err)
{
    char time[DURATION_TEXT_SIZE];
    int64_t now_ms = clock_now_ms();
    int64_t left_ms = sim->round_began_ms + sim->job->rules.give_up_ms - now_ms;
    if (sim->hub->ended || (left_ms > 0 && now_ms < sim->remind_ms)) {
        return STATUS_OK;
    }
    struct coordinator_view view = coordinator_view(sim->hub->core);
    troubles_explain(sim, &view);
    if (left_ms <= 0) {
        return FAIL(err, STATUS_FAILED,
                    "gave up after %s of real time without a round (the job's \"give_up\"): %s",
                    duration_format(sim->job->rules.give_up_ms, time), view.why);
    }
    sim->remind_ms = now_ms + REMINDER_EVERY_MS;
    log_write(&(struct logger){hub_log, sim->hub}, LOG_INFO, NULL, "%s; giving up in %s", view.why,
              duration_format(left_ms / 1000 * 1000 + 1000, time));
    return STATUS_OK;
}

/* The log has every traceback, and the terminal the first. */
void troubles_note_failure(struct simulation *sim, const struct assignment *assignment)
{
    struct drought *drought = &sim->drought;
    bool crashed = assignment->answer == ANSWER_FAILED;
    char name[NAME_SIZE];
    client_name(assignment->task.client, name);
    if (drought->failed++ == 0) {
        text_copy(drought->first_name, NAME_SIZE, name);
        text_copy(drought->first_reason, REASON_SIZE,
                  crashed ? assignment->reason : assignment->upload->why.message);
        drought->first_trace = assignment->trace != NULL ? strdup(assignment->trace) : NULL;
    }
    if (crashed) {
        log_write(&(struct logger){hub_log, sim->hub}, LOG_WARNING, name,
                  "left out of round %u: %s", coordinator_view(sim->hub->core).open_round,
                  assignment->reason);
        log_write_lines(
            &(struct logger){sim->has_shown_trace ? hub_log_quietly : hub_log, sim->hub}, LOG_ERROR,
            name, assignment->trace);
        sim->has_shown_trace |= assignment->trace != NULL;
    }
}

void troubles_forget(struct simulation *sim)
{
    free(sim->drought.first_trace);
    sim->drought = (struct drought){0};
}

static enum status give_up(struct simulation *sim, const char *cause, const char *remedy,
                           struct error *err)
{
    const struct drought *drought = &sim->drought;
    const struct {
        uint64_t count;
        const char *what;
    } tolls[] = {{drought->failed, "failed"},
                 {drought->skipped, "skipped"},
                 {drought->offline, "went offline"},
                 {drought->late, "missed the deadline"}};
    char toll[256] = "";
    char time[DURATION_TEXT_SIZE];
    for (size_t i = 0; i < COUNT_OF(tolls); i++) {
        if (tolls[i].count > 0) {
            text_append(toll, sizeof toll, "%s%" PRIu64 " %s",
                        toll[0] != '\0' ? ", " : "; since the last good update, ", tolls[i].count,
                        tolls[i].what);
        }
    }
    log_write_lines(&(struct logger){notices_log, &sim->hub->notices}, LOG_ERROR,
                    drought->first_name, drought->first_trace);
    return FAIL(err, STATUS_FAILED,
                "round %u has only %u update%s after %s of simulated time, and %s%s; %s%s%s%s",
                coordinator_view(sim->hub->core).committed + 1, sim->delivered,
                sim->delivered == 1 ? "" : "s", duration_format(sim->driver.now_ms, time), cause,
                toll, drought->failed > 0 ? "the first to fail was " : remedy, drought->first_name,
                drought->failed > 0 ? ": " : "", drought->first_reason);
}

static enum status give_up_if_parched(struct simulation *sim, bool all_failed, struct error *err)
{
    const struct drought *drought = &sim->drought;
    uint64_t places = population_places(&sim->job->rules);
    uint64_t missed = drought->skipped + drought->offline + drought->late;
    if (!all_failed && drought->failed < LIMIT_CLIENT_FAILURES + places &&
        missed < LIMIT_CLIENT_MISSES + places) {
        return STATUS_OK;
    }
    return give_up(sim, "no client delivers",
                   "check the clients' data, the \"deadline\" and the traces", err);
}

enum status troubles_check_drought(struct simulation *sim, struct error *err)
{
    return coordinator_is_writing(sim->hub->core) || sim->job->rules.privacy.clip > 0
               ? STATUS_OK
               : give_up_if_parched(sim, false, err);
}

/* Such a round is never tried again, so nothing else would end a run of mere noise. */
enum status troubles_check_empty_round(struct simulation *sim, struct error *err)
{
    return give_up_if_parched(sim, sim->drought.failed >= sim->job->rules.sites, err);
}

enum status troubles_fail_deserted(struct simulation *sim, struct error *err)
{
    const struct trace_spec *trace = &sim->job->simulation.devices.availability;
    if (trace->path == NULL) {
        return give_up(sim, "no client is left to ask",
                       "check the clients' data, the \"deadline\" and the \"quorum\"", err);
    }
    return give_up(sim, "no client that is yet to be asked will ever be online",
                   sim->job->rules.async.buffer > 0
                       ? "use a longer trace, or a smaller \"async.buffer\""
                       : "use a longer trace or \"deadline\", or a lower \"quorum\"",
                   err);
}
