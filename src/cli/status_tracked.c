#include "cli/status_tracked.h"

#include <stdlib.h>

#include "base/json_text.h"
#include "cli/output.h"
#include "store/history.h"
#include "track/runs.h"

enum { METRICS_SHOWN = 20, LINE_BYTES = 400 };

static void print_fact(const char *title, const char *text)
{
    char clean[LINE_BYTES];
    if (text != NULL && text[0] != '\0') {
        text_clean(clean, sizeof clean, text);
        printf("  %-8s %s\n", title, clean);
    }
}

static void print_words(const char *title, const json_t *words, const char *separator)
{
    char line[LINE_BYTES] = "";
    for (size_t i = 0; i < json_array_size(words); i++) {
        const char *word = json_string_value(json_array_get(words, i));
        text_append(line, sizeof line, "%s%s", i > 0 ? separator : "", word != NULL ? word : "");
    }
    print_fact(title, line);
}

static enum status print_text(const char *dir, const struct run_card *card, struct error *err)
{
    char name[4 * sizeof card->name];
    json_t *record;
    TRY(run_record_read(dir, &record, err));
    text_clean(name, sizeof name, card->name);
    printf("%s: %s", name, run_state_name(card->state));
    if (card->last.count > 0) {
        printf(", at step %lld", (long long)card->step);
    }
    printf("\n%s%s%s", card->reason[0] != '\0' ? "  " : "", card->reason,
           card->reason[0] != '\0' ? "\n" : "");
    print_fact("project:", card->project);
    print_words("tags:", card->tags, ", ");
    char *config = json_print(card->config, JSON_REAL_PRECISION(15));
    print_fact("config:", json_object_size(card->config) > 0 ? config : NULL);
    free(config);
    print_words("command:", json_object_get(record, "command"), " ");
    const json_t *git = json_object_get(record, "git");
    const char *commit = json_string_value(json_object_get(git, "commit"));
    if (commit != NULL) {
        char line[LINE_BYTES] = "";
        text_append(line, sizeof line, "%s%s", commit,
                    json_object_get(git, "diff") != NULL ? ", with uncommitted changes" : "");
        print_fact("commit:", line);
    }
    json_decref(record);
    if (card->dropped > 0) {
        printf("  dropped: %llu logged values\n", (unsigned long long)card->dropped);
    }
    for (size_t i = 0; i < card->last.count && i < METRICS_SHOWN; i++) {
        text_clean(name, sizeof name, card->last.items[i].name);
        printf("%s%12.6g  %s\n", i == 0 ? "\n" : "", card->last.items[i].value, name);
    }
    if (card->last.count > METRICS_SHOWN) {
        printf("More metrics: add --json\n");
    }
    return STATUS_OK;
}

enum status status_print_tracked(const char *dir, bool json, struct error *err)
{
    struct run_card card;
    enum status status = run_card_read(dir, &card, err);
    if (status == STATUS_OK && json) {
        status = run_card_write(stdout, dir, &card, NULL, err);
        printf("\n");
    } else if (status == STATUS_OK) {
        status = print_text(dir, &card, err);
    }
    run_card_clear(&card);
    return status == STATUS_OK ? output_check(err) : status;
}
