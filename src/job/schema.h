/* Reading a tree by tables of keys. Private to this folder.
 *
 * One pass fills the job and builds its canonical JSON, which is itself a valid job with the same
 * meaning. So a new key is one row: storing, resuming and the site's view follow from it. */
#ifndef ROUNDEL_JOB_SCHEMA_H
#define ROUNDEL_JOB_SCHEMA_H

#include "job/job.h"
#include "job/tree.h"

struct reader {
    const struct tree *tree;
    const char *folder; /* Of the job file; NULL if the job comes from a run or an invite. */
    struct job *job;
    struct error *err;
    char key[128]; /* The one being read, such as "train.optimizer.eps". */
};

/* One value on its way into the job. */
struct slot {
    const struct field *field;
    const struct node *node;
    uint32_t line; /* Of its key. */
    void *to;
    json_t *canonical; /* Set by the reading, and the caller's even if that fails. Optional. */
};

struct field {
    const char *key;
    enum status (*read)(struct reader *reader, struct slot *slot);
    size_t offset;        /* From the enclosing section's own destination. */
    const char *fallback; /* The default as unquoted YAML; "" for a section's own defaults. */
    const char *example;  /* Makes the key required. */
    bool may_change;      /* On resume. Top level only. */
    bool first;           /* Read before unknown keys are refused, as it says which are meant. */
    /* Why the key makes no sense, given the rows above it, or NULL if it does. */
    const char *(*obstacle)(const struct job *job);

    /* For the readers below. */
    double min;
    double max;
    bool above_min;
    bool below_max;
    const char *zero;           /* A word that stands for 0. */
    const char *const *choices; /* By enum value, up to a NULL. "" cannot be chosen. */
    const struct section *section;
};

struct section {
    const struct field *fields; /* In reading order. */
    size_t count;
    const char *shorthand; /* The key that a lone scalar stands for, if any. */
    /* Checks across keys, and defaults that depend on other keys. Optional. */
    enum status (*finish)(struct reader *reader, struct slot *slot);
};

#define FIELDS(array) .fields = (array), .count = COUNT_OF(array)
#define IN_JOB(member) .offset = offsetof(struct job, member)
#define CHOICES(...) .choices = ((const char *const[]){__VA_ARGS__, NULL})

extern const struct section job_section;
extern const struct section model_section;
extern const struct section train_section;
extern const struct section data_section;
extern const struct section strategy_section; /* Without the strategy's own settings. */
extern const struct section selector_section; /* Likewise. */
extern const struct section async_section;
extern const struct section privacy_section;
extern const struct section sync_section;
extern const struct section swarm_section;
extern const struct section simulation_section;
extern const struct section compression_section;

/* NULL if there is no such row, or no section. */
const struct field *field_find(const struct section *section, const char *key);

/* Readers, with what they write. */
enum status read_section(struct reader *reader, struct slot *slot);
enum status read_switch(struct reader *reader, struct slot *slot); /* Or true, for its defaults. */
enum status read_count(struct reader *reader, struct slot *slot);  /* uint32_t */
enum status read_seed(struct reader *reader, struct slot *slot);   /* uint64_t */
enum status read_number(struct reader *reader, struct slot *slot); /* double */
enum status read_duration(struct reader *reader, struct slot *slot);    /* int64_t, in ms */
enum status read_choice(struct reader *reader, struct slot *slot);      /* an enum */
enum status read_word(struct reader *reader, struct slot *slot);        /* nothing: a choice */
enum status read_path(struct reader *reader, struct slot *slot);        /* char * */
enum status read_metric(struct reader *reader, struct slot *slot);      /* its name */
enum status read_model(struct reader *reader, struct slot *slot);       /* the job */
enum status read_strategy(struct reader *reader, struct slot *slot);    /* the job */
enum status read_compression(struct reader *reader, struct slot *slot); /* the job */
enum status read_selector(struct reader *reader, struct slot *slot);    /* the job */
enum status read_own_class(struct reader *reader, struct slot *slot);   /* struct own_class */

/* The name in `key: NAME` or `key: {name: NAME}`. */
const char *choice_name(const struct node *node);

/* Reads the slot's section, whose first row is `python`, with a further row for each of the named
 * one's settings. Those go to the doubles at `offset` in the job. */
enum status read_named_section(struct reader *reader, struct slot *slot,
                               const struct setting *settings, size_t count, size_t offset);

/* The row for a number that a strategy or a selector takes. */
struct field field_of_setting(const struct setting *setting, size_t offset);

/* Obstacles. */
const char *needs_layers(const struct job *job);
const char *needs_weights_averaged(const struct job *job);

/* For a section with the keys `metric` and `goal`: a goal that is left out follows from the name.
 */
enum status settle_goal(struct reader *reader, struct slot *slot, const char *metric,
                        bool *out_maximize);

/* What must hold between sections, once `sites` is known. `root` is the whole job. */
enum status check_network(struct reader *reader, const struct node *root);
enum status check_data(struct reader *reader, const struct node *root);
enum status check_strategy(struct reader *reader, const struct node *root);
enum status check_swarm(struct reader *reader, const struct node *root);
enum status check_selector(struct reader *reader, const struct node *root);
enum status check_privacy(struct reader *reader, const struct node *root);
enum status check_simulation(struct reader *reader, const struct node *root);

/* Sets `*out` if the job leaves `sites` to the file of its partition. */
enum status count_listed_clients(struct reader *reader, const struct node *root, size_t *out);

/* For writing readers. */

#define REFUSE(reader, line, ...) FAIL_AT((reader)->tree, (line), (reader)->err, __VA_ARGS__)

/* Writes `"KEY" cannot be VALUE; use ALLOWED`. */
void slot_complain(struct reader *reader, const struct slot *slot, const char *allowed, ...)
    PRINTF_LIKE(3, 4);
#define REFUSE_VALUE(reader, slot, ...)                                                            \
    (slot_complain((reader), (slot), __VA_ARGS__), STATUS_INVALID)

/* Finds the slot's value among `names`, or refuses it, listing them. */
enum status slot_choose(struct reader *reader, const struct slot *slot, const char *const *names,
                        size_t count, size_t *out);

/* Likewise, among the `choices` of its row. */
enum status slot_find_choice(struct reader *reader, const struct slot *slot, size_t *out);

/* These take over `json`, which is NULL if memory was short. */
enum status slot_keep(struct reader *reader, struct slot *slot, json_t *json);
enum status slot_put(struct reader *reader, struct slot *slot, const char *key, json_t *json);

/* Reads `entry` of the slot's map or list by `field` into `to`, and adds it to the slot's canonical
 * map or list. */
enum status slot_read_entry(struct reader *reader, struct slot *slot, const struct field *field,
                            const struct node_entry *entry, void *to);

/* Reads a default that depends on other keys, unless the slot's section has `key`. */
enum status slot_default(struct reader *reader, struct slot *slot, const char *key,
                         const char *text);

/* The line of `key` in `map`, or else of the map; and its value, or NULL. */
uint32_t key_line(const struct node *map, const char *key);
const struct node *key_value(const struct node *map, const char *key);

#endif
