/* The points that a run on an MLflow server has. MLflow's file store keeps a point as often as it
 * is sent, and its SQL store reads a whole history for each batch that repeats one. One thread at a
 * time. */
#ifndef ROUNDEL_EXCHANGE_MLFLOW_POINTS_H
#define ROUNDEL_EXCHANGE_MLFLOW_POINTS_H

#include "base/digest.h"
#include "exchange/mlflow.h"

/* Zero it to start. */
struct mlflow_points {
    struct digest *digests;
    size_t count;
    size_t capacity;
    json_t *counts; /* By key. */
};

void mlflow_points_clear(struct mlflow_points *points);

/* Replaces what `points` held. */
enum status mlflow_points_fetch(struct mlflow_points *points, struct mlflow *server,
                                const char *run_id, struct error *err);

/* `metric` has "key", "step", "timestamp" and "value". */
bool mlflow_points_have(const struct mlflow_points *points, const json_t *metric);

#endif
