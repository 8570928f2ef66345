/* JSON costs more than all else here, so most seeds send the structs themselves. */
#include <stdlib.h>
#include <string.h>

#include "federation.h"

struct letter {
    struct process *sender;
    uint32_t life;
    uint64_t instance;
    uint64_t sequence;
    enum status status;
    union {
        struct report report;
        struct order order;
    };
    struct metric metrics[2];
    size_t starts[2]; /* Of the strings in `text`, from 1; 0 for NULL. */
    size_t used;
    char text[4096];
};

static size_t enclose(struct letter *letter, const char *text)
{
    if (text == NULL) {
        return 0;
    }
    size_t start = letter->used;
    text_copy(letter->text + start, sizeof letter->text - start, text);
    letter->used += strlen(letter->text + start) + 1;
    return start + 1;
}

static const char *enclosed(const struct letter *letter, size_t which)
{
    return letter->starts[which] > 0 ? letter->text + letter->starts[which] - 1 : NULL;
}

static void send(const struct host *from, struct actor *to, handler *handle,
                 const struct letter *letter)
{
    network_send(from, to, 0, handle, letter, offsetof(struct letter, text) + letter->used);
}

static void on_report(struct actor *actor, void *parcel)
{
    struct hub *hub = (struct hub *)actor;
    struct letter *letter = parcel;
    if (!hub->federation->plan.wired) {
        letter->report.reason = enclosed(letter, 0);
        letter->report.result.metrics.items = &letter->metrics[0];
        letter->report.evaluation.metrics.items = &letter->metrics[1];
        hub_on_report(hub, letter->sender, letter->life, letter->instance, &letter->report);
        return;
    }
    struct decoded_report decoded;
    struct error err;
    CHECK(actor, report_decode(letter->text, letter->used - 1, &decoded, &err) == STATUS_OK,
          "cannot read %s: %s", letter->text, err.message);
    hub_on_report(hub, letter->sender, letter->life, letter->instance, &decoded.report);
    decoded_report_clear(&decoded);
}

/* But for `reason`, the strings of a report are literals of program.c. */
void post_report(struct process *process, const struct report *report)
{
    struct federation *federation = process->federation;
    if (!federation->hub.actor.alive) {
        post_failure(process, process->actor.life, report->sequence, STATUS_UNREACHABLE);
        return;
    }
    struct letter letter;
    memset(&letter, 0, offsetof(struct letter, text));
    letter.sender = process;
    letter.life = process->actor.life;
    letter.instance = process->instance;
    if (federation->plan.wired) {
        char *json;
        struct error err;
        CHECK(&process->actor, report_encode(report, &json, &err) == STATUS_OK, "%s", err.message);
        enclose(&letter, json);
        free(json);
    } else {
        letter.report = *report;
        letter.starts[0] = enclose(&letter, report->reason);
        memcpy(letter.metrics, process->metrics, sizeof letter.metrics);
    }
    send(process->actor.host, &federation->hub.actor, on_report, &letter);
}

static void on_order(struct actor *actor, void *parcel)
{
    struct process *process = (struct process *)actor;
    struct letter *letter = parcel;
    struct decoded_order decoded = {.order = letter->order};
    struct error err;
    if (process->federation->plan.wired) {
        CHECK(actor, order_decode(letter->text, letter->used - 1, &decoded, &err) == STATUS_OK,
              "cannot read %s: %s", letter->text, err.message);
    } else {
        decoded.order.why = enclosed(letter, 0);
        decoded.order.rejection = enclosed(letter, 1);
    }
    site_step(process, (struct site_event){.kind = SITE_EVENT_ORDER, .order = &decoded.order});
    decoded_order_clear(&decoded);
    program_run(process);
}

void post_order(struct process *to, uint32_t life, const struct order *order)
{
    if (to->actor.life != life) {
        return;
    }
    struct letter letter;
    memset(&letter, 0, offsetof(struct letter, text));
    if (to->federation->plan.wired) {
        char *json;
        struct error err;
        CHECK(&to->actor, order_encode(order, &json, &err) == STATUS_OK, "%s", err.message);
        enclose(&letter, json);
        free(json);
    } else {
        letter.order = *order;
        letter.starts[0] = enclose(&letter, order->why);
        letter.starts[1] = enclose(&letter, order->rejection);
    }
    send(&to->federation->host, &to->actor, on_order, &letter);
}

static void on_failure(struct actor *actor, void *parcel)
{
    const struct letter *letter = parcel;
    site_on_no_answer((struct process *)actor, letter->sequence, letter->status);
    program_run((struct process *)actor);
}

void post_failure(struct process *to, uint32_t life, uint64_t sequence, enum status status)
{
    if (to->actor.life != life) {
        return;
    }
    struct letter letter;
    memset(&letter, 0, offsetof(struct letter, text));
    letter.sequence = sequence;
    letter.status = status;
    send(&to->federation->host, &to->actor, on_failure, &letter);
}
