/* A run's row in the dashboard's table. Any thread. */
#ifndef ROUNDEL_UI_CARD_H
#define ROUNDEL_UI_CARD_H

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

/* STATUS_DAMAGED if one of the files that are read is a link, which may lead out of the run, or a
 * pipe or device, which may never end. A folder may come from anywhere. */
enum status card_check_files(const char *dir, struct error *err);

/* A JSON object, which the caller frees; NULL if memory is short. A run that cannot be read has the
 * state "damaged", and the cause as its reason. Only one that has ended is settled: the death of a
 * process changes no file. */
char *card_print(const char *id, const char *dir, uint64_t stamp, bool *out_settled);

/* A federation's job, less its config; NULL if it is not JSON. The caller releases it. */
enum status card_read_job(const char *dir, json_t **out, struct error *err);

#endif
