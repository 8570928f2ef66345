#include "track/label.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/json_text.h"
#include "store/folder.h"
#include "store/history.h"
#include "store/names.h"
#include "track/entry.h"
#include "track/scrub.h"

static enum status check_name(const char *what, const char *name, struct error *err)
{
    return name != NULL && entry_name_is_valid(name)
               ? STATUS_OK
               : FAIL(err, STATUS_INVALID, "%s \"%.60s\" is unusable; give 1 to %d bytes of UTF-8",
                      what, name != NULL ? name : "", LIMIT_METRIC_NAME_BYTES);
}

static enum status check_config(const json_t *config, struct error *err)
{
    char limit[BYTES_TEXT_SIZE];
    if (json_is_object(config) && json_dumpb(config, NULL, 0, JSON_COMPACT) <= LIMIT_CONFIG_BYTES) {
        return STATUS_OK;
    }
    return FAIL(err, STATUS_INVALID,
                "a run's config must be a JSON object of at most %s; save more as an artifact",
                text_from_bytes(LIMIT_CONFIG_BYTES, limit));
}

static enum status check_label(const struct run_label *label, struct error *err)
{
    TRY(check_name("the run's name", label->name, err));
    if (label->project != NULL) {
        TRY(check_name("the project's name", label->project, err));
    }
    if (json_array_size(label->tags) > LIMIT_TAGS) {
        return FAIL(err, STATUS_INVALID, "a run has at most %d tags; give fewer", LIMIT_TAGS);
    }
    for (size_t i = 0; i < json_array_size(label->tags); i++) {
        TRY(check_name("the tag", json_string_value(json_array_get(label->tags, i)), err));
    }
    return label->config != NULL ? check_config(label->config, err) : STATUS_OK;
}

enum status label_create(const struct run_label *label, json_t **out, struct error *err)
{
    TRY(check_label(label, err));
    json_t *given = json_pack("{ss ss* sO* sO* sf ss}", "name", label->name, "project",
                              label->project, "tags", label->tags, "config", label->config,
                              "started", label->started_s > 0 ? label->started_s : clock_wall_s(),
                              "state", run_state_name(RUN_RUNNING));
    *out = scrub_json(given);
    json_decref(given);
    return *out != NULL ? STATUS_OK : FAIL_MEMORY(err);
}

void label_choose_dir(const char *name, char out[PATH_MAX])
{
    char stem[NAME_SIZE] = "";
    for (size_t length = 0; *name != '\0' && length < LIMIT_NAME_BYTES; name++) {
        stem[length] = *name;
        if (!name_is_valid(stem)) {
            stem[length] = length > 0 && stem[length - 1] != '_' ? '_' : '\0';
        }
        length += stem[length] != '\0';
    }
    char when[32] = "";
    struct tm local;
    if (localtime_r(&(time_t){(time_t)clock_wall_s()}, &local) != NULL) {
        (void)strftime(when, sizeof when, "%Y%m%d-%H%M%S", &local);
    }
    struct error ignored;
    (void)dir_create("runs", &ignored);
    for (unsigned number = 1;; number++) {
        (void)snprintf(out, PATH_MAX, "runs/%s-%s", stem[0] != '\0' ? stem : "run", when);
        if (number > 1) {
            text_append(out, PATH_MAX, "-%u", number);
        }
        if (mkdir(out, 0700) == 0) {
            return;
        }
        if (errno != EEXIST) {
            /* The folder may yet be made, once the disk works again. */
            text_append(out, PATH_MAX, "-p%d", (int)getpid());
            return;
        }
    }
}

enum status label_read(const char *dir, json_t **out, struct error *err)
{
    char path[PATH_MAX];
    char *text;
    size_t size;
    json_error_t problem;
    TRY(path_join(path, dir, RUN_LABEL, err));
    enum status status = file_read(path, 4 * LIMIT_CONFIG_BYTES, &text, &size, err);
    if (status == STATUS_OK) {
        *out = json_parse(text, size, JSON_ALLOW_NUL, &problem);
        free(text);
        if (*out == NULL && json_ran_out_of_memory(&problem)) {
            return FAIL_MEMORY(err);
        }
        if (*out != NULL &&
            json_unpack_ex(*out, NULL, JSON_VALIDATE_ONLY, "{ss s?s s?[] s?{} sF ss s?F s?s}",
                           "name", "project", "tags", "config", "started", "state", "ended",
                           "reason") == 0) {
            return STATUS_OK;
        }
        json_decref(*out);
    } else if (status != STATUS_NOT_FOUND && status != STATUS_INVALID) {
        return status;
    }
    return FAIL(err, STATUS_DAMAGED,
                "%s is damaged; restore it from a copy, or continue the run to write a new one",
                path);
}

static enum status write_label(const char *dir, const json_t *label, struct error *err)
{
    char path[PATH_MAX];
    TRY(path_join(path, dir, RUN_LABEL, err));
    char *text = json_print(label, JSON_COMPACT);
    if (text == NULL) {
        return FAIL_MEMORY(err);
    }
    enum status status = file_replace(path, text, strlen(text), 0600, FILE_DURABLE, err);
    free(text);
    return status;
}

static enum status continue_run(const char *dir, json_t *label, struct error *err)
{
    json_t *old;
    enum status status = label_read(dir, &old, err);
    if (status == STATUS_OK) {
        json_t *config = json_object_get(old, "config");
        json_object_del(old, "ended");
        json_object_del(old, "reason");
        if (json_object_update(config, json_object_get(label, "config")) == 0 &&
            check_config(config, err) == STATUS_OK) {
            json_object_set(label, "config", config);
        }
        json_object_set(label, "started", json_object_get(old, "started"));
        status = json_object_update_missing(label, old) == 0 ? STATUS_OK : FAIL_MEMORY(err);
        json_decref(old);
    }
    return status == STATUS_OK || status == STATUS_DAMAGED ? write_label(dir, label, err) : status;
}

enum status label_settle(const char *dir, json_t *label, int *out_lock_fd, struct error *err)
{
    bool created;
    uint32_t ticket;
    char *text = json_print(label, JSON_COMPACT);
    enum status status =
        text != NULL ? folder_create_tracked(dir, text, &created, err) : FAIL_MEMORY(err);
    free(text);
    TRY(status);
    int fd;
    status = lock_take(dir, &fd, &ticket, err);
    if (status == STATUS_BUSY) {
        return FAIL(err, status, "%s is a live run; let it end first, or name another folder", dir);
    }
    TRY(status);
    status = created ? STATUS_OK : continue_run(dir, label, err);
    if (status != STATUS_OK) {
        lock_release(fd);
        return status;
    }
    *out_lock_fd = fd;
    return STATUS_OK;
}

enum status label_end(const char *dir, json_t *label, const struct tracker_ending *ending,
                      struct error *err)
{
    const char *reason = ending->reason != NULL ? ending->reason : "";
    if (json_object_set_new(label, "state", json_string(run_state_name(ending->state))) != 0 ||
        json_object_set_new(label, "reason", json_string(reason)) != 0 ||
        json_object_set_new(label, "ended",
                            json_real(ending->time_s > 0 ? ending->time_s : clock_wall_s())) != 0) {
        return FAIL_MEMORY(err);
    }
    return write_label(dir, label, err);
}
