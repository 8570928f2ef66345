/* Turns the labels of one file into class numbers. One thread at a time. */
#ifndef ROUNDEL_DATA_CLASSES_H
#define ROUNDEL_DATA_CLASSES_H

#include "data/dataset.h"

struct classes;

/* `unit` is what places in the file are called in messages: "line" or "example". */
enum status classes_create(const struct data_request *request, const char *unit,
                           struct classes **out, struct error *err);
void classes_destroy(struct classes *classes); /* NULL is fine. */

/* Whether the job lists a class that is spelled like `label`. */
bool classes_has_name(const struct classes *classes, const char *label);

/* Whether the job lists classes, and none of them is a number. */
bool classes_are_words(const struct classes *classes);

/* The class of a label whose value is `number`, or NaN if it is text. A label that has none gives
 * 0, and makes classes_check fail: only then are all the labels known that the job should list. */
uint32_t classes_assign(struct classes *classes, const char *label, double number, size_t place);

enum status classes_check(const struct classes *classes, struct error *err);

#endif
