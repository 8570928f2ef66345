/* A job file's text as editors save it and people paste it. Private to this folder. */
#ifndef ROUNDEL_JOB_SOURCE_H
#define ROUNDEL_JOB_SOURCE_H

#include "job/tree.h"

/* Yields UTF-8 without a byte order mark or NUL, whose lines end in "\n". The caller frees it. */
enum status source_decode(const struct tree *tree, const char *bytes, size_t size, char **out,
                          struct error *err);

uint32_t source_line_at(const char *text, size_t offset);

/* The next two give a cause and a remedy, or NULL if they see nothing amiss. */

/* For an unquoted scalar, in which YAML takes look-alikes of its own signs for letters. */
const char *source_scalar_slip(const char *scalar);

/* For a line that YAML refuses. */
const char *source_line_slip(const char *text, uint32_t line);

#endif
