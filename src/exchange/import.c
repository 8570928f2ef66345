/* The run is made in a hidden folder beside its place, and moved there when it is whole. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "exchange/clearml.h"
#include "exchange/events.h"
#include "exchange/exchange.h"
#include "exchange/incoming.h"
#include "store/folder.h"
#include "store/listing.h"
#include "track/label.h"

static enum status detect_clearml(const char *path, bool *out, struct error *err)
{
    struct stat info;
    char task[PATH_MAX];
    char start[4] = "";
    if (stat(path, &info) != 0) {
        return FAIL_ERRNO(err, "cannot read %s", path);
    }
    if (S_ISDIR(info.st_mode)) {
        TRY(path_join(task, path, CLEARML_TASK_FILE, err));
        *out = access(task, F_OK) == 0;
        return STATUS_OK;
    }
    if (!S_ISREG(info.st_mode)) {
        return FAIL(err, STATUS_INVALID, "%s is neither a file nor a folder; save it first", path);
    }
    FILE *file = fopen(path, "re");
    if (file == NULL) {
        return FAIL_ERRNO(err, "cannot read %s", path);
    }
    *out = fread(start, sizeof start, 1, file) == 1 && memcmp(start, "PK\3\4", sizeof start) == 0;
    (void)fclose(file);
    return STATUS_OK;
}

static enum status find_events(void *found, const char *name, struct error *err)
{
    (void)err;
    *(bool *)found |= strstr(name, EVENTS_SIGN) != NULL;
    return STATUS_OK;
}

bool exchange_recognises(const char *path)
{
    struct error ignored;
    bool found = false;
    (void)detect_clearml(path, &found, &ignored);
    (void)listing_each(path, find_events, &found, &ignored);
    return found || (strstr(path, EVENTS_SIGN) != NULL && access(path, F_OK) == 0);
}

/* `place` is `dir` without a slash at its end. */
static enum status prepare_draft(const char *dir, char place[PATH_MAX], char draft[PATH_MAX],
                                 struct error *err)
{
    bool tracked;
    path_trim(place, dir);
    const char *name = strrchr(place, '/') != NULL ? strrchr(place, '/') + 1 : place;
    if (name[strspn(name, ".")] == '\0' ||
        folder_check_any(place, &tracked, err) != STATUS_NOT_FOUND) {
        return FAIL(err, STATUS_INVALID,
                    "an import makes a new run, and \"%s\" is in use; name a new folder", dir);
    }
    char hidden[NAME_MAX + 1] = "";
    text_append(hidden, sizeof hidden, ".%.200s.importing", name);
    path_parent(draft, place);
    TRY(path_join(draft, draft, hidden, err));
    if (!folder_is_marked(draft)) {
        return STATUS_OK;
    }
    enum status status = folder_remove(draft, err); /* What an interrupted import has left. */
    return status == STATUS_BUSY
               ? FAIL(err, status, "another import is making %s; let it end first", dir)
               : status;
}

/* Only now is it known what the run is called, and when it was. */
static enum status write_label(const struct incoming *run, struct error *err)
{
    json_t *label;
    TRY(label_create(&(struct run_label){entry_name_is_valid(run->name) ? run->name : "imported",
                                         entry_name_is_valid(run->project) ? run->project : NULL,
                                         run->tags, run->config, run->first_s},
                     &label, err));
    struct tracker_ending ending = {RUN_FINISHED, NULL, run->last_s};
    enum status status = json_object_set(label, LABEL_ORIGIN, json_object_get(label, "name")) == 0
                             ? label_end(run->dir, label, &ending, err)
                             : FAIL_MEMORY(err);
    json_decref(label);
    return status;
}

static enum status fill(struct incoming *run, const char *path, bool is_clearml, struct error *err)
{
    enum status status = (is_clearml ? import_clearml : import_tensorboard)(run, path, err);
    status = status == STATUS_OK ? incoming_flush(run, err) : status;
    if (!tracker_close(run->tracker, NULL) && status == STATUS_OK) {
        return FAIL(err, STATUS_FAILED, "%s could not be written; check the disk, and import again",
                    run->dir);
    }
    return status == STATUS_OK ? write_label(run, err) : status;
}

enum status exchange_import(const char *path, const char *dir, const struct logger *notes,
                            struct exchange_outcome *out, struct error *err)
{
    bool is_clearml;
    char place[PATH_MAX];
    char draft[PATH_MAX];
    TRY(detect_clearml(path, &is_clearml, err));
    TRY(prepare_draft(dir, place, draft, err));
    struct incoming run = {.dir = draft};
    TRY(tracker_open(&(struct tracker_options){.home = HOME_TRACKED,
                                               .dir = draft,
                                               .label.name = "importing",
                                               .patient = true,
                                               .complaints = *notes},
                     &run.tracker, err));
    enum status status = fill(&run, path, is_clearml, err);
    incoming_clear(&run);
    if (status == STATUS_OK && rename(draft, place) != 0) {
        status = FAIL_ERRNO(err, "cannot make %s", dir);
    }
    if (status != STATUS_OK) {
        (void)folder_remove(draft, &(struct error){0});
        return status;
    }
    omissions_tell(&run.omissions, notes);
    *out = (struct exchange_outcome){.written = run.count};
    text_clean(out->place, sizeof out->place, dir);
    return STATUS_OK;
}
