#include "track/media.h"

#include <arpa/inet.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "base/json_text.h"
#include "base/text.h"
#include "track/series.h"

enum { BINS = 64 };

static const char png_signature[] = "\x89PNG\r\n\x1a\n";

static bool starts_with(const void *bytes, size_t size, const char *prefix)
{
    return size >= strlen(prefix) && memcmp(bytes, prefix, strlen(prefix)) == 0;
}

const char *image_type(const void *bytes, size_t size)
{
    if (starts_with(bytes, size, png_signature)) {
        return "image/png";
    }
    if (starts_with(bytes, size, "\xff\xd8\xff")) {
        return "image/jpeg";
    }
    return starts_with(bytes, size, "GIF8") ? "image/gif" : NULL;
}

/* Frames the `size` bytes that already lie at `at` + 8, and returns the end. */
static uint8_t *frame_section(uint8_t *at, const char type[4], size_t size)
{
    uint32_t word = htonl((uint32_t)size);
    memcpy(at, &word, 4);
    memcpy(at + 4, type, 4);
    word = htonl((uint32_t)crc32(0, at + 4, (uInt)size + 4));
    return mempcpy(at + 8 + size, &word, 4);
}

/* Each row begins with filter 1, under which a byte is stored less its left neighbour's. */
static void filter_rows(const struct picture *picture, const uint8_t *pixels, uint8_t *out)
{
    size_t row_bytes = (size_t)picture->width * picture->channels;
    for (uint32_t y = 0; y < picture->height; y++, pixels += row_bytes) {
        *out++ = 1;
        for (size_t x = 0; x < row_bytes; x++) {
            *out++ =
                (uint8_t)(pixels[x] - (x >= picture->channels ? pixels[x - picture->channels] : 0));
        }
    }
}

enum status media_png(struct piece body, char **out, size_t *out_size, struct error *err)
{
    enum { HEADER_BYTES = 13, FRAMING_BYTES = 8 + 3 * 12 + HEADER_BYTES };
    static const uint8_t colour_types[] = {0, 0, 4, 2, 6}; /* By the number of channels. */
    struct picture picture;
    memcpy(&picture, body.bytes, sizeof picture);
    size_t rows_bytes = body.size - sizeof picture + picture.height;
    uLongf packed_bytes = compressBound(rows_bytes);
    uint8_t *rows = malloc(rows_bytes);
    uint8_t *file = calloc(1, FRAMING_BYTES + packed_bytes);
    bool made = rows != NULL && file != NULL;
    if (made) {
        filter_rows(&picture, (const uint8_t *)body.bytes + sizeof picture, rows);
        uint8_t *at = mempcpy(file, png_signature, 8);
        memcpy(at + 8, (uint32_t[]){htonl(picture.width), htonl(picture.height)}, 8);
        at[16] = 8; /* Bits in a channel. */
        at[17] = colour_types[picture.channels];
        at = frame_section(at, "IHDR", HEADER_BYTES);
        made = compress2(at + 8, &packed_bytes, rows, rows_bytes, Z_BEST_SPEED) == Z_OK;
        frame_section(frame_section(at, "IDAT", packed_bytes), "IEND", 0);
    }
    free(rows);
    if (!made) {
        free(file);
        return FAIL_MEMORY(err);
    }
    *out = (char *)file;
    *out_size = FRAMING_BYTES + packed_bytes;
    return STATUS_OK;
}

static double sample_at(struct piece body, size_t index)
{
    double value;
    memcpy(&value, (const char *)body.bytes + index * sizeof value, sizeof value);
    return value;
}

/* The last bin whose lower edge is not above `value`. */
static size_t find_bin(const double *edges, size_t bins, double value)
{
    size_t low = 0;
    for (size_t high = bins; high - low > 1;) {
        size_t middle = (low + high) / 2;
        *(edges[middle] <= value ? &low : &high) = middle;
    }
    return low;
}

enum status media_histogram(struct piece body, char **out, size_t *out_size, struct error *err)
{
    size_t count = body.size / sizeof(double);
    size_t finite = 0;
    double low = 0;
    double high = 0;
    for (size_t i = 0; i < count; i++) {
        double value = sample_at(body, i);
        if (isfinite(value)) {
            low = finite == 0 || value < low ? value : low;
            high = finite++ == 0 || value > high ? value : high;
        }
    }
    size_t bins = low < high ? BINS : 1;
    double edges[BINS + 1] = {low};
    for (size_t bin = 1; bin <= bins; bin++) {
        double share = (double)bin / (double)bins;
        edges[bin] = fmin(fmax(low * (1 - share) + high * share, edges[bin - 1]), high);
    }
    size_t counts[BINS] = {0};
    for (size_t i = 0; i < count; i++) {
        double value = sample_at(body, i);
        counts[find_bin(edges, bins, value)] += isfinite(value) ? 1 : 0;
    }
    size_t size = (size_t)(BINS + 2) * 2 * DOUBLE_TEXT_SIZE;
    char *text = calloc(1, size);
    if (text == NULL) {
        return FAIL_MEMORY(err);
    }
    for (size_t bin = 0; bin <= bins; bin++) {
        char number[DOUBLE_TEXT_SIZE];
        text_append(text, size, "%s%s", bin == 0 ? "{\"edges\":[" : ",",
                    text_from_double(edges[bin], number));
    }
    for (size_t bin = 0; bin < bins; bin++) {
        text_append(text, size, "%s%zu", bin == 0 ? "],\"counts\":[" : ",", counts[bin]);
    }
    text_append(text, size, "],\"non_finite\":%zu}", count - finite);
    *out = text;
    *out_size = strlen(text);
    return STATUS_OK;
}

static bool is_number(const json_t *json)
{
    return json_is_number(json);
}

static bool is_text(const json_t *json)
{
    return json_is_string(json);
}

static bool is_cell(const json_t *json)
{
    return !json_is_array(json) && !json_is_object(json);
}

static bool is_list(const json_t *json, size_t size, bool (*fits)(const json_t *json))
{
    bool good = json_is_array(json) && json_array_size(json) == size;
    for (size_t i = 0; good && i < size; i++) {
        good = fits(json_array_get(json, i));
    }
    return good;
}

static bool is_histogram(const json_t *json)
{
    const json_t *counts = json_object_get(json, "counts");
    size_t bins = json_array_size(counts);
    return is_list(counts, bins, is_number) &&
           is_list(json_object_get(json, "edges"), bins + 1, is_number);
}

static bool is_table(const json_t *json)
{
    const json_t *columns = json_object_get(json, "columns");
    const json_t *rows = json_object_get(json, "rows");
    bool good = is_list(columns, json_array_size(columns), is_text) && json_is_array(rows);
    for (size_t i = 0; good && i < json_array_size(rows); i++) {
        good = is_list(json_array_get(rows, i), json_array_size(columns), is_cell);
    }
    return good;
}

const char *media_fault(enum value_kind kind, const void *bytes, size_t size)
{
    if (kind == VALUE_TEXT) {
        return text_is_utf8(bytes, size) ? NULL : "its text is not UTF-8";
    }
    if (kind == VALUE_IMAGE) {
        return image_type(bytes, size) != NULL ? NULL : "it is not a PNG, JPEG or GIF file";
    }
    json_t *json = json_parse(bytes, size, JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, NULL);
    bool good = kind == VALUE_TABLE ? is_table(json) : is_histogram(json);
    json_decref(json);
    if (good) {
        return NULL;
    }
    return kind == VALUE_TABLE
               ? "a table needs named columns, and in each row a number or text for each"
               : "a histogram needs counts, and one edge more";
}
