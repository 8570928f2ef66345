/* Telling from its first bytes what a file is. Any thread. */
#ifndef ROUNDEL_DATA_FORMAT_H
#define ROUNDEL_DATA_FORMAT_H

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

enum data_format { FORMAT_TEXT, FORMAT_GZIP, FORMAT_IDX, FORMAT_NPY, FORMAT_ZIP };

/* The remedy for every kind of spreadsheet. */
#define SAVE_AS_CSV "open it in the spreadsheet program and choose File, Save As, CSV"

/* Refuses formats that are not read, with the way to convert them. `name` is for messages. */
enum status format_detect(const char *name, const uint8_t *bytes, size_t size,
                          enum data_format *out, struct error *err);

#endif
