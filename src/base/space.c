#include "base/space.h"

#include <assert.h>
#include <stdlib.h>

#include "base/bulk.h"
#include "base/file.h"

enum status filling_write(void *context, const void *bytes, size_t size, struct error *err)
{
    struct filling *filling = context;
    uint64_t offset = filling->filled;
    assert(size <= filling->place.ref.size - offset);
    filling->filled += size;
    if (filling->hasher != NULL) {
        hasher_add(filling->hasher, bytes, size);
    }
    if (filling->place.memory == NULL) {
        return file_write_at(filling->place.fd, filling->place.name, offset, bytes, size, err);
    }
    bulk_store((char *)filling->place.memory + offset, bytes, size, offset);
    return STATUS_OK;
}

static enum status take_heap(const struct blob_ref *ref, const char *name, struct blob_parts *out,
                             struct error *err)
{
    void *memory = malloc(ref->size + 1);
    *out = (struct blob_parts){*ref, name, memory, -1, free, memory};
    return memory != NULL ? STATUS_OK : FAIL_MEMORY(err);
}

enum status space_fill(const struct space *space, uint64_t most_bytes, const char *name,
                       const struct blob_source *source, struct blob **out, struct error *err)
{
    struct filling filling = {0};
    struct blob_parts *place = &filling.place;
    struct blob_ref most = {.size = most_bytes};
    TRY(space != NULL ? space->take(space->context, &most, name, place, err)
                      : take_heap(&most, name, place, err));
    filling.hasher = hasher_create();
    enum status status =
        filling.hasher != NULL
            ? source->write(source->context, &(struct sink){filling_write, &filling}, err)
            : FAIL_MEMORY(err);
    if (status == STATUS_OK) {
        place->ref = (struct blob_ref){hasher_digest(filling.hasher), filling.filled};
        status = blob_create(place, out, err);
    } else {
        place->release(place->context);
    }
    hasher_destroy(filling.hasher);
    return status;
}

static enum status write_blob(void *blob, const struct sink *sink, struct error *err)
{
    return blob_copy(blob, 0, blob_ref(blob)->size, sink, err);
}

struct blob_source blob_as_source(const struct blob *blob)
{
    return (struct blob_source){write_blob, (void *)blob};
}
