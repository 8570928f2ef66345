/* What the targets share: names, settings, and the walks over a run's values and files. */
#include "exchange/outgoing.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/cells.h"
#include "base/file.h"
#include "base/json_text.h"
#include "store/history.h"
#include "store/names.h"
#include "track/series.h"

enum { CUT_NAME_SIZE = 240 }; /* With a digest it stays within MLflow's 250 characters. */

int64_t outgoing_milliseconds(double time_s)
{
    return time_s > 0 && time_s < 1e15 ? llround(time_s * 1000) : 0;
}

char *outgoing_text(const json_t *value)
{
    char number[DOUBLE_TEXT_SIZE];
    if (json_is_string(value)) {
        return strdup(json_string_value(value));
    }
    return json_is_real(value) ? strdup(cell_number(json_real_value(value), number))
                               : json_print_short(value, JSON_ENCODE_ANY);
}

enum status outgoing_scratch(const char *dir, FILE **out, struct error *err)
{
    char path[PATH_MAX];
    TRY(path_join(path, dir, ".roundel-XXXXXX", err));
    int fd = mkostemp(path, O_CLOEXEC);
    if (fd < 0) {
        return FAIL_ERRNO(err, "cannot write in %s", dir);
    }
    unlink(path);
    *out = fdopen(fd, "w+");
    if (*out == NULL) {
        close(fd);
        return FAIL_MEMORY(err);
    }
    return STATUS_OK;
}

enum status outgoing_claim(json_t *taken, name_mend *mend, const char *identity,
                           char name[OUTGOING_NAME_SIZE], struct error *err)
{
    char stem[CUT_NAME_SIZE];
    text_copy(stem, sizeof stem, name);
    if (mend != NULL) {
        mend(stem);
    }
    text_copy(name, OUTGOING_NAME_SIZE, stem);
    struct digest digest = digest_of(identity, strlen(identity));
    while (json_object_get(taken, name) != NULL) {
        char text[DIGEST_TEXT_SIZE];
        (void)snprintf(name, OUTGOING_NAME_SIZE, "%s-%.6s", stem, digest_format(&digest, text));
        digest = digest_of(&digest, sizeof digest);
    }
    return json_object_set_new(taken, name, json_true()) == 0 ? STATUS_OK : FAIL_MEMORY(err);
}

/* The depth is bounded by that of Jansson's parser. */
static enum status flatten(json_t *object, const char *prefix, char separator, json_t *out,
                           struct error *err)
{
    const char *key;
    json_t *value;
    json_object_foreach (object, key, value) {
        char name[OUTGOING_NAME_SIZE] = "";
        text_append(name, sizeof name, "%s%.*s%s", prefix, prefix[0] != '\0', &separator, key);
        if (json_object_size(value) > 0) {
            TRY(flatten(value, name, separator, out, err));
            continue;
        }
        TRY(outgoing_claim(out, NULL, key, name, err));
        if (json_object_set(out, name, value) != 0) {
            return FAIL_MEMORY(err);
        }
    }
    return STATUS_OK;
}

enum status outgoing_settings(const struct outgoing *run, char separator, json_t **out,
                              struct error *err)
{
    json_t *settings = json_object();
    enum status status =
        settings != NULL ? flatten(run->config, "", separator, settings, err) : FAIL_MEMORY(err);
    if (status != STATUS_OK) {
        json_decref(settings);
        return status;
    }
    *out = settings;
    return STATUS_OK;
}

/* A note is [count, step, time], the last two of the last point. */
uint64_t outgoing_noted(const json_t *delivered, const char *name)
{
    json_int_t count = json_integer_value(json_array_get(json_object_get(delivered, name), 0));
    return count > 0 ? (uint64_t)count : 0;
}

enum status outgoing_note(json_t *delivered, const char *name, const struct point *point,
                          struct error *err)
{
    json_int_t count = (json_int_t)outgoing_noted(delivered, name);
    json_t *note = json_pack("[III]", count + 1, (json_int_t)point->step,
                             (json_int_t)outgoing_milliseconds(point->time_s));
    return json_object_set_new_nocheck(delivered, name, note) == 0 ? STATUS_OK : FAIL_MEMORY(err);
}

struct walk {
    struct outgoing *run;
    const struct outgoing_visitor *visitor;
    json_t *taken;
    json_t *by_round; /* From "SITE NAME" to [name, the next index]. */
    json_t *sites[2]; /* Sets, by `by_round`, so that growth of one kind leaves the other be. */
    size_t confirmed; /* Series whose last delivered point is still in its place. */
    struct outgoing_value value; /* The next. */
};

static enum status name_series(struct walk *walk, const struct series_key *key,
                               char out[OUTGOING_NAME_SIZE], struct error *err)
{
    char identity[OUTGOING_NAME_SIZE + 16];
    out[0] = '\0';
    if (key->site != NULL) {
        text_append(out, OUTGOING_NAME_SIZE, "%s/%s/", key->by_round ? "rounds" : "sites",
                    key->site);
    }
    text_append(out, OUTGOING_NAME_SIZE, "%s", key->name);
    (void)snprintf(identity, sizeof identity, "%s %s", value_kind_name(key->kind), out);
    return outgoing_claim(walk->taken, walk->visitor->mend, identity, out, err);
}

/* A simulation's million clients would drown any of the targets. */
static enum status admit_site(struct walk *walk, const struct series_key *key, bool *out,
                              struct error *err)
{
    json_t *sites = walk->sites[key->by_round];
    *out = key->site == NULL || json_object_get(sites, key->site) != NULL;
    if (*out) {
        return STATUS_OK;
    }
    if (json_object_size(sites) == LIMIT_EXPORT_SITES) {
        omissions_add(&walk->run->omissions, key->by_round ? "value" : "logged name", key->site,
                      "only the first sites get charts of their own; `roundel metrics` has all");
        return STATUS_OK;
    }
    *out = true;
    return json_object_set_new(sites, key->site, json_true()) == 0 ? STATUS_OK : FAIL_MEMORY(err);
}

static enum status fail_changed(const struct walk *walk, struct error *err)
{
    return FAIL(err, STATUS_MISMATCH, "%s no longer has all that was exported of it",
                walk->run->dir);
}

static enum status pass_point(struct walk *walk, const struct point *point, struct error *err)
{
    struct outgoing_value value = walk->value;
    uint64_t noted = outgoing_noted(walk->visitor->delivered, value.name);
    if (++walk->value.index == noted) {
        const json_t *note = json_object_get(walk->visitor->delivered, value.name);
        walk->confirmed++;
        walk->run->outcome->present += noted;
        if (json_integer_value(json_array_get(note, 1)) != point->step ||
            json_integer_value(json_array_get(note, 2)) != outgoing_milliseconds(point->time_s)) {
            return fail_changed(walk, err);
        }
    }
    if (value.index < noted) {
        return STATUS_OK;
    }
    char *item = NULL;
    if (value.key->kind != VALUE_SCALAR) {
        TRY(series_item(walk->run->dir, value.key, value.index, &item, &value.item.size, err));
    }
    value.item.bytes = item;
    value.point = *point;
    enum status status = walk->visitor->value(walk->visitor->context, &value, err);
    free(item);
    return status;
}

static enum status pass_points(void *walk, const struct point *points, size_t count,
                               struct error *err)
{
    for (size_t i = 0; i < count; i++) {
        TRY(pass_point(walk, &points[i], err));
    }
    return STATUS_OK;
}

static enum status pass_series(void *context, const struct series_info *info, struct error *err)
{
    struct walk *walk = context;
    char name[OUTGOING_NAME_SIZE];
    bool admitted = false;
    if (info->key.kind != VALUE_ARTIFACT) {
        TRY(admit_site(walk, &info->key, &admitted, err));
    }
    if (!admitted) {
        return STATUS_OK;
    }
    TRY(name_series(walk, &info->key, name, err));
    uint64_t count = outgoing_noted(walk->visitor->delivered, name);
    walk->value = (struct outgoing_value){
        .key = &info->key, .name = name, .index = count > 0 ? count - 1 : 0};
    return series_points(walk->run->dir, &info->key, walk->value.index, pass_points, walk, err);
}

/* Reading these series one by one would read all rounds again for each site. */
static enum status pass_result(void *context, const struct past_result *result, struct error *err)
{
    struct walk *walk = context;
    for (size_t i = 0; result->excluded == NULL && i < result->metrics->count; i++) {
        const struct metric *metric = &result->metrics->items[i];
        char both[OUTGOING_NAME_SIZE] = "";
        text_append(both, sizeof both, "%s %s%s", result->site != NULL ? result->site : "",
                    result->evaluation ? EVALUATION_PREFIX : "", metric->name);
        struct series_key key = {strchr(both, ' ') + 1, result->site, VALUE_SCALAR, true};
        bool admitted;
        TRY(admit_site(walk, &key, &admitted, err));
        if (!admitted) {
            continue;
        }
        json_t *known = json_object_get(walk->by_round, both);
        if (known == NULL) {
            char name[OUTGOING_NAME_SIZE];
            TRY(name_series(walk, &key, name, err));
            known = json_pack("[si]", name, 0);
            if (json_object_set_new(walk->by_round, both, known) != 0) {
                return FAIL_MEMORY(err);
            }
        }
        json_int_t index = json_integer_value(json_array_get(known, 1));
        json_integer_set(json_array_get(known, 1), index + 1);
        walk->value = (struct outgoing_value){.key = &key,
                                              .name = json_string_value(json_array_get(known, 0)),
                                              .index = (uint64_t)index};
        struct point point = {result->round, metric->value, result->time_s, result->simulated_s};
        TRY(pass_point(walk, &point, err));
    }
    return STATUS_OK;
}

static enum status walk_values(struct walk *walk, struct error *err)
{
    for (const char *const *name = walk->visitor->reserved; name != NULL && *name != NULL; name++) {
        if (json_object_set_new(walk->taken, *name, json_true()) != 0) {
            return FAIL_MEMORY(err);
        }
    }
    if (!walk->run->card.tracked) {
        TRY(history_results(walk->run->dir, 1, UINT32_MAX, pass_result, walk, err));
    }
    TRY(series_list(walk->run->dir, SERIES_LOGGED, pass_series, walk, err));
    return walk->confirmed == json_object_size(walk->visitor->delivered) ? STATUS_OK
                                                                         : fail_changed(walk, err);
}

enum status outgoing_values(struct outgoing *run, const struct outgoing_visitor *visitor,
                            struct error *err)
{
    struct walk walk = {.run = run,
                        .visitor = visitor,
                        .taken = json_object(),
                        .by_round = json_object(),
                        .sites = {json_object(), json_object()}};
    enum status status = walk_values(&walk, err);
    json_decref(walk.taken);
    json_decref(walk.by_round);
    json_decref(walk.sites[0]);
    json_decref(walk.sites[1]);
    return status;
}

struct file_walk {
    struct outgoing *run;
    name_mend *mend;
    file_visit *visit;
    void *context;
    json_t *taken;
};

/* Closes `fd`. */
static enum status pass_file(struct file_walk *walk, const char *wanted, int fd, struct error *err)
{
    struct stat info;
    char name[OUTGOING_NAME_SIZE];
    text_copy(name, sizeof name, wanted);
    enum status status = fstat(fd, &info) == 0
                             ? outgoing_claim(walk->taken, walk->mend, wanted, name, err)
                             : FAIL_ERRNO(err, "cannot read %s in %s", wanted, walk->run->dir);
    if (status == STATUS_OK && S_ISREG(info.st_mode)) {
        double changed_s = (double)info.st_mtim.tv_sec + (double)info.st_mtim.tv_nsec / 1e9;
        struct outgoing_file file = {name, fd, (uint64_t)info.st_size, changed_s};
        status = walk->visit(walk->context, &file, err);
    }
    close(fd);
    return status;
}

static enum status pass_artifact(void *context, const struct series_info *info, struct error *err)
{
    struct file_walk *walk = context;
    int fd;
    uint64_t size;
    char name[OUTGOING_NAME_SIZE] = "";
    if (info->key.kind != VALUE_ARTIFACT) {
        return STATUS_OK;
    }
    if (info->key.site != NULL) {
        text_append(name, sizeof name, "sites/%s/", info->key.site);
    }
    text_append(name, sizeof name, "%s", info->key.name);
    if (series_artifact(walk->run->dir, &info->key, &fd, &size, err) != STATUS_OK) {
        omissions_add(&walk->run->omissions, "artifact", name, "no longer in the run's folder");
        return STATUS_OK;
    }
    return pass_file(walk, name, fd, err);
}

static enum status walk_files(struct file_walk *walk, struct error *err)
{
    static const char *const models[] = {RUN_MODEL, RUN_BEST};
    for (size_t i = 0; i < COUNT_OF(models); i++) {
        char path[PATH_MAX];
        TRY(path_join(path, walk->run->dir, models[i], err));
        int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
        if (fd >= 0) {
            TRY(pass_file(walk, models[i], fd, err));
        } else if (errno != ENOENT) {
            omissions_add(&walk->run->omissions, "model", models[i], "not a readable file");
        }
    }
    return series_list(walk->run->dir, SERIES_LOGGED, pass_artifact, walk, err);
}

enum status outgoing_files(struct outgoing *run, name_mend *mend, file_visit *visit, void *context,
                           struct error *err)
{
    struct file_walk walk = {run, mend, visit, context, json_object()};
    enum status status = walk_files(&walk, err);
    json_decref(walk.taken);
    return status;
}
