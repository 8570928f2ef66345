/* Every bound on what users and other machines may hand us. docs/limits.md lists them. */
#ifndef ROUNDEL_BASE_LIMITS_H
#define ROUNDEL_BASE_LIMITS_H

#include <stdint.h>

#define KIB UINT64_C(1024)
#define MIB (KIB * 1024)
#define GIB (MIB * 1024)

/* Names and text */
#define LIMIT_NAME_BYTES 63
#define LIMIT_TAGS 32
#define LIMIT_ADDRESS_BYTES 1024
#define LIMIT_REASON_BYTES 500
#define LIMIT_TRACEBACK_BYTES (16 * KIB)
#define LIMIT_LOG_LINE_BYTES (4 * KIB)
#define LIMIT_LOG_QUEUE_BYTES (8 * MIB)

/* Jobs and runs */
#define LIMIT_JOB_BYTES (256 * KIB)
#define LIMIT_JOB_DEPTH 32
#define LIMIT_JOB_VALUES 100000
#define LIMIT_INVITE_BYTES (4 * MIB)
#define LIMIT_ROUNDS 1000000000
#define LIMIT_SITES 10000000
#define LIMIT_DURATION_MS (INT64_C(366) * 24 * 3600 * 1000)

/* Models and updates */
#define LIMIT_TENSORS 1000000
#define LIMIT_TENSOR_RANK 32
#define LIMIT_TENSOR_NAME_BYTES 1024
#define LIMIT_HEADER_BYTES UINT64_C(100000000)
#define LIMIT_MODEL_BYTES (1024 * GIB)
#define LIMIT_EXTRA_BYTES (256 * MIB) /* Beyond twice the model. */
#define LIMIT_EXAMPLES (UINT64_C(1) << 40)
#define LIMIT_METRICS 1000
#define LIMIT_METRIC_NAME_BYTES 200

/* The wire */
#define LIMIT_MESSAGE_BYTES (900 * KIB)
#define LIMIT_RANGE_BYTES (8 * MIB)
#define LIMIT_CONNECTIONS 16384

/* Data sets and the built-in trainer */
#define LIMIT_DATA_BYTES (16 * GIB)
#define LIMIT_COLUMNS 100000
#define LIMIT_CELL_BYTES MIB
#define LIMIT_CLASSES 100000
#define LIMIT_LAYERS 256
#define LIMIT_TRAINER_PARAMETERS UINT64_C(1000000000)

#endif
