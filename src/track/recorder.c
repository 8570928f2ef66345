#include "track/recorder.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/json_text.h"
#include "base/thread.h"
#include "store/listing.h"
#include "store/names.h"
#include "track/console.h"
#include "track/deputy.h"
#include "track/git.h"
#include "track/scrub.h"
#include "track/tracker_state.h"
#include "track/usage.h"

enum { FIRST_SAMPLE_MS = 1000, SAMPLE_EVERY_MS = 5000 };

struct recorder {
    struct tracker *tracker; /* Retained. */
    unsigned parts;
    json_t *python;
    char directory[PATH_MAX];
    struct git_setting git;
    struct console *console;
    struct deputy deputy;
};

enum status recorded_parse(const json_t *names, unsigned *out, struct error *err)
{
    static const char *const parts[] = {"command", "git", "packages", "console", "usage"};
    *out = 0;
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        size_t part = 0;
        while (part < COUNT_OF(parts) && (name == NULL || strcmp(name, parts[part]) != 0)) {
            part++;
        }
        if (part == COUNT_OF(parts)) {
            return FAIL(err, STATUS_INVALID,
                        "\"%.40s\" is nothing to record; choose from command, git, packages, "
                        "console and usage",
                        name != NULL ? name : "");
        }
        *out |= 1U << part;
    }
    return STATUS_OK;
}

static void add_command(const struct recorder *recorder, json_t *record)
{
    struct error ignored;
    char *words;
    size_t size;
    if (file_read("/proc/self/cmdline", LIMIT_RECORD_BYTES, &words, &size, &ignored) == STATUS_OK) {
        json_object_set_new(record, "command", scrub_command(words, size));
        free(words);
    }
    char host[HOST_NAME_MAX + 1] = "";
    (void)gethostname(host, sizeof host - 1);
    json_object_set_new(record, "host", scrub_string(host, strlen(host)));
    json_object_set_new(record, "directory",
                        scrub_string(recorder->directory, strlen(recorder->directory)));
}

/* An installed package leaves NAME-VERSION.dist-info, or NAME-VERSION-pyX.Y.egg-info. Of two with
 * one name, Python imports the earlier in its path. */
static enum status add_package(void *packages, const char *entry, struct error *err)
{
    (void)err;
    char name[NAME_MAX + 1];
    text_clean(name, sizeof name, entry);
    char *suffix = strrchr(name, '.');
    if (suffix == NULL || (strcmp(suffix, ".dist-info") != 0 && strcmp(suffix, ".egg-info") != 0)) {
        return STATUS_OK;
    }
    *suffix = '\0';
    char *version = strchr(name, '-');
    if (version != NULL) {
        *version++ = '\0';
        if (json_object_get(packages, name) == NULL) {
            json_object_set_new(packages, name, json_stringn(version, strcspn(version, "-")));
        }
    }
    return STATUS_OK;
}

static void add_packages(const struct recorder *recorder, json_t *record)
{
    json_t *packages = json_object();
    const json_t *path = json_object_get(recorder->python, "path");
    for (size_t i = 0; i < json_array_size(path); i++) {
        struct error ignored;
        const char *dir = json_string_value(json_array_get(path, i));
        if (dir != NULL) {
            (void)listing_each(dir, add_package, packages, &ignored);
        }
    }
    if (json_object_get(packages, "roundel") == NULL) {
        json_object_set_new(packages, "roundel", json_string(ROUNDEL_VERSION));
    }
    json_object_set(record, "python", json_object_get(recorder->python, "version"));
    json_object_set_new(record, "packages", packages);
}

/* What an earlier start of the run recorded would mislead, so NULL removes it. */
static enum status write_entry(const char *dir, const char *name, const char *text, size_t size,
                               struct error *err)
{
    char path[PATH_MAX];
    TRY(path_join(path, dir, name, err));
    if (text == NULL) {
        unlink(path);
        return STATUS_OK;
    }
    return file_replace(path, text, size, 0600, FILE_ATOMIC, err);
}

struct findings {
    json_t *record;
    char *diff;
    size_t diff_bytes;
    bool written;
};

static void write_findings(struct tracker *tracker, struct findings *findings)
{
    struct error err;
    if (findings->written || !tracker->settled || tracker->abandoned) {
        return;
    }
    char *text = json_object_size(findings->record) > 0
                     ? json_print(findings->record, JSON_INDENT(1))
                     : NULL;
    findings->written = write_entry(tracker->dir, RUN_DIFF, findings->diff, findings->diff_bytes,
                                    &err) == STATUS_OK &&
                        write_entry(tracker->dir, RUN_RECORD, text, text != NULL ? strlen(text) : 0,
                                    &err) == STATUS_OK;
    free(text);
    if (!findings->written) {
        tracker_trouble(tracker, "cannot be saved for now", err.message);
    }
}

static void gather(const struct recorder *recorder, struct findings *findings)
{
    if ((recorder->parts & RECORD_COMMAND) != 0) {
        add_command(recorder, findings->record);
    }
    if ((recorder->parts & RECORD_PACKAGES) != 0) {
        add_packages(recorder, findings->record);
    }
    write_findings(recorder->tracker, findings); /* Already, since git may take long. */
    json_t *git = (recorder->parts & RECORD_GIT) != 0
                      ? git_describe(&recorder->git, &findings->diff, &findings->diff_bytes)
                      : NULL;
    if (json_object_set_new(findings->record, "git", git) == 0) {
        findings->written = false;
        write_findings(recorder->tracker, findings);
    }
}

static void recorder_destroy(struct recorder *recorder)
{
    tracker_release(recorder->tracker);
    json_decref(recorder->python);
    git_setting_clear(&recorder->git);
    deputy_clear(&recorder->deputy);
    free(recorder);
}

static void *recorder_main(void *argument)
{
    struct recorder *recorder = argument;
    struct usage *usage = (recorder->parts & RECORD_USAGE) != 0 ? usage_create() : NULL;
    struct findings findings = {.record = json_object()};
    gather(recorder, &findings);
    for (int64_t pause_ms = FIRST_SAMPLE_MS; !deputy_await_stopping(&recorder->deputy, pause_ms);
         pause_ms = SAMPLE_EVERY_MS) {
        write_findings(recorder->tracker, &findings);
        if (usage != NULL) {
            usage_sample(usage, recorder->tracker);
        }
    }
    write_findings(recorder->tracker, &findings);
    json_decref(findings.record);
    free(findings.diff);
    usage_destroy(usage);
    if (deputy_finish(&recorder->deputy)) {
        recorder_destroy(recorder);
    }
    return NULL;
}

struct recorder *recorder_start(struct tracker *tracker, unsigned parts, const json_t *python)
{
    struct error err;
    struct recorder *recorder = malloc(sizeof *recorder);
    if (recorder == NULL) {
        return NULL;
    }
    tracker_retain(tracker);
    *recorder = (struct recorder){.tracker = tracker,
                                  .parts = parts,
                                  .python = json_deep_copy(python),
                                  .deputy = DEPUTY_INITIALIZER};
    if (getcwd(recorder->directory, sizeof recorder->directory) == NULL) {
        text_copy(recorder->directory, sizeof recorder->directory, ".");
    }
    git_setting_init(&recorder->git, json_text_or(python, "script", recorder->directory));
    if (thread_start(&recorder->deputy.thread, recorder_main, recorder, &err) != STATUS_OK) {
        tracker_warn(tracker, "nothing is recorded of this script: %s", err.message);
        recorder_destroy(recorder);
        return NULL;
    }
    if ((parts & RECORD_CONSOLE) != 0 &&
        console_start(tracker, &recorder->console, &err) != STATUS_OK) {
        tracker_warn(tracker, "console output is not recorded: %s", err.message);
    }
    return recorder;
}

void recorder_stop(struct recorder *recorder)
{
    if (recorder == NULL) {
        return;
    }
    deputy_ask_to_stop(&recorder->deputy);
    console_stop(recorder->console);
    if (!deputy_await_done(&recorder->deputy, LIMIT_TRACK_FLUSH_MS)) {
        tracker_trouble(recorder->tracker, "may lack its record", "git or a disk does not answer");
    }
    if (deputy_let_go(&recorder->deputy)) {
        recorder_destroy(recorder);
    }
}
