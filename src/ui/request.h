/* One question from the page, and what answers it. The thread of its connection. */
#ifndef ROUNDEL_UI_REQUEST_H
#define ROUNDEL_UI_REQUEST_H

#include <microhttpd.h>
#include <stdio.h>

#include "base/metrics.h"
#include "track/chart.h"
#include "ui/catalog.h"

#define TYPE_JSON "application/json"
#define TYPE_TEXT "text/plain; charset=utf-8"
#define TYPE_BYTES "application/octet-stream"

struct request {
    struct MHD_Connection *connection;
    struct catalog *catalog;
    char dir[PATH_MAX]; /* Of the run that it names. */

    /* The answer is what is written to `out`, unless it is `response`. */
    FILE *out;
    struct MHD_Response *response;
    const char *type;  /* At first TYPE_JSON. */
    char save_as[256]; /* Unless it is empty, the browser saves the answer under this name. */
};

/* A parameter of the query; "" if it is missing. */
const char *request_text(const struct request *request, const char *name);

/* These leave `*out` as it is if the parameter is missing, and else refuse what they cannot use. */
enum status request_count(const struct request *request, const char *name, uint64_t most,
                          uint64_t *out, struct error *err);
enum status request_number(const struct request *request, const char *name, double *out,
                           struct error *err);
enum status request_axis(const struct request *request, enum axis *out, struct error *err);

/* From "name", "site", "kind" and "by_round". It borrows from the request. */
enum status request_key(const struct request *request, struct series_key *out, struct error *err);

/* Answers with the file, and takes over `fd`. */
enum status request_send_file(struct request *request, int fd, uint64_t size, struct error *err);

/* NULL is null. */
enum status write_json(FILE *out, const json_t *json, struct error *err);

enum status answer_runs(struct request *request, struct error *err);
enum status answer_run(struct request *request, struct error *err);
enum status answer_record(struct request *request, struct error *err);
enum status answer_status(struct request *request, struct error *err);
enum status answer_log(struct request *request, struct error *err);
enum status answer_chart(struct request *request, struct error *err);
enum status answer_csv(struct request *request, struct error *err);
enum status answer_sites(struct request *request, struct error *err);
enum status answer_steps(struct request *request, struct error *err);
enum status answer_item(struct request *request, struct error *err);
enum status answer_artifact(struct request *request, struct error *err);
enum status answer_preview(struct request *request, struct error *err);
enum status answer_model(struct request *request, struct error *err);

/* The run's model files that exist, as a JSON array of {"name", "size"}. */
void write_models(FILE *out, const char *dir);

#endif
