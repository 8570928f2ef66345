#include "node/revocation.h"

#include <stdlib.h>
#include <string.h>

#include "base/json_text.h"
#include "net/link.h"
#include "node/run_setup.h"
#include "store/bars.h"
#include "store/folder.h"

/* More than one, since a peer may die before it has told the others. */
enum { TAKERS_WANTED = 3, ANSWER_MS = 3000 };

static enum status warn_if_unknown(const char *dir, const char *name, const struct logger *logger,
                                   struct error *err)
{
    json_t *bars;
    TRY(bars_read(dir, &bars, err));
    char known[512] = "";
    const char *other;
    json_t *serial;
    json_object_foreach (bars, other, serial) {
        if (strcmp(other, OBSERVER_NAME) != 0) {
            text_append(known, sizeof known, "%s%s", known[0] != '\0' ? ", " : "; it knows ",
                        other);
        }
    }
    if (json_object_get(bars, name) == NULL) {
        log_write(logger, LOG_WARNING, NULL, "this peer has never heard of \"%s\"%s", name, known);
    }
    json_decref(bars);
    return STATUS_OK;
}

enum status revocation_record(const char *dir, const char *name, const struct logger *logger,
                              struct error *err)
{
    uint64_t bar;
    if (folder_has_key(dir)) {
        TRY(folder_revoke(dir, name, err));
    } else if (!name_is_valid(name) || strcmp(name, OBSERVER_NAME) == 0) {
        return FAIL(err, STATUS_INVALID,
                    "\"%.80s\" is not a peer's name; see `roundel status %s --json`", name, dir);
    } else {
        TRY(warn_if_unknown(dir, name, logger, err));
    }
    TRY(run_next_serial(dir, name, true, &bar, err));
    return bars_raise(dir, name, bar, err);
}

struct delivery {
    const char *dir;
    struct job *job;
    struct key *key;
    struct invite *invite;
    char *message;
};

static enum status prepare(struct delivery *delivery, const char *name, struct error *err)
{
    uint64_t bar;
    TRY(run_read_job(delivery->dir, &delivery->job, err));
    TRY(run_read_key(delivery->dir, &delivery->key, err));
    const struct job *job = delivery->job;
    if (job->founder_count == 0) {
        return FAIL(err, STATUS_UNREACHABLE, "the job names no founders");
    }
    struct invitation invitation = {.founders = job->founders, .founder_count = job->founder_count};
    TRY(run_invite_observer(job, delivery->key, delivery->dir, invitation, &delivery->invite, err));
    TRY(bars_find(delivery->dir, name, &bar, err));
    json_t *message = json_pack("{s{sI}}", "bars", name, (json_int_t)bar);
    delivery->message = json_print(message, JSON_COMPACT);
    json_decref(message);
    return delivery->message != NULL ? STATUS_OK : FAIL_MEMORY(err);
}

static enum status tell(const struct delivery *delivery, const struct founder *founder,
                        struct error *err)
{
    char address[ADDRESS_SIZE];
    struct link *link;
    char *answer = NULL;
    size_t size;
    uint64_t bar;
    TRY(bars_find(delivery->dir, founder->name, &bar, err));
    if (serial_is_revocation(bar)) {
        return STATUS_REFUSED; /* Its word counts for nothing. */
    }
    struct link_target target = {.address = run_founder_address(founder, address),
                                 .name = founder->name};
    TRY(link_create_to(delivery->invite, &target, &link, err));
    enum status status = link_message(link, delivery->message, strlen(delivery->message), ANSWER_MS,
                                      &answer, &size, err);
    free(answer);
    link_destroy(link);
    return status;
}

static enum status tell_founders(const struct delivery *delivery, char out_taker[NAME_SIZE],
                                 struct error *err)
{
    const struct job *job = delivery->job;
    size_t takers = 0;
    error_format(err, "every founder is revoked");
    for (size_t i = 0; i < job->founder_count && takers < TAKERS_WANTED; i++) {
        if (tell(delivery, &job->founders[i], err) == STATUS_OK && takers++ == 0) {
            text_copy(out_taker, NAME_SIZE, job->founders[i].name);
        }
    }
    return takers > 0 ? STATUS_OK : STATUS_UNREACHABLE;
}

enum status revocation_deliver(const char *dir, const char *name, char out_taker[NAME_SIZE],
                               struct error *err)
{
    struct delivery delivery = {.dir = dir};
    enum status status = prepare(&delivery, name, err);
    if (status == STATUS_OK) {
        status = tell_founders(&delivery, out_taker, err);
    }
    free(delivery.message);
    invite_destroy(delivery.invite);
    key_destroy(delivery.key);
    job_destroy(delivery.job);
    return status;
}
