/* Calls to an MLflow server, with the login and certificates that its environment variables name.
 * No message shows a credential. One thread at a time. */
#ifndef ROUNDEL_EXCHANGE_MLFLOW_H
#define ROUNDEL_EXCHANGE_MLFLOW_H

#include <jansson.h>
#include <stdint.h>

#include "base/log.h"

struct mlflow;

/* An empty `url` stands for MLFLOW_TRACKING_URI. `notes` hears of calls that are tried again. */
enum status mlflow_open(const char *url, const struct logger *notes, struct mlflow **out,
                        struct error *err);
void mlflow_close(struct mlflow *server); /* NULL is fine. */

const char *mlflow_url(const struct mlflow *server);

/* The calls below give STATUS_NOT_FOUND for HTTP 404, and STATUS_BUSY for what exists already. The
 * caller releases `*out`, an object; `out` may be NULL. */

struct mlflow_parameter {
    const char *name;  /* NULL ends a list. */
    const char *value; /* NULL leaves it out. */
};

/* GET of a `method` such as "experiments/get-by-name". */
enum status mlflow_get(struct mlflow *server, const char *method,
                       const struct mlflow_parameter *query, json_t **out, struct error *err);

/* MLFLOW_ONCE is tried again only if the server says that it has not begun. */
enum mlflow_repeat { MLFLOW_ONCE, MLFLOW_REPEATABLE };

/* Releases `request`, which is NULL if memory was short. */
enum status mlflow_post(struct mlflow *server, const char *method, json_t *request,
                        enum mlflow_repeat repeat, json_t **out, struct error *err);

/* The file `name` below `root`, which is what follows "mlflow-artifacts:/" in a run's address. */
struct mlflow_artifact {
    const char *root;
    const char *name;
};

/* Sends `bytes`, or if that is NULL the start of the file `fd`. */
enum status mlflow_upload(struct mlflow *server, struct mlflow_artifact artifact, const void *bytes,
                          int fd, uint64_t size, struct error *err);
enum status mlflow_download(struct mlflow *server, struct mlflow_artifact artifact, json_t **out,
                            struct error *err);

/* Makes a name into a key, in place: a relative path in its plainest form, of few kinds of
 * characters. */
void mlflow_mend_key(char *name);

#endif
