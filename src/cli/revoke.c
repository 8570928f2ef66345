#include <stdio.h>

#include "cli/commands.h"
#include "cli/progress.h"
#include "node/revocation.h"
#include "store/folder.h"
#include "store/history.h"

static enum status revoke_peer(const char *dir, enum folder_kind kind, const char *name,
                               struct error *err)
{
    char taker[NAME_SIZE];
    bool live;
    TRY(revocation_record(dir, name, &(struct logger){progress_log, NULL}, err));
    if (kind == FOLDER_INVITER) {
        if (revocation_deliver(dir, name, taker, err) != STATUS_OK) {
            return FAIL(
                err, STATUS_FAILED,
                "%s is not shut out, because no founder could be told (%.600s); try again "
                "while one runs, or run `roundel revoke PEER-DIR %s` on any other peer's folder",
                name, err->message, name);
        }
        printf("revoked the invite of %s, and told %s; `roundel invite` makes a new one\n", name,
               taker);
        return STATUS_OK;
    }
    TRY(folder_is_live(dir, &live, err));
    printf("revoked the invite of %s; %s\n", name,
           live ? "`roundel invite` makes a new one"
                : "this folder is not live, so the other peers only hear of that once it is; if "
                  "they are running, revoke it in the folder of one of them too");
    return STATUS_OK;
}

static enum status run_revoke(const struct args *args, struct error *err)
{
    const char *dir = args_operand(args, 0);
    const char *name = args_operand(args, 1);
    enum folder_kind kind;
    TRY(folder_check(dir, err));
    TRY(history_folder_kind(dir, &kind, err));
    if (kind != FOLDER_COORDINATOR) {
        return revoke_peer(dir, kind, name, err);
    }
    TRY(folder_revoke(dir, name, err));
    printf("revoked the invite of %s; `roundel invite` makes a new one\n", name);
    return STATUS_OK;
}

const struct command command_revoke = {
    .name = "revoke",
    .summary = "Cancel a site's invite",
    .operands = {"DIR", "NAME"},
    .description =
        "Cancels the invite of the site NAME to the run in DIR. A live run shuts the "
        "site out within 5 seconds. Rounds that it has already taken part in stay as "
        "they are. In a swarm, DIR is any peer's folder, or the one that made the invites.",
    .example = "roundel revoke runs/fashion-mnist clinic-b",
    .run = run_revoke,
};
