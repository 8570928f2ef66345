/* How a job says that data files are to be read. Plain data, owned by the job. */
#ifndef ROUNDEL_DATA_SPEC_H
#define ROUNDEL_DATA_SPEC_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct name_list {
    char **names;
    size_t count;
};

enum partition_kind {
    PARTITION_NONE,
    PARTITION_IID,
    PARTITION_DIRICHLET, /* Label skew, by `alpha`. */
    PARTITION_LABELS,    /* `labels` classes for each site. */
    PARTITION_QUANTITY,  /* Size skew, by `alpha`. */
    PARTITION_MAP,       /* FedScale's client map. */
};

struct partition_spec {
    enum partition_kind kind;
    double alpha;
    uint32_t labels;
    uint32_t size; /* If positive, every site draws so many examples. */

    /* A map, or a list of the sizes to draw. A site's view of the job has no `path`. */
    bool from_file;
    char *path;
    uint32_t min_examples; /* Clients in the file with fewer do not exist, */
    uint32_t max_examples; /* nor do those with more, unless this is 0. */
};

enum decimal_mark { DECIMAL_AUTO, DECIMAL_POINT, DECIMAL_COMMA };
enum missing_rule { MISSING_REFUSE, MISSING_DROP_ROW };

struct data_spec {
    char *label;               /* A table's column to predict; NULL for one named "label". */
    struct name_list features; /* Its input columns; none for all others, sorted by name. */
    struct name_list ignore;   /* Columns that are no input. */
    struct name_list classes;  /* In the order of the outputs; none for labels 0, 1, 2... */
    enum decimal_mark decimal;
    enum missing_rule missing;
    double holdout; /* The share of a site's rows kept for evaluation; 0 for none. */
    struct partition_spec partition;
};

#endif
