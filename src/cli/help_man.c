/* roundel(1), in the man macros of roff. */
#include <stdio.h>

#include "cli/commands.h"
#include "cli/help.h"

struct entry {
    const char *term;
    const char *text;
};

static const char description[] =
    "A job is a YAML file that says what to train and how; only `name` and `rounds` are required. "
    "A site is a process that holds data and trains: your script, or the built-in trainer. In each "
    "round the model goes out, the sites' updates come in, and the next model is committed to the "
    "run folder, by default runs/NAME, as model.safetensors. One script runs unchanged under a "
    "coordinator, in a swarm that has none, or in a simulation. After a crash of any process, the "
    "same command carries on.";

static const struct entry examples[] = {
    {"A job, job.yaml:", "name: first\n"
                         "rounds: 5\n"
                         "sites: 2\n"
                         "address: https://fl.example.org:7443"},
    {"The loop of a script, train.py:", "with roundel.join(model, optimizer=optimizer) as site:\n"
                                        "    for rnd in site.rounds():\n"
                                        "        train(model, optimizer)\n"
                                        "        rnd.submit(examples=len(dataset))"},
    {"On one machine:", "roundel run job.yaml --dir runs/trial -- python train.py"},
    {"Across machines, at the coordinator:", "roundel invite job.yaml clinic-a > clinic-a.invite\n"
                                             "roundel invite job.yaml clinic-b > clinic-b.invite\n"
                                             "roundel serve job.yaml"},
    {"And at each site:", "ROUNDEL_INVITE=clinic-a.invite python train.py"},
    {NULL, NULL},
};

static const struct entry exit_statuses[] = {
    {"0", "Finished."},
    {"1", "Failed. For `wait`, also a run that was stopped or interrupted."},
    {"2", "A wrong call or bad input, a port in use, a folder that another process owns, or a "
          "refused invite."},
    {"3", "`wait` timed out."},
    {NULL, NULL},
};

static const struct entry variables[] = {
    {"ROUNDEL_INVITE", "The path of the invite with which a script joins. `run` and `simulate` set "
                       "it."},
    {"ROUNDEL_WORKER", "Set by `simulate`: the worker's number, from 0."},
    {"ROUNDEL_PYTHON", "The Python that runs a job's own strategy or selector."},
    {"ROUNDEL_MQTT_USERNAME, ROUNDEL_MQTT_PASSWORD", "The login at an MQTT broker."},
    {"ROUNDEL_MQTT_CA", "A PEM file with the CA of an mqtts:// broker."},
    {"MLFLOW_TRACKING_URI, MLFLOW_EXPERIMENT_NAME", "Where `export --to mlflow:` sends a run."},
    {"MLFLOW_TRACKING_USERNAME, MLFLOW_TRACKING_PASSWORD, MLFLOW_TRACKING_TOKEN",
     "The login there."},
    {"MLFLOW_TRACKING_SERVER_CERT_PATH, MLFLOW_TRACKING_CLIENT_CERT_PATH",
     "Its CA's file, and your certificate with its key."},
    {"MLFLOW_TRACKING_INSECURE_TLS", "If `true`, its certificate is not checked."},
    {"https_proxy, no_proxy", "A site's forward proxy, and the hosts that it dials directly."},
    {"SSL_CERT_FILE, SSL_CERT_DIR", "The system's CAs, for `invite --ca system` and brokers."},
    {"OMP_NUM_THREADS", "If set, `run` and `simulate` leave each script's threads to it."},
    {NULL, NULL},
};

/* Prints text as lines of roff that hold no request. What stands in backquotes becomes bold. */
static void print_text(const char *text)
{
    bool bold = false;
    printf("\\&");
    for (; *text != '\0'; text++) {
        if (*text == '`') {
            bold = !bold;
            printf("\\f%c", bold ? 'B' : 'R');
        } else if (*text == '\n') {
            printf("\n\\&");
        } else if (*text == '\\') {
            printf("\\e");
        } else if (*text == '-') {
            printf("\\-");
        } else if (*text == '\'') {
            printf("\\(aq");
        } else {
            putchar(*text);
        }
    }
    putchar('\n');
}

static void print_entry(const char *term, const char *text)
{
    printf(".TP\n.B ");
    print_text(term);
    print_text(text);
}

static void print_entries(const char *title, const struct entry *entries)
{
    printf(".SH %s\n", title);
    for (; entries->term != NULL; entries++) {
        print_entry(entries->term, entries->text);
    }
}

static void print_example(const char *caption, const char *lines)
{
    printf(".PP\n");
    print_text(caption);
    printf(".RS 4\n.EX\n");
    print_text(lines);
    printf(".EE\n.RE\n");
}

static void print_command(const struct command *command)
{
    char usage[HELP_USAGE_SIZE];
    char label[HELP_LABEL_SIZE];
    printf(".TP 4\n\\fBroundel %s\\fR", command->name);
    print_text(help_usage(command, usage));
    print_text(command->description);
    printf(".RS 4\n");
    for (size_t i = 0; i < command_option_count(command); i++) {
        print_entry(help_label(&command->options[i], label), command->options[i].help);
    }
    print_example("Example:", command->example);
    printf(".RE\n");
}

void help_print_man_page(void)
{
    printf(".nr HY 0\n.ds AD l\n"
           ".TH ROUNDEL 1 \"\" \"roundel " ROUNDEL_VERSION "\" \"User Commands\"\n.ad l\n"
           ".SH NAME\nroundel \\- train one model across machines that keep their data\n"
           ".SH SYNOPSIS\n");
    print_text("`roundel` COMMAND [ARGUMENT...]");
    printf(".br\n");
    print_text("`roundel` [COMMAND] `--help`");
    printf(".br\n");
    print_text("`roundel --version`");
    printf(".SH DESCRIPTION\n");
    print_text(description);
    printf(".SH COMMANDS\n");
    for (const struct command_group *group = command_groups; group->title != NULL; group++) {
        printf(".SS %s\n", group->title);
        for (size_t i = 0; group->members[i] != NULL; i++) {
            print_command(group->members[i]);
        }
    }
    print_entries("EXIT STATUS", exit_statuses);
    print_entries("ENVIRONMENT", variables);
    printf(".SH EXAMPLES\n");
    for (const struct entry *example = examples; example->term != NULL; example++) {
        print_example(example->term, example->text);
    }
    printf(".SH SEE ALSO\n");
    print_text("The manual, in docs/ of Roundel's source: tutorial.md to begin, job.md for every "
               "key of a job, and troubleshooting.md for messages.");
}
