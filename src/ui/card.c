#include "ui/card.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/cells.h"
#include "base/json_text.h"
#include "store/history.h"
#include "track/runs.h"
#include "ui/request.h"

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

/* The run's own view has all of its config and metrics. */
static enum status write_values(FILE *out, const struct run_card *card, struct error *err)
{
    char *config = json_print(card->config, JSON_COMPACT);
    bool fits = config != NULL && strlen(config) <= LIMIT_UI_ROW_CONFIG_BYTES;
    (void)fprintf(out, "\"config\":%s,\"tags\":", fits ? config : "{}");
    free(config);
    TRY(card->tags != NULL ? write_json(out, card->tags, err) : STATUS_OK);
    struct metrics last = card->last;
    last.count = last.count < LIMIT_UI_ROW_METRICS ? last.count : LIMIT_UI_ROW_METRICS;
    (void)fprintf(out, "%s,\"last\":", card->tags != NULL ? "" : "[]");
    TRY(json_write_metrics(out, &last, err));
    (void)fprintf(out,
                  ",\"federation\":%s,\"step\":%" PRId64 ",\"rounds\":%u,\"dropped\":%" PRIu64
                  ",\"started\":",
                  !card->tracked && card->total_rounds > 0 ? "true" : "false", card->step,
                  card->total_rounds, card->dropped);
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
    struct run_card card;
    struct error why;
    struct error ignored;
    bool sound = run_card_read(dir, &card, &why) == STATUS_OK;
    const char *const pairs[][2] = {{"id", id},
                                    {"folder", dir},
                                    {"name", card.name},
                                    {"project", card.project},
                                    {"state", sound ? run_state_name(card.state) : "damaged"},
                                    {"reason", sound ? card.reason : why.message}};
    *out_settled = sound && card.state != RUN_WAITING && card.state != RUN_RUNNING;
    (void)fprintf(out, "{\"stamp\":\"%" PRIx64 "\",", stamp);
    bool whole = write_texts(out, pairs, COUNT_OF(pairs), &ignored) == STATUS_OK &&
                 write_values(out, &card, &ignored) == STATUS_OK && fputc('}', out) != EOF &&
                 !ferror(out);
    run_card_clear(&card);
    if (fclose(out) != 0 || !whole) {
        free(text);
        return NULL;
    }
    return text;
}
