/* Small models and blobs, written down briefly. */
#ifndef ROUNDEL_TESTS_MODELS_H
#define ROUNDEL_TESTS_MODELS_H

#include "support.h"

#include <math.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tensor/layout.h"

/* One tensor; a list of them ends with {0}. Without `values` it holds zeros. */
struct spec {
    const char *name;
    enum dtype dtype;
    size_t rank;
    uint64_t shape[3];
    const void *values;
    enum role role;
    const char *tied_to;
};

#define SPECS(...) ((const struct spec[]){__VA_ARGS__, {0}})
#define VECTOR(tensor_name, type, length)                                                          \
    .name = (tensor_name), .dtype = (type), .rank = 1, .shape = {(length)}
#define FLOATS(...) .values = ((const float[]){__VA_ARGS__})

static inline void *allocate(size_t size)
{
    void *memory = calloc(1, size + 1);
    REQUIRE(memory != NULL, "out of memory");
    return memory;
}

static inline struct layout *unsealed_layout_of(const struct spec *specs)
{
    struct error err;
    struct layout *layout;
    ASSERT_OK(layout_create(&layout, &err));
    for (const struct spec *spec = specs; spec->name != NULL; spec++) {
        ASSERT_OK(layout_add(layout, spec->name, spec->dtype, spec->shape, spec->rank, spec->role,
                             spec->tied_to, &err));
    }
    return layout;
}

/* With one note, unless `key` is NULL. */
static inline struct layout *noted_layout_of(const struct spec *specs, const char *key,
                                             const char *value)
{
    struct error err;
    struct layout *layout = unsealed_layout_of(specs);
    if (key != NULL) {
        ASSERT_OK(layout_add_note(layout, key, value, &err));
    }
    ASSERT_OK(layout_seal(layout, &err));
    return layout;
}

static inline struct layout *layout_of(const struct spec *specs)
{
    return noted_layout_of(specs, NULL, NULL);
}

static inline void close_descriptor(void *fd)
{
    close(*(int *)fd);
    free(fd);
}

/* A blob of the first `size` bytes of the file `fd`, which it takes over. It has no digest. */
static inline struct blob *blob_of_descriptor(int fd, uint64_t size)
{
    struct error err;
    struct blob *blob;
    int *kept = allocate(sizeof *kept);
    *kept = fd;
    struct blob_parts parts = {.ref.size = size,
                               .name = "start.safetensors",
                               .fd = fd,
                               .release = close_descriptor,
                               .context = kept};
    ASSERT_OK(blob_create(&parts, &blob, &err));
    return blob;
}

/* An unnamed, sparse file of `size` bytes that starts with `bytes`. */
static inline int file_of(const void *bytes, size_t count, uint64_t size)
{
    struct error err;
    int fd = memfd_create("blob", MFD_CLOEXEC);
    REQUIRE(fd >= 0 && ftruncate(fd, (off_t)size) == 0, "cannot make a file");
    ASSERT_OK(file_write_at(fd, "blob", 0, bytes, count, &err));
    return fd;
}

/* In a file, so that every read goes through the caller's scratch. */
static inline struct blob *blob_of_bytes(const void *bytes, size_t size)
{
    return blob_of_descriptor(file_of(bytes, size, size), size);
}

/* A header as somebody else might write it, and `size` bytes of `data` or of zeros. */
static inline struct blob *blob_of_json(const char *json, const void *data, size_t size)
{
    struct error err;
    uint64_t length = strlen(json);
    int fd = file_of(&length, sizeof length, 8 + length + size);
    ASSERT_OK(file_write_at(fd, "blob", 8, json, length, &err));
    ASSERT_OK(file_write_at(fd, "blob", 8 + length, data, data != NULL ? size : 0, &err));
    return blob_of_descriptor(fd, 8 + length + size);
}

/* The file of `manifest`, with the values of those `specs` that it has. */
static inline int file_for(const struct manifest *manifest, const struct spec *specs)
{
    struct error err;
    size_t size;
    const void *header = manifest_header(manifest, &size);
    int fd = file_of(header, size, manifest_blob_bytes(manifest));
    for (const struct spec *spec = specs; spec->name != NULL; spec++) {
        const struct tensor *tensor = manifest_find(manifest, spec->name);
        if (tensor != NULL && spec->values != NULL) {
            ASSERT_OK(file_write_at(fd, "blob", tensor->offset, spec->values, tensor->bytes, &err));
        }
    }
    return fd;
}

static inline struct blob *blob_for(const struct manifest *manifest, const struct spec *specs)
{
    return blob_of_descriptor(file_for(manifest, specs), manifest_blob_bytes(manifest));
}

static inline struct manifest *unsealed_manifest_of(const struct spec *specs)
{
    struct error err;
    struct manifest *manifest;
    ASSERT_OK(manifest_create(&manifest, &err));
    for (const struct spec *spec = specs; spec->name != NULL; spec++) {
        ASSERT_OK(manifest_add(manifest, spec->name, spec->dtype, spec->shape, spec->rank, &err));
    }
    return manifest;
}

/* The canonical file of just these tensors. */
static inline struct blob *blob_of(const struct spec *specs)
{
    struct error err;
    struct manifest *manifest = unsealed_manifest_of(specs);
    ASSERT_OK(manifest_seal(manifest, &err));
    struct blob *blob = blob_for(manifest, specs);
    manifest_destroy(manifest);
    return blob;
}

/* Frees both. */
static inline void assert_written(struct buffer *written, struct blob *expected)
{
    struct error err;
    struct buffer wanted = {0};
    struct sink sink = buffer_sink(&wanted);
    ASSERT_OK(blob_copy(expected, 0, blob_ref(expected)->size, &sink, &err));
    assert_int_equal(written->size, wanted.size);
    assert_memory_equal(written->bytes, wanted.bytes, wanted.size);
    free(wanted.bytes);
    free(written->bytes);
    *written = (struct buffer){0};
    blob_release(expected);
}

#endif
