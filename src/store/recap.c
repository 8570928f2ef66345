/* A request is a list of ranges of rounds, [FIRST, LAST]. A piece is a list of items, each of which
 * is one tally and so no larger than the decree that brought it:
 *
 *   {"round", "time", "took_ms", "sha256", "updates": TALLY}
 *   {"round", "time", "evaluation": TALLY, or null if the round is known to have none}
 *
 * A range starts at a round's evaluation if FIRST is negative. */
#include "store/recap.h"

#include <stdlib.h>
#include <string.h>

#include "base/json_text.h"
#include "base/record_json.h"
#include "store/names.h"
#include "store/rows.h"
#include "store/store_state.h"

enum { RANGES_AT_MOST = 256, SMALL_ITEM_BYTES = 100 };
#define PIECE_BYTES (LIMIT_MESSAGE_BYTES / 2)

static enum status add_range(void *request, const struct db_value *row, struct error *err)
{
    json_t *range = json_pack("[I I]", (json_int_t)row[0].integer, (json_int_t)row[1].integer);
    return json_array_append_new(request, range) == 0 ? STATUS_OK : FAIL_MEMORY(err);
}

enum status recap_request(struct store *store, json_t **out, struct error *err)
{
    *out = NULL;
    if (store->gapless) {
        return STATUS_OK;
    }
    json_t *request = json_array();
    enum status status = request != NULL ? STATUS_OK : FAIL_MEMORY(err);
    if (status == STATUS_OK) {
        status = db_query(
            store->db,
            "SELECT * FROM (SELECT before + 1 AS first, number - 1 FROM"
            " (SELECT number, lag(number, 1, 0) OVER (ORDER BY number) AS before FROM"
            " (SELECT number FROM round UNION SELECT coalesce(round + 1, 0) FROM run))"
            " WHERE number > before + 1"
            " UNION ALL SELECT -round, round FROM result WHERE kind = ?)"
            " ORDER BY abs(first) DESC LIMIT ?",
            DB_ARGS(db_integer(RESULT_DOUBT), db_integer(RANGES_AT_MOST)), add_range, request, err);
    }
    if (status == STATUS_OK && json_array_size(request) > 0) {
        *out = request;
        return STATUS_OK;
    }
    json_decref(request);
    store->gapless = status == STATUS_OK;
    return status;
}

struct answer {
    char path[PATH_MAX];
    json_t *piece;
    size_t bytes;
    json_t *item;  /* The one being gathered, or NULL; */
    json_t *sites; /* borrowed from it. */
    bool skip_updates;
};

/* Takes over `item`. STATUS_NO_SPACE, without a message, once the piece is full. */
static enum status add_item(struct answer *answer, json_t *item, struct error *err)
{
    if (item == NULL) {
        return FAIL_MEMORY(err);
    }
    bool has_tally = answer->bytes > SMALL_ITEM_BYTES;
    answer->bytes += json_dumpb(item, NULL, 0, JSON_COMPACT) + 1;
    if (answer->bytes > PIECE_BYTES && has_tally) {
        json_decref(item);
        return STATUS_NO_SPACE;
    }
    return json_array_append_new(answer->piece, item) == 0 ? STATUS_OK : FAIL_MEMORY(err);
}

static enum status flush_item(struct answer *answer, struct error *err)
{
    json_t *item = answer->item;
    answer->item = answer->sites = NULL;
    return item != NULL ? add_item(answer, item, err) : STATUS_OK;
}

enum column {
    ROUND,
    KIND,
    SITE,
    EXCLUDED,
    EXAMPLES,
    TOOK,
    TIME,
    METRICS,
    ROUND_TOOK,
    SHA,
    NONE,
    SOUND
};

/* The row of a tally's means. Takes over `means`. */
static enum status begin_item(struct answer *answer, const struct db_value *row, json_t *means,
                              struct error *err)
{
    json_int_t round = row[ROUND].integer;
    json_t *tally = json_pack("{so s[]}", "means", means, "sites");
    answer->sites = json_object_get(tally, "sites");
    answer->item =
        row[KIND].integer == RESULT_UPDATE
            ? json_pack("{sI sf sI ss so}", "round", round, "time", row[TIME].real, "took_ms",
                        (json_int_t)row[ROUND_TOOK].integer, "sha256", row[SHA].text, "updates",
                        tally)
            : json_pack("{sI sf so}", "round", round, "time", row[TIME].real, "evaluation", tally);
    return answer->item != NULL ? STATUS_OK : FAIL_MEMORY(err);
}

static enum status gather_row(void *context, const struct db_value *row, struct error *err)
{
    struct answer *answer = context;
    bool is_means = row[SITE].text[0] == '\0';
    if (row[SOUND].integer == 0) {
        return schema_fail_damaged(answer->path, err);
    }
    if (is_means) {
        TRY(flush_item(answer, err));
    }
    if (is_means && row[NONE].integer != 0) {
        TRY(add_item(answer,
                     json_pack("{sI sf sn}", "round", (json_int_t)row[ROUND].integer, "time",
                               row[TIME].real, "evaluation"),
                     err));
    }
    if (answer->skip_updates && row[KIND].integer == RESULT_UPDATE) {
        return STATUS_OK;
    }
    json_t *metrics = json_parse(row[METRICS].text, strlen(row[METRICS].text), 0, NULL);
    if (is_means) {
        return begin_item(answer, row, metrics, err);
    }
    const char *excluded = row[EXCLUDED].kind == DB_TEXT ? row[EXCLUDED].text : NULL;
    json_t *site =
        json_pack("[s s? I I o]", row[SITE].text, excluded, (json_int_t)row[EXAMPLES].integer,
                  (json_int_t)row[TOOK].integer, metrics);
    return json_array_append_new(answer->sites, site) == 0 ? STATUS_OK : FAIL_MEMORY(err);
}

/* A round is known to have no evaluation once a later round is there, and no doubt. */
static enum status gather_range(struct answer *answer, json_int_t first, json_int_t last,
                                struct error *err)
{
    answer->skip_updates = first < 0;
    TRY(db_scan(
        answer->path,
        "SELECT round, kind, site, excluded, examples, result.took_ms, time, metrics,"
        " round.took_ms, sha256, site = '' AND round < (SELECT round FROM run) AND NOT EXISTS"
        " (SELECT 1 FROM result AS other WHERE other.round = number AND other.kind > 0),"
        " result.seal IS " RESULT_SEAL " AND round.seal IS " ROUND_SEAL
        " FROM result CROSS JOIN round ON number = round"
        " WHERE (round, kind, site) > (?, ?, ?) AND round <= ? AND kind IS NOT ?"
        " ORDER BY round, kind, site",
        DB_ARGS(db_integer(llabs(first)), db_integer(-1), db_text(""), db_integer(last),
                db_integer(RESULT_DOUBT)),
        3, gather_row, answer, err));
    return flush_item(answer, err);
}

static enum status gather_all(struct answer *answer, json_t *request, struct error *err)
{
    bool sound = json_is_array(request) && json_array_size(request) <= RANGES_AT_MOST;
    for (size_t i = 0; sound && i < json_array_size(request); i++) {
        json_int_t first;
        json_int_t last;
        sound = json_unpack(json_array_get(request, i), "[I I]", &first, &last) == 0 &&
                first >= -LIMIT_ROUNDS && first <= LIMIT_ROUNDS;
        if (sound) {
            TRY(gather_range(answer, first, last, err));
        }
    }
    return sound ? STATUS_OK : FAIL(err, STATUS_INVALID, "a request for past rounds is unusable");
}

enum status recap_answer(const char *dir, json_t *request, json_t **out, struct error *err)
{
    struct answer answer = {0};
    TRY(path_join(answer.path, dir, RUN_DATABASE, err));
    answer.piece = json_array();
    enum status status =
        answer.piece != NULL ? gather_all(&answer, request, err) : FAIL_MEMORY(err);
    json_decref(answer.item);
    if (status != STATUS_OK && !(status == STATUS_NO_SPACE && answer.bytes > PIECE_BYTES)) {
        json_decref(answer.piece);
        return status;
    }
    *out = answer.piece;
    return STATUS_OK;
}

struct import {
    struct db *db;
    struct checkpoint run;
    bool gained;
    /* The last round that the piece has said to have no evaluation. It says so before its updates.
     */
    uint32_t unevaluated;
};

static enum status fail_unusable(struct error *err)
{
    return FAIL(err, STATUS_INVALID, "the results of a past round are unusable");
}

static enum status put_tally(struct import *import, uint32_t round, enum result_kind kind,
                             double time_s, json_t *json, struct error *err)
{
    struct tally tally;
    TRY(tally_from_json(json, &tally, err));
    enum status status = rows_put_tally(import->db, round, kind, time_s, &tally, err);
    tally_free(&tally);
    return status;
}

static enum status import_updates(struct import *import, uint32_t round, double time_s,
                                  json_t *item, struct error *err)
{
    json_int_t took_ms;
    const char *sha256;
    json_t *updates;
    uint8_t bytes[SHA256_BYTES];
    int64_t known;
    if (json_unpack(item, "{sI ss so}", "took_ms", &took_ms, "sha256", &sha256, "updates",
                    &updates) != 0 ||
        !hex_parse(sha256, bytes, sizeof bytes)) {
        return fail_unusable(err);
    }
    TRY(db_query_integer(import->db, "SELECT 1 FROM round WHERE number = ?",
                         DB_ARGS(db_integer(round)), &known, err));
    if (known != 0) {
        return STATUS_OK;
    }
    import->gained = true;
    TRY(rows_put_round(import->db, round, took_ms, sha256, err));
    TRY(put_tally(import, round, RESULT_UPDATE, time_s, updates, err));
    return round <= import->run.standing.evaluated_round && round != import->unevaluated
               ? rows_put_doubt(import->db, round, err)
               : STATUS_OK;
}

static enum status import_evaluation(struct import *import, uint32_t round, double time_s,
                                     json_t *evaluation, struct error *err)
{
    int64_t doubted;
    TRY(db_query_integer(import->db, "SELECT 1 FROM result WHERE round = ? AND kind = ?",
                         DB_ARGS(db_integer(round), db_integer(RESULT_DOUBT)), &doubted, err));
    if (json_is_null(evaluation)) {
        import->unevaluated = round;
    } else if (doubted != 0) {
        TRY(put_tally(import, round, RESULT_EVALUATION, time_s, evaluation, err));
    }
    import->gained |= doubted != 0;
    return rows_drop_doubt(import->db, round, err);
}

static enum status import_all(struct import *import, json_t *piece, struct error *err)
{
    for (size_t i = 0; i < json_array_size(piece); i++) {
        json_t *item = json_array_get(piece, i);
        json_t *evaluation = json_object_get(item, "evaluation");
        json_int_t round;
        double time_s;
        if (json_unpack(item, "{sI sF}", "round", &round, "time", &time_s) != 0 || round < 1) {
            return fail_unusable(err);
        }
        if (round <= import->run.round) {
            TRY(evaluation != NULL
                    ? import_evaluation(import, (uint32_t)round, time_s, evaluation, err)
                    : import_updates(import, (uint32_t)round, time_s, item, err));
        }
    }
    return json_is_array(piece) ? STATUS_OK : fail_unusable(err);
}

enum status recap_import(struct store *store, json_t *piece, bool *out_gained, struct error *err)
{
    struct import import = {.db = store->db};
    *out_gained = false;
    TRY(store_checkpoint(store, &import.run, err));
    TRY(db_begin(store->db, err));
    TRY(db_finish(store->db, import_all(&import, piece, err), err));
    *out_gained = import.gained;
    return STATUS_OK;
}
