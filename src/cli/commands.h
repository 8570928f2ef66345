#ifndef ROUNDEL_CLI_COMMANDS_H
#define ROUNDEL_CLI_COMMANDS_H

#include "cli/args.h"

extern const struct command command_run;
extern const struct command command_serve;
extern const struct command command_simulate;
extern const struct command command_invite;
extern const struct command command_revoke;
extern const struct command command_site;
extern const struct command command_relay;
extern const struct command command_predict;
extern const struct command command_check;
extern const struct command command_import;
extern const struct command command_partition;
extern const struct command command_ls;
extern const struct command command_status;
extern const struct command command_wait;
extern const struct command command_stop;
extern const struct command command_rm;
extern const struct command command_repair;
extern const struct command command_logs;
extern const struct command command_metrics;
extern const struct command command_ui;
extern const struct command command_export;
extern const struct command command_generate;

struct command_group {
    const char *title;
    const struct command *const *members; /* Up to a NULL. */
};

/* In the order in which a newcomer needs them, up to one without a title. */
extern const struct command_group command_groups[];

/* Counts through all groups. NULL after the last. */
const struct command *command_at(size_t index);

#endif
