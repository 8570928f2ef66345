/* A run's model and state, moved on round by round as a swarm does it. */
#ifndef ROUNDEL_TESTS_POLICY_COURSE_H
#define ROUNDEL_TESTS_POLICY_COURSE_H

#include "tensor/models.h"

#include "policy/method.h"

enum { COURSE_SITES = 4, COURSE_SHARDS = 8, WHOLE = 1 << 16 };

struct course {
    struct method method;
    struct layout *layout;
    struct blob *weights;
    struct blob *state;
    uint32_t cuts[COURSE_SHARDS]; /* Where each shard but the last ends; 0 ends the list. */
    bool in_memory;               /* The updates, which are otherwise in files. */
    struct error err;
};

struct sender {
    const char *name;
    uint64_t examples;
    const struct spec *values;
};

#define SENDERS(...) ((const struct sender[]){__VA_ARGS__, {0}})

static inline struct course course_of(struct method method, const struct spec *model)
{
    struct course course = {.method = method, .layout = layout_of(model)};
    course.weights = blob_for(layout_weights(course.layout), model);
    return course;
}

static inline void course_clear(struct course *course)
{
    layout_destroy(course->layout);
    blob_release(course->weights);
    blob_release(course->state);
}

static inline struct blob *blob_of_buffer(struct buffer *buffer)
{
    struct error err;
    struct blob *blob;
    ASSERT_OK(blob_adopt(buffer->bytes, buffer->size, "a blob", &blob, &err));
    *buffer = (struct buffer){0};
    return blob;
}

static inline struct update *slice_from(const struct course *course, const struct sender *sender,
                                        struct span span)
{
    struct error err;
    struct blob *blob = blob_for(layout_weights(course->layout), sender->values);
    if (course->in_memory) {
        struct buffer copy = {0};
        struct sink sink = buffer_sink(&copy);
        ASSERT_OK(blob_copy(blob, 0, blob_ref(blob)->size, &sink, &err));
        blob_release(blob);
        blob = blob_of_buffer(&copy);
    }
    struct update *update;
    struct blob *slice;
    ASSERT_OK(update_open(blob, course->layout, course->weights, &update, &err));
    ASSERT_OK(update_slice(update, span, &slice, &err));
    if (course->in_memory && span.begin < span.end) {
        assert_ptr_equal(blob_memory(slice), (const char *)blob_memory(blob) + span.begin);
    }
    update_close(update);
    blob_release(blob);
    ASSERT_OK(update_open_slice(slice, course->layout, span, &update, &err));
    blob_release(slice);
    return update;
}

static inline struct blob *shard_from(const struct course *course, const struct sender *senders,
                                      struct span span)
{
    struct error err;
    struct weighted_update updates[COURSE_SITES];
    size_t count = 0;
    for (; senders[count].name != NULL; count++) {
        updates[count] =
            (struct weighted_update){.site = senders[count].name,
                                     .examples = senders[count].examples,
                                     .update = slice_from(course, &senders[count], span)};
    }
    struct buffer shard = {0};
    struct sink sink = buffer_sink(&shard);
    ASSERT_OK(method_reduce(
        &(struct aggregation){&course->method, course->layout, updates, count, course->weights},
        span, &sink, &err));
    for (size_t i = 0; i < count; i++) {
        update_close((struct update *)updates[i].update);
    }
    return blob_of_buffer(&shard);
}

static inline enum status course_round(struct course *course, const struct sender *senders)
{
    struct shard shards[COURSE_SHARDS];
    size_t count = 0;
    for (uint32_t begin = 0; begin < WHOLE; count++) {
        uint32_t end = course->cuts[count] > 0 ? course->cuts[count] : WHOLE;
        struct span span = span_of_share(course->layout, begin, end, WHOLE);
        shards[count] = (struct shard){span, shard_from(course, senders, span)};
        begin = end;
    }
    struct advance advance = {
        &course->method, course->layout, course->weights, course->state, shards, count, 0};
    while (senders[advance.update_count].name != NULL) {
        advance.update_count++;
    }
    struct buffer weights = {0};
    struct buffer state = {0};
    struct sink sinks[] = {buffer_sink(&weights), buffer_sink(&state)};
    enum status status = method_write_weights(&advance, &sinks[0], &course->err);
    if (status == STATUS_OK && method_has_step(&course->method)) {
        status = method_write_state(&advance, &sinks[1], &course->err);
    }
    if (status == STATUS_OK) {
        blob_release(course->weights);
        blob_release(course->state);
        course->weights = blob_of_buffer(&weights);
        course->state = state.size > 0 ? blob_of_buffer(&state) : NULL;
    }
    free(weights.bytes);
    free(state.bytes);
    for (size_t i = 0; i < count; i++) {
        blob_release((struct blob *)shards[i].blob);
    }
    return status;
}

#define COURSE_ROUND(course, ...)                                                                  \
    REQUIRE(course_round((course), SENDERS(__VA_ARGS__)) == STATUS_OK, "%s", (course)->err.message)

static inline void course_read(const struct course *course, const char *name, void *out)
{
    struct error err;
    const struct tensor *tensor = manifest_find(layout_weights(course->layout), name);
    ASSERT_OK(blob_read(course->weights, tensor->offset, out, tensor->bytes, &err));
}

#endif
