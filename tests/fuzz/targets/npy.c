/* An npy or npz file. A mutated member would fail its checksum, so each npy is also zipped here.
 * The array must fill the file, and zip and gzip change nothing. */
#include <zip.h>

#include "data/npy.h"
#include "datasets.h"

static struct buffer zip_as_inputs(const uint8_t *bytes, size_t size)
{
    zip_source_t *file = zip_source_buffer_create(NULL, 0, 0, NULL);
    zip_t *zip = zip_open_from_source(file, ZIP_TRUNCATE, NULL);
    CHECK(zip != NULL);
    zip_source_keep(file);
    CHECK(zip_file_add(zip, "x.npy", zip_source_buffer(zip, bytes, size, 0), 0) == 0);
    CHECK(zip_set_file_compression(zip, 0, ZIP_CM_STORE, 0) == 0 && zip_close(zip) == 0);
    struct buffer zipped = {0};
    char piece[4096];
    CHECK(zip_source_open(file) == 0);
    for (zip_int64_t got; (got = zip_source_read(file, piece, sizeof piece)) > 0;) {
        fuzz_append(&zipped, piece, (size_t)got);
    }
    zip_source_close(file);
    zip_source_free(file);
    return zipped;
}

static bool try_npy(const uint8_t *bytes, size_t size)
{
    const struct data_spec spec = {0};
    struct data_request request = request_of(&spec, ANSWERS_NONE, 0);
    struct dataset *dataset = parse_checked(&request, bytes, size);
    struct error err;
    struct ndarray array;
    if (ACCEPTS(npy_parse("input", bytes, size, &array, &err), STATUS_INVALID)) {
        CHECK(dataset == NULL ||
              array.bytes + dataset->count * dataset->width * array.element_bytes == bytes + size);
        check_as_answers(&array);
        struct buffer zipped = zip_as_inputs(bytes, size);
        check_reads_as(&request, zipped.bytes, zipped.size, dataset);
        free(zipped.bytes);
    }
    check_gzip_reads_as(&request, bytes, size, dataset);
    bool accepted = dataset != NULL;
    dataset_destroy(dataset);
    return accepted;
}

static bool try_npz(const uint8_t *bytes, size_t size)
{
    const struct data_spec spec = {0};
    struct data_request requests[] = {request_of(&spec, ANSWERS_CLASSES, 10),
                                      request_of(&spec, ANSWERS_NONE, 0)};
    requests[1].part = DATA_TEST;
    bool accepted = false;
    for (size_t i = 0; i < COUNT_OF(requests); i++) {
        struct dataset *dataset = parse_checked(&requests[i], bytes, size);
        accepted = accepted || dataset != NULL;
        dataset_destroy(dataset);
    }
    return accepted;
}

bool fuzz_one(const uint8_t *bytes, size_t size)
{
    if (size >= 6 && memcmp(bytes, "\x93NUMPY", 6) == 0) {
        return try_npy(bytes, size);
    }
    return size >= 2 && memcmp(bytes, "PK", 2) == 0 && try_npz(bytes, size);
}
