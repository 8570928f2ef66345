/* Every bound on what users and other machines may hand us. Each has a row in docs/limits.md, in
 * this order, and tests/system/test_limits.py fails if the two disagree. */
#ifndef ROUNDEL_BASE_LIMITS_H
#define ROUNDEL_BASE_LIMITS_H

#include <stdint.h>

#define KIB UINT64_C(1024)
#define MIB (KIB * 1024)
#define GIB (MIB * 1024)

/* Jobs */
#define LIMIT_JOB_BYTES (256 * KIB)
#define LIMIT_JOB_VALUES 100000
#define LIMIT_JOB_DEPTH 32
#define LIMIT_CONFIG_BYTES (256 * KIB) /* As JSON, which has to fit in one message. */
#define LIMIT_NAME_BYTES 63
#define LIMIT_ADDRESS_BYTES 1024
#define LIMIT_ROUNDS 1000000000
#define LIMIT_SITES 10000000
#define LIMIT_LOCAL_SITES 2000
#define LIMIT_SITE_WEIGHT 1000000000
#define LIMIT_STALENESS 100
#define LIMIT_DURATION_MS (INT64_C(366) * 24 * 3600 * 1000)

/* Invites */
#define LIMIT_INVITE_BYTES (4 * MIB)
#define LIMIT_TAGS 32

/* Models */
#define LIMIT_MODEL_BYTES (1024 * GIB)
#define LIMIT_TENSORS 1000000
#define LIMIT_TENSOR_RANK 32
#define LIMIT_TENSOR_NAME_BYTES 1024
#define LIMIT_HEADER_BYTES UINT64_C(100000000)
#define LIMIT_HEADER_ENTRY_BYTES (16 * KIB) /* The JSON of a tensor's dtype, shape and offsets. */
/* A layout blob has a note for each tensor, beside the layout's own. */
#define LIMIT_HEADER_NOTES (2 * (size_t)LIMIT_TENSORS)
#define LIMIT_NOTES 1000
#define LIMIT_NOTE_BYTES (8 * MIB)

/* Updates */
#define LIMIT_EXTRA_BYTES (256 * MIB) /* Beyond three times the weights. */
/* A header may be three times the canonical one, which allows for other writers' spacing and for an
 * extra tensor beside each of the model's, and then this much more. */
#define LIMIT_EXTRA_HEADER_BYTES MIB
#define LIMIT_EXAMPLES (UINT64_C(1) << 40)
#define LIMIT_METRICS 1000
#define LIMIT_METRIC_NAME_BYTES 200
#define LIMIT_REASON_BYTES 500
#define LIMIT_TRACEBACK_BYTES (16 * KIB)
#define LIMIT_PATCHES 8 /* The rounds that a site may be behind and still fetch only changes. */

/* Data files */
#define LIMIT_DATA_BYTES (16 * GIB)
/* Real data seldom packs to less than a twentieth, and a row repeated without end to a three
 * hundredth or less. Small files are exempt, since a column of equal labels packs as well. */
#define LIMIT_UNPACK_RATIO 200
#define LIMIT_UNPACK_FREE_BYTES (256 * MIB)
#define LIMIT_COLUMNS 100000
#define LIMIT_ROW_CELLS (2 * LIMIT_COLUMNS) /* The inputs, and as many columns that are none. */
#define LIMIT_TITLE_ROWS 100                /* The header is among so many rows with text. */
#define LIMIT_CELL_BYTES MIB
#define LIMIT_COLUMN_NAME_BYTES 1024
#define LIMIT_NUMBER_BYTES 400 /* The largest double has 309 digits. */
#define LIMIT_CLASSES 100000
#define LIMIT_LABEL_BYTES 1024
#define LIMIT_ARRAY_RANK 4
/* With the magic string and the length field. NumPy itself stops at 10,000 characters. */
#define LIMIT_NPY_HEADER_BYTES 16384
#define LIMIT_ALPHA 1e6
/* Redrawing ends at whichever comes first. A step is one example or one share. */
#define LIMIT_PARTITION_DRAWS 1000
#define LIMIT_PARTITION_STEPS 50000000
#define LIMIT_CLIENT_EXAMPLES 100000000
#define LIMIT_MAP_ROWS 1000000000
#define LIMIT_TRACE_BYTES (256 * MIB)
#define LIMIT_PICKLE_VALUES 32000000
#define LIMIT_TRACE_FIELDS 32
#define LIMIT_TRACE_WINDOWS 16000000

/* The built-in trainer */
#define LIMIT_LAYERS 256
#define LIMIT_LAYER_OUTPUTS 1000000
#define LIMIT_KERNEL 1024 /* Also stride and padding. */
#define LIMIT_TRAINER_PARAMETERS UINT64_C(1000000000)
/* The values that one example takes up in all layers together. With LIMIT_LANES it keeps every
 * offset within the 32 bits of a struct term. */
#define LIMIT_ACTIVATIONS (UINT64_C(1) << 25)
#define LIMIT_LANES 64
#define LIMIT_STEPS 1000000000 /* Also epochs, and examples in a batch. */
#define LIMIT_RATE 1e6         /* Of learning and of weight decay. */

/* Privacy */
#define LIMIT_CLIP 1e12 /* And its inverse is the least. */
#define LIMIT_NOISE 1e6
#define LIMIT_BUDGET 1e9

/* Strategies */
#define LIMIT_KRUM_UPDATES 2000 /* In a round: their distances make a square table. */
#define LIMIT_MEDIAN_ITERATIONS 1000
#define LIMIT_FAIRNESS 20 /* The power of a loss must stay within float64. */

/* The log */
#define LIMIT_LOG_LINE_BYTES (4 * KIB)
/* For each site, and for the run's own lines; some sites share an allowance. */
#define LIMIT_LOG_LINES_PER_S 1000
#define LIMIT_LOG_BURST_LINES 10000
#define LIMIT_LOG_QUEUE_BYTES (8 * MIB)
#define LIMIT_LOG_DISK_BYTES (64 * MIB) /* Beyond it, the oldest lines go. */

/* Tracking */
#define LIMIT_TRACK_QUEUE_BYTES (128 * MIB)
#define LIMIT_TRACK_ITEM_BYTES (32 * MIB)
#define LIMIT_TRACK_SMALL_FILE_BYTES MIB
#define LIMIT_TRACK_FILES 256
#define LIMIT_TRACK_FLUSH_MS 5000
#define LIMIT_TRACK_CLOSE_MS 60000
#define LIMIT_FEED_BYTES (256 * KIB)
#define LIMIT_SERIES 1000000
#define LIMIT_RECORD_BYTES (4 * MIB)
#define LIMIT_SEARCH_DEPTH 6

/* The network */
#define LIMIT_MESSAGE_BYTES (900 * KIB)
#define LIMIT_RANGE_BYTES (64 * MIB)
#define LIMIT_APPLICATION_BYTES (8 * KIB)
#define LIMIT_DECISION_BYTES (2 * LIMIT_MESSAGE_BYTES + 4 * KIB) /* The welcome is quoted. */
#define LIMIT_CHALLENGE_MS 60000
#define LIMIT_STALL_MS 15000
#define LIMIT_CONNECTIONS 16384
#define LIMIT_STRANGERS 2048
#define LIMIT_STRANGER_MS 10000
#define LIMIT_SERVER_THREADS 8
#define LIMIT_PAGE_CONNECTIONS 32 /* To --prometheus. */
#define LIMIT_PAGE_IDLE_S 5

/* Through an MQTT broker */
#define LIMIT_FRAME_BYTES (64 * KIB)
#define LIMIT_SMALLEST_FRAME_BYTES KIB
#define LIMIT_WINDOW_BYTES MIB
#define LIMIT_WINDOWS_BYTES (8 * MIB) /* The streams of one lane share it. */
#define LIMIT_SMALLEST_WINDOW_BYTES (16 * KIB)
#define LIMIT_STREAMS_PER_SITE 4 /* In each lane. */
#define LIMIT_BROKER_MS 10000

/* A swarm */
#define LIMIT_PEERS 256
#define LIMIT_VOTERS 7
#define LIMIT_DECREE_METRICS_BYTES (256 * KIB) /* A decree has to fit in one message. */
#define LIMIT_SCRATCH_MEMORY_BYTES (256 * MIB) /* Further slices and shards go to files. */
#define LIMIT_LEASE_MS 30000
#define LIMIT_PEER_SERVER_THREADS 4
#define LIMIT_SOURCES 8
#define LIMIT_JOINS 3
#define LIMIT_BARS 4096

/* Relays */
#define LIMIT_BELOW_RELAY 3000 /* Their invites have to fit in one message. */

/* A simulation */
#define LIMIT_WORKERS 1024
#define LIMIT_CLIENTS_AT_ONCE 100000
#define LIMIT_OVERCOMMIT 10
#define LIMIT_CANDIDATES 10000                   /* That a selector chooses among. */
#define LIMIT_SIMULATED_MEMORY_BYTES (256 * MIB) /* Further updates go to the spool. */
/* In a row, without a good update between them, and beyond those that a round asks. */
#define LIMIT_CLIENT_FAILURES 20
#define LIMIT_CLIENT_MISSES 10000
#define LIMIT_FALSE_STARTS                                                                         \
    3 /* In a row, of a worker's processes that end before their first task. */
#define LIMIT_RANK_SILENCE_MS 12000

/* The dashboard */
#define LIMIT_UI_RUNS 100000
#define LIMIT_UI_ROW_CONFIG_BYTES (8 * KIB)
#define LIMIT_UI_ROW_METRICS 100
#define LIMIT_UI_SERIES 10000
#define LIMIT_UI_BUCKETS 4000
#define LIMIT_UI_STEPS 10000
#define LIMIT_UI_PREVIEW_BYTES (64 * KIB)
#define LIMIT_UI_LOG_LINES 500
#define LIMIT_UI_ROUNDS 100
#define LIMIT_UI_SITES 100
#define LIMIT_UI_SPANS 1000
#define LIMIT_UI_REQUEST_BYTES (256 * KIB)
#define LIMIT_UI_CONNECTIONS 128
#define LIMIT_UI_IDLE_S 60

/* Exports and imports */
#define LIMIT_EXPORT_SITES 1000
#define LIMIT_EXCHANGE_RECORD_BYTES                                                                \
    (256 * MIB) /* Text grows up to fivefold when it is escaped.                                   \
                 */
#define LIMIT_IMPORT_JSON_BYTES (32 * MIB)
#define LIMIT_IMPORT_CELLS 1000000
#define LIMIT_IMPORT_IMAGES 100000
#define LIMIT_MLFLOW_ANSWER_BYTES (128 * MIB)
#define LIMIT_MLFLOW_SILENCE_S 60
#define LIMIT_MLFLOW_ATTEMPTS 5

/* The run folder */
#define LIMIT_SPOOL_SMALL_BYTES (2 * MIB) /* Larger updates always go to a file. */
#define LIMIT_SPOOL_ARENA_BYTES (32 * MIB)
#define LIMIT_STORED_JOB_BYTES (64 * MIB)
#define LIMIT_KEY_BYTES (64 * KIB)
#define LIMIT_INVITE_ID_BYTES KIB
#define LIMIT_TIMELINE_BYTES (4 * MIB) /* Then a new file begins, and the one before is kept. */
#define LIMIT_TIMELINE_QUEUE_BYTES MIB
#define LIMIT_LIVE_STATUS_BYTES ((uint64_t)LIMIT_SITES * (LIMIT_NAME_BYTES + 4) + MIB)

#endif
