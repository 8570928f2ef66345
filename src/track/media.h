/* Images, histograms and tables in their stored form. Any thread. */
#ifndef ROUNDEL_TRACK_MEDIA_H
#define ROUNDEL_TRACK_MEDIA_H

#include "base/error.h"
#include "track/entry.h"

struct picture {
    uint32_t height;
    uint32_t width;
    uint32_t channels;
};

/* From the body of an ENTRY_PIXELS or ENTRY_SAMPLES. The caller frees `*out`. */
enum status media_png(struct piece body, char **out, size_t *out_size, struct error *err);
enum status media_histogram(struct piece body, char **out, size_t *out_size, struct error *err);

/* NULL if `bytes` has the form that values.h gives for `kind`; else what is wrong. */
const char *media_fault(enum value_kind kind, const void *bytes, size_t size);

#endif
