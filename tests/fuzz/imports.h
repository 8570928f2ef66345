/* Runs an import's reader without a run folder, and checks each value that it would store. */
#ifndef ROUNDEL_TESTS_FUZZ_IMPORTS_H
#define ROUNDEL_TESTS_FUZZ_IMPORTS_H

#include "base/file.h"
#include "exchange/incoming.h"
#include "fuzz.h"

typedef enum status import_reader(struct incoming *run, const char *path, struct error *err);

/* A new folder, which the caller removes. */
void fuzz_folder(char out[PATH_MAX]);

/* Whether `read` accepts `path`. It may write in `scratch`. */
bool fuzz_import(import_reader *read, const char *path, const char *scratch);

#endif
