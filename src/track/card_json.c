#include <stdlib.h>
#include <string.h>

#include "base/cells.h"
#include "base/json_text.h"
#include "store/history.h"
#include "track/runs.h"

static enum status write_json(FILE *out, const json_t *json, struct error *err)
{
    char *text = json_print_short(json, JSON_ENSURE_ASCII);
    if (text == NULL) {
        return FAIL_MEMORY(err);
    }
    (void)fputs(text, out);
    free(text);
    return STATUS_OK;
}

static enum status write_text(FILE *out, const char *opening, const char *text, struct error *err)
{
    char clean[PATH_MAX];
    if (text != NULL && !text_is_utf8(text, strlen(text))) {
        text_clean(clean, sizeof clean, text);
        text = clean;
    }
    (void)fputs(opening, out);
    return json_write_text(out, text, err);
}

enum status run_card_write(FILE *out, const char *dir, const struct run_card *card,
                           const struct error *damage, struct error *err)
{
    TRY(write_text(out, "{\"dir\": ", dir, err));
    TRY(write_text(out, ", \"name\": ", card->name, err));
    TRY(write_text(out, ", \"state\": ", damage != NULL ? "damaged" : run_state_name(card->state),
                   err));
    TRY(write_text(out, ", \"reason\": ", damage != NULL ? damage->message : card->reason, err));
    if (damage != NULL) {
        (void)fputs("}", out);
        return STATUS_OK;
    }
    TRY(write_text(out, ", \"project\": ", card->project[0] != '\0' ? card->project : NULL, err));
    (void)fputs(", \"tags\": ", out);
    TRY(write_json(out, card->tags, err));
    (void)fputs(", \"config\": ", out);
    TRY(write_json(out, card->config, err));
    (void)fputs(", \"started\": ", out);
    json_write_number(out, card->started_s);
    (void)fputs(", \"updated\": ", out);
    json_write_number(out, card->updated_s);
    if (card->tracked) {
        (void)fprintf(out, ", \"step\": %lld, \"round\": 0, \"waiting_for\": [], \"rounds\": []",
                      (long long)card->step);
    } else {
        (void)fprintf(out, ", \"step\": %lld, \"total_rounds\": %u", (long long)card->step,
                      card->total_rounds);
    }
    (void)fprintf(out, ", \"dropped\": %llu, \"metrics\": ", (unsigned long long)card->dropped);
    TRY(json_write_metrics(out, &card->last, err));
    (void)fputs("}", out);
    return STATUS_OK;
}
