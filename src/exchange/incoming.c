#include "exchange/incoming.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/json_text.h"
#include "base/lines.h"
#include "track/media.h"
#include "track/scrub.h"

#define YEAR_3000_S 32503680000.0
#define TOO_LARGE "larger than a run's limit"

/* What has no time of its own gets the latest that is known. */
static double note_time(struct incoming *run, double time_s)
{
    if (!(time_s > 0 && time_s < YEAR_3000_S)) {
        return run->last_s > 0 ? run->last_s : clock_wall_s();
    }
    run->first_s = run->first_s > 0 && run->first_s < time_s ? run->first_s : time_s;
    run->last_s = run->last_s > time_s ? run->last_s : time_s;
    return time_s;
}

static bool admit(struct incoming *run, struct mark *mark, const char *fault)
{
    if (!entry_name_is_valid(mark->name)) {
        fault = "the name is empty, too long or not UTF-8";
    }
    if (fault != NULL) {
        omissions_add(&run->omissions, "value", mark->name, fault);
        return false;
    }
    mark->time_s = note_time(run, mark->time_s);
    run->count++;
    return true;
}

void incoming_scalar(struct incoming *run, struct mark mark, double value)
{
    if (admit(run, &mark, NULL)) {
        tracker_scalar(run->tracker, &mark, value);
    }
}

void incoming_item(struct incoming *run, struct mark mark, enum value_kind kind, struct piece item)
{
    item.bytes = item.size > 0 ? item.bytes : "";
    const char *fault =
        item.size > LIMIT_TRACK_ITEM_BYTES ? TOO_LARGE : media_fault(kind, item.bytes, item.size);
    if (admit(run, &mark, fault)) {
        tracker_item(run->tracker, &mark, kind, item.bytes, item.size);
    }
}

void incoming_file(struct incoming *run, struct mark mark, const char *path)
{
    if (admit(run, &mark, NULL)) {
        tracker_save(run->tracker, &mark, path);
    }
}

enum status incoming_json(struct incoming *run, struct mark mark, enum value_kind kind,
                          json_t *item, struct error *err)
{
    char *text = json_print(item, JSON_COMPACT);
    json_decref(item);
    if (text == NULL) {
        return FAIL_MEMORY(err);
    }
    incoming_item(run, mark, kind, (struct piece){text, strlen(text)});
    free(text);
    return STATUS_OK;
}

enum status incoming_setting(struct incoming *run, const char *name, json_t *value,
                             struct error *err)
{
    if (!text_is_utf8(name, strlen(name))) {
        json_decref(value);
        omissions_add(&run->omissions, "setting", name, "the name is not UTF-8");
        return STATUS_OK;
    }
    json_t *pair = json_pack("{so}", name, value);
    run->config = run->config != NULL ? run->config : json_object();
    size_t size = pair != NULL ? json_dumpb(pair, NULL, 0, JSON_COMPACT) : 0;
    if (run->config_bytes + size > LIMIT_CONFIG_BYTES) {
        json_decref(pair);
        omissions_add(&run->omissions, "setting", name, TOO_LARGE);
        return STATUS_OK;
    }
    run->config_bytes += size;
    return json_object_update_new(run->config, pair) == 0 ? STATUS_OK : FAIL_MEMORY(err);
}

static void drop_lines(struct incoming *run)
{
    while (run->line_count > 0) {
        free((char *)run->lines[--run->line_count].text);
    }
}

enum status incoming_flush(struct incoming *run, struct error *err)
{
    enum status status = run->line_count > 0
                             ? journal_store(run->dir, &run->log, run->lines, run->line_count, err)
                             : STATUS_OK;
    drop_lines(run);
    return status;
}

struct output {
    struct incoming *run;
    struct journal_line line;
    enum status status;
    struct error *err;
};

static void keep_line(void *context, const char *line)
{
    struct output *output = context;
    struct incoming *run = output->run;
    char *text = output->status == STATUS_OK ? strdup(line) : NULL;
    if (text == NULL) {
        output->status = output->status == STATUS_OK ? FAIL_MEMORY(output->err) : output->status;
        return;
    }
    text[scrub_line(text, strlen(text))] = '\0';
    run->lines[run->line_count] = output->line;
    run->lines[run->line_count++].text = text;
    run->count++;
    if (run->line_count == COUNT_OF(run->lines)) {
        output->status = incoming_flush(run, output->err);
    }
}

enum status incoming_output(struct incoming *run, double time_s, enum log_level level,
                            struct piece text, struct error *err)
{
    struct output output = {
        run, {.time_s = note_time(run, time_s), .level = level}, STATUS_OK, err};
    struct line_splitter splitter = {.emit = keep_line, .context = &output};
    line_splitter_feed(&splitter, text.bytes, text.size);
    line_splitter_flush(&splitter);
    return output.status;
}

void incoming_clear(struct incoming *run)
{
    drop_lines(run);
    db_close(run->log);
    json_decref(run->tags);
    json_decref(run->config);
    run->log = NULL;
    run->tags = run->config = NULL;
}
