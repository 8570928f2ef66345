#include "data/format.h"

#include <string.h>

#include "base/text.h"
#include "data/encoding.h"
#include "data/idx.h"

#define MAGIC(text) text, sizeof(text) - 1

static const struct foreign {
    const char *magic;
    size_t length;
    const char *what;
    const char *remedy;
} foreigners[] = {
    {MAGIC("\xD0\xCF\x11\xE0"), "an Excel workbook or another Office file", SAVE_AS_CSV},
    {MAGIC("%PDF-"), "a PDF", "open the table that it was made from, and save that as CSV"},
    {MAGIC("PAR1\x15"), "a Parquet file", "save the table as CSV, as with pandas' to_csv"},
    {MAGIC("\x89HDF\r\n"), "an HDF5 file", "save the data as CSV or npz"},
    {MAGIC("SQLite format 3"), "an SQLite database", "export the table as CSV"},
    {MAGIC("<?xml"), "an XML document", SAVE_AS_CSV},
    {MAGIC("<html"), "a web page", SAVE_AS_CSV},
    {MAGIC("<!DOCTYPE"), "a web page", SAVE_AS_CSV},
    {MAGIC("\xFD\x37zXZ"), "compressed with xz", "unpack it first"},
    {MAGIC("\x28\xB5\x2F\xFD"), "compressed with zstd", "unpack it first"},
    {MAGIC("BZh91AY"), "compressed with bzip2", "unpack it first"},
    {MAGIC("version https://git-lfs"), "a Git LFS pointer", "fetch the data with `git lfs pull`"},
};

static bool starts_with(const uint8_t *bytes, size_t size, const char *magic, size_t length)
{
    return size >= length && memcmp(bytes, magic, length) == 0;
}

enum status format_detect(const char *name, const uint8_t *bytes, size_t size,
                          enum data_format *out, struct error *err)
{
    if (size == 0) {
        return FAIL(err, STATUS_INVALID, "%s is empty; check that it is the right file", name);
    }
    for (size_t i = 0; i < COUNT_OF(foreigners); i++) {
        if (starts_with(bytes, size, foreigners[i].magic, foreigners[i].length)) {
            return FAIL(err, STATUS_INVALID, "%s is %s; %s", name, foreigners[i].what,
                        foreigners[i].remedy);
        }
    }
    if (starts_with(bytes, size, MAGIC("\x1F\x8B"))) {
        *out = FORMAT_GZIP;
    } else if (starts_with(bytes, size, MAGIC("\x93NUMPY"))) {
        *out = FORMAT_NPY;
    } else if (starts_with(bytes, size, MAGIC("PK\3\4")) ||
               starts_with(bytes, size, MAGIC("PK\5\6"))) {
        *out = FORMAT_ZIP;
    } else if (idx_has_magic(bytes, size)) {
        *out = FORMAT_IDX;
    } else if (encoding_is_text(bytes, size)) {
        *out = FORMAT_TEXT;
    } else {
        return FAIL(err, STATUS_INVALID,
                    "%s is not a CSV, npz or IDX file; save the data as one of these", name);
    }
    return STATUS_OK;
}
