/* The three forms of a job: a file, a run's record and a site's view. */
#include "job/job.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/json_text.h"
#include "job/changes.h"
#include "job/combinations.h"
#include "job/schema.h"

static void free_strings(char **strings, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        free(strings[i]);
    }
    free(strings);
}

static void free_class(struct own_class *own)
{
    free(own->label);
    free(own->path);
    json_decref(own->settings);
}

void job_destroy(struct job *job)
{
    if (job == NULL) {
        return;
    }
    json_decref(job->config);
    json_decref(job->canonical);
    free(job->founders);
    free(job->method.weights);
    free_class(&job->own_strategy);
    free_class(&job->own_selector);
    free(job->model_path);
    free(job->simulation.devices.speeds.path);
    free(job->simulation.devices.availability.path);
    free(job->simulation.tagged);
    free(job->network.layers);
    free(job->data.label);
    free(job->data.partition.path);
    free_strings(job->data.features.names, job->data.features.count);
    free_strings(job->data.ignore.names, job->data.ignore.count);
    free_strings(job->data.classes.names, job->data.classes.count);
    free_strings(job->data_paths, job->data_path_count);
    free_strings(job->test_paths, job->test_path_count);
    free(job);
}

static enum status job_from_tree(const struct tree *tree, const char *folder, struct job **out,
                                 struct error *err)
{
    static const struct field whole = {.section = &job_section};
    struct job *job = calloc(1, sizeof *job);
    if (job == NULL) {
        return FAIL_MEMORY(err);
    }
    struct reader reader = {.tree = tree, .folder = folder, .job = job, .err = err};
    struct slot slot = {.field = &whole, .node = tree->root, .line = tree->root->line, .to = job};
    enum status status = read_section(&reader, &slot);
    job->canonical = slot.canonical;
    if (status == STATUS_OK && job_check_combinations(job, false, err) != STATUS_OK) {
        status = FAIL(err, STATUS_INVALID, "%s: %s", tree->source, err->message);
    }
    if (status != STATUS_OK) {
        job_destroy(job);
        return status;
    }
    *out = job;
    return STATUS_OK;
}

enum status job_read(const char *path, const char *const *changes, struct job **out,
                     struct error *err)
{
    char *bytes;
    size_t size;
    TRY(file_read(path, LIMIT_JOB_BYTES, &bytes, &size, err));
    struct tree tree = {.source = path};
    enum status status = tree_from_yaml(&tree, bytes, size, err);
    for (; status == STATUS_OK && changes != NULL && *changes != NULL; changes++) {
        status = tree_change(&tree, *changes, err);
    }
    if (status == STATUS_OK) {
        char folder[PATH_MAX];
        path_parent(folder, path);
        status = job_from_tree(&tree, folder, out, err);
    }
    tree_clear(&tree);
    free(bytes);
    return status;
}

static enum status job_from_json(json_t *json, const char *name, struct job **out,
                                 struct error *err)
{
    struct tree tree = {.source = name};
    enum status status = tree_from_json(&tree, json, err);
    if (status == STATUS_OK) {
        status = job_from_tree(&tree, NULL, out, err);
    }
    tree_clear(&tree);
    return status;
}

enum status job_to_text(const struct job *job, char **out, struct error *err)
{
    *out = json_print(job->canonical, JSON_COMPACT | JSON_SORT_KEYS);
    return *out != NULL ? STATUS_OK : FAIL_MEMORY(err);
}

enum status job_from_text(const char *text, const char *name, struct job **out, struct error *err)
{
    json_error_t problem;
    json_t *json = json_parse(text, strlen(text), JSON_REJECT_DUPLICATES, &problem);
    if (json == NULL) {
        if (json_ran_out_of_memory(&problem)) {
            return FAIL_MEMORY(err);
        }
        return FAIL(err, STATUS_INVALID,
                    "%s: the stored job is damaged (%s); restore it, or start a new run with --dir",
                    name, problem.text);
    }
    enum status status = job_from_json(json, name, out, err);
    json_decref(json);
    return status;
}

/* A site learns that there is such a class, and neither its file nor its settings. */
static bool hide_class(json_t *view, const char *key, const struct own_class *own)
{
    return own->label == NULL ||
           json_object_set_new(view, key, json_pack("{s:s}", "python", "own.py:Own")) == 0;
}

enum status job_to_site_view(const struct job *job, json_t **out, struct error *err)
{
    json_t *view = json_deep_copy(job->canonical);
    /* Jansson's copy can lack values if memory ran short. */
    if (!json_equal(job->canonical, view) || !hide_class(view, "strategy", &job->own_strategy) ||
        !hide_class(view, "selector", &job->own_selector)) {
        json_decref(view);
        return FAIL_MEMORY(err);
    }
    json_object_del(view, "config");
    json_object_del(view, "simulation");
    if (job->model_path != NULL) {
        json_object_del(view, "model");
    }
    json_object_del(json_object_get(view, "data"), "path");
    json_object_del(json_object_get(view, "data"), "test");
    json_t *partition = json_object_get(json_object_get(view, "data"), "partition");
    const char *file_key = job->data.partition.kind == PARTITION_MAP ? "file" : "sizes";
    if (job->data.partition.from_file && json_object_set(partition, file_key, json_true()) != 0) {
        json_decref(view);
        return FAIL_MEMORY(err);
    }
    *out = view;
    return STATUS_OK;
}

enum status job_from_site_view(json_t *view, const char *name, struct job **out, struct error *err)
{
    struct job *job;
    TRY(job_from_json(view, name, &job, err));
    /* What comes from another machine must not choose which files a site opens. */
    if (job->model_path != NULL || job->data_path_count > 0 || job->test_path_count > 0 ||
        job->data.partition.path != NULL || json_object_get(view, "simulation") != NULL) {
        job_destroy(job);
        return FAIL(err, STATUS_INVALID,
                    "%s: the job in an invite cannot name files; ask for a new invite", name);
    }
    *out = job;
    return STATUS_OK;
}
