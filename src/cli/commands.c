#include "cli/commands.h"

#define MEMBERS(...) ((const struct command *const[]){__VA_ARGS__, NULL})

const struct command_group command_groups[] = {
    {"On one machine",
     MEMBERS(&command_run, &command_simulate, &command_check, &command_partition, &command_import)},
    {"Across machines",
     MEMBERS(&command_invite, &command_serve, &command_site, &command_relay, &command_revoke)},
    {"Watching runs", MEMBERS(&command_ui, &command_ls, &command_status, &command_logs,
                              &command_metrics, &command_wait)},
    {"Using and keeping them",
     MEMBERS(&command_predict, &command_export, &command_stop, &command_repair, &command_rm)},
    {"Setting up", MEMBERS(&command_generate)},
    {NULL, NULL},
};

const struct command *command_at(size_t index)
{
    for (const struct command_group *group = command_groups; group->title != NULL; group++) {
        for (size_t i = 0; group->members[i] != NULL; i++) {
            if (index-- == 0) {
                return group->members[i];
            }
        }
    }
    return NULL;
}
