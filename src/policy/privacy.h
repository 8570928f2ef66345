/* Differential privacy: clipping changes and adding noise. docs/privacy.md has the rules.
 *
 * Only floating-point parameters move. Every other tensor keeps the values that the round began
 * with, as noise would ruin it and its plain mean would leak. Any thread. */
#ifndef ROUNDEL_POLICY_PRIVACY_H
#define ROUNDEL_POLICY_PRIVACY_H

#include "base/secret.h"
#include "policy/method.h"
#include "policy/rules.h"

/* Added to each round's means; the second only if the clip adapts. */
#define EPSILON_METRIC "privacy/epsilon"
#define CLIP_METRIC "privacy/clip"

struct privacy_secrets {
    struct secret draws; /* The same for every process of a run, so that none draws anew. */
    /* New in each process and never stored. Two sums with the same noise would give their
     * difference away, and a process that follows a repair or a backup may make a second. */
    struct secret noise;
};

/* For a simulation. */
struct privacy_secrets privacy_secrets_of_seed(uint64_t seed);

/* The lots of the round that follows so many releases: it draws a site if keystream_uniform_for its
 * name is below `sampling`. NULL if memory is short. */
struct keystream *privacy_draw(const struct privacy_secrets *secrets, uint32_t releases);

/* One round of central privacy. Making it again of the same updates gives the same bytes. */
struct release {
    const struct privacy_rule *rule;
    double clip;
    struct secret noise;
};

/* How many sites a round draws on average; sums are divided by it, whoever delivers. */
double privacy_expected_count(const struct privacy_rule *rule, uint32_t sites);

/* The deviation of the noise on an adapting clip's count. It must be above half of `noise`. */
double privacy_count_deviation(const struct privacy_rule *rule, uint32_t sites);

/* In the place of method_reduce, for the whole span; there may be no update at all. Gives the next
 * round's clip. */
enum status privacy_reduce(const struct aggregation *round, const struct release *release,
                           const struct sink *sink, double *out_clip, struct error *err);

/* Local privacy. Writes the blob that may leave a site in the place of `update`, which began with
 * `weights`: manifest_blob_bytes of layout_weights, without extras. Never use `noise` twice.
 * STATUS_MISMATCH as for update_open. */
enum status privacy_protect(const struct local_privacy *rule, const struct secret *noise,
                            const struct layout *layout, const struct blob *weights,
                            struct blob *update, const struct sink *sink, struct error *err);

/* The count that such a site reports: the power of two at or below its own, which is positive. */
uint64_t privacy_blur_examples(uint64_t examples);

#endif
