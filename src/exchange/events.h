/* TensorBoard's event files: records with checksums, and the field numbers of what they hold. Any
 * thread. */
#ifndef ROUNDEL_EXCHANGE_EVENTS_H
#define ROUNDEL_EXCHANGE_EVENTS_H

#include <stdio.h>

#include "exchange/proto.h"

/* What is in the name of every event file. */
#define EVENTS_SIGN "tfevents"

enum { EVENT_WALL_TIME = 1, EVENT_STEP, EVENT_FILE_VERSION, EVENT_GRAPH, EVENT_SUMMARY };
enum { SUMMARY_VALUE = 1 };
enum {
    DATUM_TAG = 1, /* A datum is a Summary.Value. */
    DATUM_SIMPLE = 2,
    DATUM_IMAGE = 4,
    DATUM_HISTOGRAM = 5,
    DATUM_TENSOR = 8,
    DATUM_METADATA = 9,
};
enum { IMAGE_HEIGHT = 1, IMAGE_WIDTH = 2, IMAGE_ENCODED = 4 };
enum { BINS_MIN = 1, BINS_MAX, BINS_TOTAL, BINS_SUM, BINS_SQUARES, BINS_LIMITS, BINS_COUNTS };
enum { METADATA_PLUGIN = 1 };
enum { PLUGIN_NAME = 1, PLUGIN_CONTENT };
enum {
    ARRAY_DTYPE = 1, /* An array is a TensorProto. */
    ARRAY_SHAPE = 2,
    ARRAY_CONTENT = 4,
    ARRAY_FLOATS = 5,
    ARRAY_DOUBLES = 6,
    ARRAY_INT32S = 7,
    ARRAY_STRINGS = 8,
    ARRAY_INT64S = 10,
};
enum { DT_FLOAT = 1, DT_DOUBLE = 2, DT_INT32 = 3, DT_STRING = 7, DT_INT64 = 9 };
enum { SHAPE_DIMENSION = 2, DIMENSION_SIZE = 1 };
enum { HPARAMS_SESSION_START = 3, SESSION_HPARAM = 1, HPARAM_NAME = 1, HPARAM_VALUE = 2 };
enum { HPARAM_NUMBER = 2, HPARAM_STRING, HPARAM_BOOLEAN };

/* A failure shows in ferror. */
void event_write(FILE *out, const struct buffer *event);

enum event_outcome {
    EVENT_READ,
    EVENT_SKIPPED, /* It has a wrong checksum or passes the limit, but the next may be good. */
    EVENT_END,
    EVENT_CUT, /* The file ends within a record, or what follows is none. */
};

/* Reads the next record in place of what `event` held. `name` is for messages. */
enum status event_read(FILE *in, const char *name, struct buffer *event, enum event_outcome *out,
                       struct error *err);

#endif
