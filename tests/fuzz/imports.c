#include "imports.h"

#include <math.h>
#include <stdio.h>

#include "track/label.h"
#include "track/media.h"
#include "track/places.h"

void fuzz_folder(char out[PATH_MAX])
{
    const char *parent = getenv("TMPDIR");
    (void)snprintf(out, PATH_MAX, "%s/roundel-fuzz-XXXXXX", parent != NULL ? parent : P_tmpdir);
    CHECK(mkdtemp(out) != NULL);
}

static bool check_value(void *context, const struct entry *entry, struct error *err)
{
    (void)err;
    ++*(uint64_t *)context;
    CHECK(entry_name_is_valid(entry->name) && isfinite(entry->point.time_s));
    if (entry->kind == VALUE_ARTIFACT) {
        CHECK_THAT(place_is_file_name(entry->name), entry->name);
    } else if (entry->kind != VALUE_SCALAR) {
        CHECK(media_fault(entry->kind, entry->body.bytes, entry->body.size) == NULL);
    }
    return true;
}

bool fuzz_import(import_reader *read, const char *path, const char *scratch)
{
    struct error err;
    uint64_t taken = 0;
    struct incoming run = {.dir = scratch};
    MUST(tracker_open(
        &(struct tracker_options){.home = HOME_NONE, .diversion = {check_value, &taken}},
        &run.tracker, &err));
    bool accepted = ACCEPTS(read(&run, path, &err), STATUS_INVALID);
    if (accepted) {
        json_t *label;
        MUST(label_create(&(struct run_label){"run", NULL, run.tags, run.config, run.first_s},
                          &label, &err));
        json_decref(label);
        CHECK(taken <= run.count && run.first_s <= run.last_s);
        omissions_tell(&run.omissions, &(struct logger){fuzz_check_log, NULL});
    }
    tracker_close(run.tracker, NULL);
    incoming_clear(&run);
    return accepted;
}
