#include "ui/card.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/cells.h"
#include "base/json_text.h"
#include "store/history.h"
#include "store/names.h"
#include "track/runs.h"
#include "ui/request.h"

enum status card_check_files(const char *dir, struct error *err)
{
    static const char *const names[] = {
        RUN_MARKER,  RUN_LOCK,    RUN_JOB,      RUN_LABEL,          RUN_LIVE,
        RUN_TRAFFIC, RUN_INVITES, RUN_DATABASE, RUN_TRACK_DATABASE, RUN_METRICS_DATABASE};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        char path[PATH_MAX];
        struct stat info;
        TRY(path_join(path, dir, names[i], err));
        if (lstat(path, &info) == 0 && !S_ISREG(info.st_mode) && !S_ISDIR(info.st_mode)) {
            return FAIL(err, STATUS_DAMAGED,
                        "%s is a link or a special file; put the file itself in its place", path);
        }
    }
    return STATUS_OK;
}

enum status card_read_job(const char *dir, json_t **out, struct error *err)
{
    TRY(history_read_job(dir, out, err));
    (void)json_object_del(*out, "config");
    return STATUS_OK;
}

/* The run's own view has all of a large one. */
static void write_settings(FILE *out, const char *key, const json_t *settings)
{
    char *text = json_print(settings, JSON_COMPACT);
    bool fits = text != NULL && strlen(text) <= LIMIT_UI_ROW_CONFIG_BYTES;
    (void)fprintf(out, "\"%s\":%s,", key, fits ? text : "{}");
    free(text);
}

static enum status write_texts(FILE *out, const char *const (*pairs)[2], size_t count,
                               struct error *err)
{
    for (size_t i = 0; i < count; i++) {
        (void)fprintf(out, "\"%s\":", pairs[i][0]);
        TRY(json_write_text(out, pairs[i][1], err));
        (void)fputc(',', out);
    }
    return STATUS_OK;
}

static enum status write_values(FILE *out, const char *dir, const struct run_card *card,
                                struct error *err)
{
    json_t *job = NULL;
    if (card->total_rounds > 0) {
        (void)card_read_job(dir, &job, err);
    }
    write_settings(out, "job", job);
    json_decref(job);
    write_settings(out, "config", card->config);
    (void)fputs("\"tags\":", out);
    TRY(card->tags != NULL ? write_json(out, card->tags, err) : STATUS_OK);
    struct metrics last = card->last;
    last.count = last.count < LIMIT_UI_ROW_METRICS ? last.count : LIMIT_UI_ROW_METRICS;
    (void)fprintf(out, "%s,\"last\":", card->tags != NULL ? "" : "[]");
    TRY(json_write_metrics(out, &last, err));
    (void)fprintf(out,
                  ",\"federation\":%s,\"step\":%" PRId64 ",\"rounds\":%u,\"dropped\":%" PRIu64
                  ",\"started\":",
                  card->total_rounds > 0 ? "true" : "false", card->step, card->total_rounds,
                  card->dropped);
    json_write_number(out, card->started_s);
    (void)fputs(",\"updated\":", out);
    json_write_number(out, card->updated_s);
    return STATUS_OK;
}

char *card_print(const char *id, const char *dir, uint64_t stamp, bool *out_settled)
{
    char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    if (out == NULL) {
        return NULL;
    }
    struct run_card card = {0};
    struct error why;
    struct error ignored;
    bool sound =
        card_check_files(dir, &why) == STATUS_OK && run_card_read(dir, &card, &why) == STATUS_OK;
    const char *const pairs[][2] = {{"id", id},
                                    {"folder", dir},
                                    {"name", card.name},
                                    {"project", card.project},
                                    {"state", sound ? run_state_name(card.state) : "damaged"},
                                    {"reason", sound ? card.reason : why.message}};
    *out_settled = sound && run_state_is_over(card.state);
    (void)fprintf(out, "{\"stamp\":\"%" PRIx64 "\",", stamp);
    bool whole = write_texts(out, pairs, COUNT_OF(pairs), &ignored) == STATUS_OK &&
                 write_values(out, dir, &card, &ignored) == STATUS_OK && fputc('}', out) != EOF &&
                 !ferror(out);
    run_card_clear(&card);
    if (fclose(out) != 0 || !whole) {
        free(text);
        return NULL;
    }
    return text;
}
