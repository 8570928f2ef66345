/* A model that the built-in trainer made, ready to score new data. One thread at a time. */
#ifndef ROUNDEL_NODE_PREDICTOR_H
#define ROUNDEL_NODE_PREDICTOR_H

#include "job/job.h"
#include "nn/trainer.h"

struct predictor {
    struct job *job;
    struct dataset *inputs; /* Without examples; see inputs.h. */
    struct trainer *trainer;
};

/* `dir` is a run's folder, live or not, or a site's. Close the predictor also on failure. */
enum status predictor_open(struct predictor *predictor, const char *dir, bool best,
                           struct error *err);
void predictor_close(struct predictor *predictor);

/* Reads examples that suit the model; of a folder or an npz with both parts, the test part. */
enum status predictor_read(const struct predictor *predictor, const char *path,
                           const struct logger *logger, struct dataset **out, struct error *err);

#endif
