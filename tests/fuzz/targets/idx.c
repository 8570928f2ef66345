/* An IDX file, as images and as labels. The array must fill the file, and gzip change nothing. */
#include "data/idx.h"
#include "datasets.h"

bool fuzz_one(const uint8_t *bytes, size_t size)
{
    struct error err;
    struct ndarray array;
    bool parsed = ACCEPTS(idx_parse("input", bytes, size, &array, &err), STATUS_INVALID);
    if (parsed) {
        uint64_t declared;
        MUST(idx_declared_size("input", bytes, size, &declared, &err));
        CHECK(declared == size);
        check_as_answers(&array);
    } else if (!idx_has_magic(bytes, size) && (size == 0 || bytes[0] != 0x1F)) {
        return false; /* Neither IDX nor gzip, so another target's. */
    }
    const struct data_spec spec = {0};
    struct data_request request = request_of(&spec, ANSWERS_NONE, 0);
    struct dataset *dataset = parse_checked(&request, bytes, size);
    check_gzip_reads_as(&request, bytes, size, dataset);
    if (parsed && dataset != NULL) {
        size_t elements = dataset->count * dataset->width;
        CHECK(dataset->count == array.shape[0]);
        CHECK(array.bytes + elements * array.element_bytes == bytes + size);
        CHECK(dataset->pixels == NULL || array.rank == 4 ||
              memcmp(dataset->pixels, array.bytes, elements) == 0);
    }
    bool accepted = dataset != NULL;
    dataset_destroy(dataset);
    return accepted;
}
