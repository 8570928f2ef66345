#include "data/idx.h"

#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/text.h"

static const struct idx_type {
    uint8_t code;
    enum element_kind kind;
    size_t bytes;
} types[] = {
    {0x08, ELEMENT_UNSIGNED, 1}, {0x09, ELEMENT_SIGNED, 1}, {0x0B, ELEMENT_SIGNED, 2},
    {0x0C, ELEMENT_SIGNED, 4},   {0x0D, ELEMENT_FLOAT, 4},  {0x0E, ELEMENT_FLOAT, 8},
};

static const struct idx_type *find_type(const uint8_t *bytes, size_t size)
{
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        if (size >= 4 && bytes[0] == 0 && bytes[1] == 0 && bytes[2] == types[i].code) {
            return &types[i];
        }
    }
    return NULL;
}

bool idx_has_magic(const uint8_t *bytes, size_t size)
{
    return find_type(bytes, size) != NULL;
}

static enum status parse_header(const char *name, const uint8_t *bytes, size_t size,
                                struct ndarray *out, struct error *err)
{
    const struct idx_type *type = find_type(bytes, size);
    if (type == NULL) {
        return FAIL(err, STATUS_INVALID, "%s is not an IDX file; check that it is the right file",
                    name);
    }
    size_t rank = bytes[3];
    if (rank < 1 || rank > LIMIT_ARRAY_RANK) {
        return FAIL(err, STATUS_INVALID, "%s has %zu dimensions; save it with 1 to %d", name, rank,
                    LIMIT_ARRAY_RANK);
    }
    if (size < 4 + 4 * rank) {
        return FAIL(err, STATUS_INVALID, "%s is cut short in its header; copy it again", name);
    }
    *out = (struct ndarray){.name = name,
                            .kind = type->kind,
                            .element_bytes = type->bytes,
                            .big_endian = true,
                            .from_idx = true,
                            .rank = rank,
                            .bytes = bytes + 4 + 4 * rank};
    for (size_t i = 0; i < 4 * rank; i++) {
        out->shape[i / 4] = out->shape[i / 4] << 8 | bytes[4 + i];
    }
    return STATUS_OK;
}

enum status idx_declared_size(const char *name, const uint8_t *bytes, size_t size, uint64_t *out,
                              struct error *err)
{
    struct ndarray array;
    TRY(parse_header(name, bytes, size, &array, err));
    TRY(ndarray_size(&array, out, err));
    *out += (uint64_t)(array.bytes - bytes);
    return STATUS_OK;
}

enum status idx_parse(const char *name, const uint8_t *bytes, size_t size, struct ndarray *out,
                      struct error *err)
{
    TRY(parse_header(name, bytes, size, out, err));
    return ndarray_check_size(out, size - (size_t)(out->bytes - bytes), err);
}

/* Whether there is a file at `path`, or else with ".gz", which is then added. */
static bool find_file(char path[PATH_MAX])
{
    struct stat info;
    if (stat(path, &info) == 0 && !S_ISDIR(info.st_mode)) {
        return true;
    }
    text_append(path, PATH_MAX, ".gz");
    return stat(path, &info) == 0 && !S_ISDIR(info.st_mode);
}

enum status idx_find_images(const char *folder, enum data_part part, char out[PATH_MAX],
                            struct error *err)
{
    static const struct {
        enum data_part part;
        const char *name;
    } names[] = {
        {DATA_TRAIN, "train-images-idx3-ubyte"}, {DATA_TRAIN, "train-images.idx3-ubyte"},
        {DATA_TEST, "t10k-images-idx3-ubyte"},   {DATA_TEST, "t10k-images.idx3-ubyte"},
        {DATA_TEST, "test-images-idx3-ubyte"},   {DATA_TEST, "test-images.idx3-ubyte"},
    };
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        TRY(path_join(out, folder, names[i].name, err));
        if (names[i].part == part && find_file(out)) {
            return STATUS_OK;
        }
    }
    return FAIL(err, STATUS_NOT_FOUND,
                "%s is a folder without %s-images-idx3-ubyte or its .gz; name the data file itself",
                folder, part == DATA_TRAIN ? "train" : "t10k");
}

enum status idx_find_labels(const char *images_path, char out[PATH_MAX], struct error *err)
{
    text_copy(out, PATH_MAX, images_path);
    char *slash = strrchr(out, '/');
    char *name = slash != NULL ? slash + 1 : out;
    char *word = strstr(name, "images");
    if (word == NULL) {
        return FAIL(err, STATUS_NOT_FOUND,
                    "%s: cannot tell which file holds its labels; name the two like "
                    "train-images-idx3-ubyte and train-labels-idx1-ubyte, and give the first",
                    images_path);
    }
    for (const char *letter = "labels"; *letter != '\0'; letter++) {
        *word++ = *letter;
    }
    char *rank = strstr(word, "idx");
    if (rank != NULL && rank[3] >= '2' && rank[3] <= '4') {
        rank[3] = '1';
    }
    size_t length = strlen(out);
    if (strcmp(out + length - 3, ".gz") == 0) {
        length -= 3;
        out[length] = '\0';
    }
    if (find_file(out)) {
        return STATUS_OK;
    }
    out[length] = '\0';
    return FAIL(err, STATUS_NOT_FOUND, "%s has no labels; put %s or its .gz beside it", images_path,
                name);
}
