/* A run is one event file, with one event for each value. The file is its own record of what was
 * delivered, and is only appended to, so that a running TensorBoard follows it. */
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/file.h"
#include "base/json_text.h"
#include "exchange/events.h"
#include "exchange/outgoing.h"
#include "store/listing.h"
#include "track/journal.h"
#include "track/series.h"

#define CONSOLE_TAG "roundel/console"
#define ABOUT_TAG "roundel/run"
#define HPARAMS_TAG "_hparams_/session_start_info"
#define NO_PLACE "TensorBoard has no place for that"

/* TensorBoard shows ten texts of a tag, so lines go in blocks. */
enum { CONSOLE_BLOCK_BYTES = 256 * 1024 };

struct board {
    struct outgoing *run;
    const char *folder;
    char name[NAME_MAX];
    char path[PATH_MAX];
    FILE *file;
    struct proto event;
    size_t summary; /* Where these two begin in it. */
    size_t datum;
    json_t *delivered;
    int64_t delivered_line; /* The step of a block is the id of its last line. */
    struct proto block;
    struct point block_end;
};

static void begin_event(struct board *board, const char *tag, const struct point *point)
{
    board->event.buffer.size = 0;
    proto_double(&board->event, EVENT_WALL_TIME, point->time_s);
    proto_integer(&board->event, EVENT_STEP, point->step);
    board->summary = proto_begin(&board->event, EVENT_SUMMARY);
    board->datum = proto_begin(&board->event, SUMMARY_VALUE);
    proto_text(&board->event, DATUM_TAG, tag);
}

static enum status write_event(struct board *board, FILE *out, struct error *err)
{
    if (board->event.failed) {
        return FAIL_MEMORY(err);
    }
    event_write(out, &board->event.buffer);
    return ferror(out) ? FAIL_ERRNO(err, "cannot write %s", board->path) : STATUS_OK;
}

static enum status end_event(struct board *board, FILE *out, struct error *err)
{
    proto_end(&board->event, board->datum);
    proto_end(&board->event, board->summary);
    return write_event(board, out, err);
}

static void add_plugin(struct proto *out, const char *name, const struct buffer *content)
{
    size_t metadata = proto_begin(out, DATUM_METADATA);
    size_t plugin = proto_begin(out, METADATA_PLUGIN);
    proto_text(out, PLUGIN_NAME, name);
    proto_bytes(out, PLUGIN_CONTENT, content->bytes, content->size);
    proto_end(out, plugin);
    proto_end(out, metadata);
}

/* Strings follow, and then proto_end. */
static size_t begin_strings(struct proto *out, const size_t *shape, size_t rank)
{
    add_plugin(out, "text", &(struct buffer){0});
    size_t array = proto_begin(out, DATUM_TENSOR);
    proto_integer(out, ARRAY_DTYPE, DT_STRING);
    size_t begun = proto_begin(out, ARRAY_SHAPE);
    for (size_t i = 0; i < rank; i++) {
        size_t dimension = proto_begin(out, SHAPE_DIMENSION);
        proto_integer(out, DIMENSION_SIZE, (int64_t)shape[i]);
        proto_end(out, dimension);
    }
    proto_end(out, begun);
    return array;
}

/* TensorBoard reads text as Markdown, where indented lines stay as they are. */
static void add_text(struct proto *out, struct piece text)
{
    size_t array = begin_strings(out, NULL, 0);
    size_t string = proto_begin(out, ARRAY_STRINGS);
    const char *bytes = text.bytes;
    for (size_t i = 0; i < text.size; i++) {
        if (i == 0 || bytes[i - 1] == '\n' || (bytes[i - 1] == '\r' && bytes[i] != '\n')) {
            proto_raw(out, "    ", 4);
        }
        proto_raw(out, &bytes[i], 1);
    }
    proto_end(out, string);
    proto_end(out, array);
}

/* Whatever Markdown could act on becomes a character reference. */
static void add_cell(struct proto *out, const json_t *cell)
{
    char *text = json_is_null(cell) ? strdup("") : outgoing_text(cell);
    out->failed = out->failed || text == NULL;
    size_t string = proto_begin(out, ARRAY_STRINGS);
    for (const char *at = text; at != NULL && *at != '\0'; at++) {
        char spelling[8] = {*at};
        if (json_is_string(cell) && strchr("\\`*_[]<>&#|\n\r", *at) != NULL) {
            (void)snprintf(spelling, sizeof spelling, "&#%d;", *at);
        }
        proto_raw(out, spelling, strlen(spelling));
    }
    proto_end(out, string);
    free(text);
}

static void add_table(struct proto *out, const json_t *table)
{
    const json_t *columns = json_object_get(table, "columns");
    const json_t *rows = json_object_get(table, "rows");
    size_t shape[] = {json_array_size(rows) + 1, json_array_size(columns)};
    size_t array = begin_strings(out, shape, COUNT_OF(shape));
    for (size_t row = 0; row < shape[0]; row++) {
        for (size_t column = 0; column < shape[1]; column++) {
            add_cell(out,
                     json_array_get(row > 0 ? json_array_get(rows, row - 1) : columns, column));
        }
    }
    proto_end(out, array);
}

/* The sums are those of the bins' middles. */
static void add_histogram(struct proto *out, const json_t *histogram)
{
    const json_t *edges = json_object_get(histogram, "edges");
    const json_t *counts = json_object_get(histogram, "counts");
    size_t begun = proto_begin(out, DATUM_HISTOGRAM);
    double high = json_number_value(json_array_get(edges, 0));
    double sums[3] = {0};
    proto_double(out, BINS_MIN, high);
    for (size_t i = 0; i < json_array_size(counts); i++) {
        double low = high;
        high = json_number_value(json_array_get(edges, i + 1));
        double middle = low / 2 + high / 2;
        double count = json_number_value(json_array_get(counts, i));
        proto_double(out, BINS_LIMITS, high);
        proto_double(out, BINS_COUNTS, count);
        sums[0] += count;
        sums[1] += count * middle;
        sums[2] += count * middle * middle;
    }
    proto_double(out, BINS_MAX, high);
    proto_double(out, BINS_TOTAL, sums[0]);
    proto_double(out, BINS_SUM, sums[1]);
    proto_double(out, BINS_SQUARES, sums[2]);
    proto_end(out, begun);
}

static void add_image(struct proto *out, struct piece file)
{
    enum { PNG_SIZES_AT = 16 };
    uint32_t sizes[2];
    size_t begun = proto_begin(out, DATUM_IMAGE);
    if (file.size >= PNG_SIZES_AT + sizeof sizes && memcmp(file.bytes, "\x89PNG", 4) == 0) {
        memcpy(sizes, (const char *)file.bytes + PNG_SIZES_AT, sizeof sizes);
        proto_integer(out, IMAGE_WIDTH, ntohl(sizes[0]));
        proto_integer(out, IMAGE_HEIGHT, ntohl(sizes[1]));
    }
    proto_bytes(out, IMAGE_ENCODED, file.bytes, file.size);
    proto_end(out, begun);
}

static enum status write_value(void *context, const struct outgoing_value *value, struct error *err)
{
    struct board *board = context;
    enum value_kind kind = value->key->kind;
    begin_event(board, value->name, &value->point);
    if (kind == VALUE_SCALAR) {
        proto_float(&board->event, DATUM_SIMPLE, (float)value->point.value);
    } else if (kind == VALUE_TEXT) {
        add_text(&board->event, value->item);
    } else if (kind == VALUE_IMAGE) {
        add_image(&board->event, value->item);
    } else {
        json_t *json = json_parse_lenient(value->item.bytes, value->item.size);
        if (json == NULL) {
            return FAIL_MEMORY(err);
        }
        (kind == VALUE_TABLE ? add_table : add_histogram)(&board->event, json);
        json_decref(json);
    }
    board->run->outcome->written++;
    return end_event(board, board->file, err);
}

static enum status write_block(struct board *board, struct error *err)
{
    struct buffer *lines = &board->block.buffer;
    if (board->block.failed || lines->size == 0) {
        return board->block.failed ? FAIL_MEMORY(err) : STATUS_OK;
    }
    begin_event(board, CONSOLE_TAG, &board->block_end);
    add_text(&board->event, (struct piece){lines->bytes, lines->size});
    lines->size = 0;
    return end_event(board, board->file, err);
}

static enum status add_line(void *context, const struct journal_line *line, struct error *err)
{
    struct board *board = context;
    if (line->id <= board->delivered_line) {
        board->run->outcome->present += line->id > 0;
        return STATUS_OK;
    }
    if (line->site != NULL) {
        proto_raw(&board->block, line->site, strlen(line->site));
        proto_raw(&board->block, ": ", 2);
    }
    proto_raw(&board->block, line->text, strlen(line->text));
    proto_raw(&board->block, "\n", 1);
    board->block_end = (struct point){.step = line->id, .time_s = line->time_s};
    board->run->outcome->written++;
    return board->block.buffer.size >= CONSOLE_BLOCK_BYTES ? write_block(board, err) : STATUS_OK;
}

static void add_hparam(struct proto *out, const char *name, const json_t *value)
{
    size_t entry = proto_begin(out, SESSION_HPARAM);
    proto_text(out, HPARAM_NAME, name);
    size_t begun = proto_begin(out, HPARAM_VALUE);
    if (json_is_number(value)) {
        proto_double(out, HPARAM_NUMBER, json_number_value(value));
    } else if (json_is_boolean(value)) {
        proto_integer(out, HPARAM_BOOLEAN, json_is_true(value));
    } else {
        char *text = outgoing_text(value);
        out->failed = out->failed || text == NULL;
        proto_text(out, HPARAM_STRING, text != NULL ? text : "");
        free(text);
    }
    proto_end(out, begun);
    proto_end(out, entry);
}

static enum status write_hparams(struct board *board, FILE *out, struct error *err)
{
    json_t *settings;
    TRY(outgoing_settings(board->run, '.', &settings, err));
    struct proto content = {0};
    size_t session = proto_begin(&content, HPARAMS_SESSION_START);
    const char *name;
    json_t *value;
    json_object_foreach (settings, name, value) {
        add_hparam(&content, name, value);
    }
    proto_end(&content, session);
    begin_event(board, HPARAMS_TAG, &(struct point){.time_s = board->run->born_s});
    add_plugin(&board->event, "hparams", &content.buffer);
    json_decref(settings);
    free(content.buffer.bytes);
    return content.failed ? FAIL_MEMORY(err) : end_event(board, out, err);
}

/* The events that open the file. They are the same each time, unless the config or tags change. */
static enum status write_head(struct board *board, FILE *out, struct error *err)
{
    const struct run_card *card = &board->run->card;
    proto_double(&board->event, EVENT_WALL_TIME, board->run->born_s);
    proto_text(&board->event, EVENT_FILE_VERSION, "brain.Event:2");
    TRY(write_event(board, out, err));
    if (json_object_size(board->run->config) > 0) {
        TRY(write_hparams(board, out, err));
    }
    json_t *about =
        json_pack("{ss ss sO}", "name", card->name, "project", card->project, "tags", card->tags);
    char *text = json_print(about, 0);
    json_decref(about);
    if (text == NULL) {
        return FAIL_MEMORY(err);
    }
    begin_event(board, ABOUT_TAG, &(struct point){.time_s = board->run->born_s});
    add_text(&board->event, (struct piece){text, strlen(text)});
    free(text);
    return end_event(board, out, err);
}

static enum status cut_at(struct board *board, off_t size, struct error *err)
{
    return fseeko(board->file, size, SEEK_SET) == 0 && ftruncate(fileno(board->file), size) == 0
               ? STATUS_OK
               : FAIL_ERRNO(err, "cannot write %s", board->path);
}

/* Notes what the file has after its head, and cuts it off at the first record that is not whole. */
static enum status read_delivered(struct board *board, struct error *err)
{
    for (;;) {
        enum event_outcome outcome;
        off_t whole = ftello(board->file);
        TRY(event_read(board->file, board->path, &board->event.buffer, &outcome, err));
        if (outcome != EVENT_READ) {
            return cut_at(board, whole, err);
        }
        struct piece event = {board->event.buffer.bytes, board->event.buffer.size};
        struct piece datum =
            proto_find(proto_find(event, EVENT_SUMMARY).bytes, SUMMARY_VALUE).bytes;
        struct piece tag = proto_find(datum, DATUM_TAG).bytes;
        struct point point = {.step = (int64_t)proto_find(event, EVENT_STEP).integer,
                              .time_s = proto_find(event, EVENT_WALL_TIME).real};
        char name[OUTGOING_NAME_SIZE] = "";
        if (tag.size > 0 && tag.size < sizeof name) {
            memcpy(name, tag.bytes, tag.size);
        }
        if (strcmp(name, CONSOLE_TAG) == 0) {
            board->delivered_line = point.step;
        } else {
            TRY(outgoing_note(board->delivered, name, &point, err));
        }
    }
}

static enum status write_values(struct board *board, struct error *err)
{
    static const char *const reserved[] = {CONSOLE_TAG, ABOUT_TAG, HPARAMS_TAG, NULL};
    struct outgoing_visitor visitor = {NULL, write_value, board, board->delivered, reserved};
    return outgoing_values(board->run, &visitor, err);
}

/* STATUS_MISMATCH if the file does not begin as it now would. */
static enum status carry_on(struct board *board, struct piece head, struct error *err)
{
    for (size_t i = 0; i < head.size; i++) {
        if (getc(board->file) != ((const uint8_t *)head.bytes)[i]) {
            return STATUS_MISMATCH;
        }
    }
    TRY(read_delivered(board, err));
    return write_values(board, err);
}

static enum status start_over(struct board *board, struct piece head, struct error *err)
{
    if (ftello(board->file) > 0) {
        log_write(board->run->notes, LOG_INFO, NULL,
                  "%s is written anew, as it differs from the run; restart any TensorBoard that "
                  "shows it",
                  board->path);
    }
    json_object_clear(board->delivered);
    board->delivered_line = 0;
    board->run->outcome->written = board->run->outcome->present = 0;
    TRY(cut_at(board, 0, err));
    (void)fwrite(head.bytes, 1, head.size, board->file);
    return write_values(board, err);
}

static enum status omit_file(void *context, const struct outgoing_file *file, struct error *err)
{
    (void)err;
    struct outgoing *run = context;
    omissions_add(&run->omissions, "file", file->name, NO_PLACE);
    return STATUS_OK;
}

static enum status write_file(struct board *board, struct error *err)
{
    struct outgoing *run = board->run;
    char *head = NULL;
    size_t size = 0;
    FILE *memory = open_memstream(&head, &size);
    enum status status = memory != NULL ? write_head(board, memory, err) : FAIL_MEMORY(err);
    if (memory != NULL && fclose(memory) != 0) {
        status = FAIL_MEMORY(err);
    }
    if (status == STATUS_OK) {
        status = carry_on(board, (struct piece){head, size}, err);
    }
    if (status == STATUS_MISMATCH) {
        status = start_over(board, (struct piece){head, size}, err);
    }
    free(head);
    TRY(status);
    TRY(journal_read(run->dir, add_line, board, err));
    TRY(write_block(board, err));
    if (json_object_size(run->record) > 0) {
        omissions_add(&run->omissions, "record", "command, git and packages", NO_PLACE);
    }
    return outgoing_files(run, NULL, omit_file, run, err);
}

static enum status check_entry(void *context, const char *name, struct error *err)
{
    const struct board *board = context;
    if (strstr(name, EVENTS_SIGN) == NULL || strcmp(name, board->name) == 0) {
        return STATUS_OK;
    }
    return FAIL(err, STATUS_INVALID,
                "%s has the events of another run, which TensorBoard would mix with these; name a "
                "folder for each run",
                board->folder);
}

static enum status open_file(struct board *board, struct error *err)
{
    (void)snprintf(board->name, sizeof board->name, "events.out." EVENTS_SIGN ".%.0f.roundel-%.16s",
                   board->run->born_s, board->run->id);
    TRY(dir_create(board->folder, err));
    TRY(listing_each(board->folder, check_entry, board, err));
    TRY(path_join(board->path, board->folder, board->name, err));
    int fd = open(board->path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
    if (fd < 0) {
        return FAIL_ERRNO(err, "cannot write %s", board->path);
    }
    board->file = fdopen(fd, "r+");
    if (board->file == NULL) {
        close(fd);
        return FAIL_MEMORY(err);
    }
    return flock(fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK
               ? STATUS_OK
               : FAIL(err, STATUS_BUSY, "another export is writing to %s; let it end first",
                      board->folder);
}

enum status export_tensorboard(struct outgoing *run, const char *folder, struct error *err)
{
    if (folder[0] == '\0') {
        return FAIL(err, STATUS_INVALID, "the target lacks a folder; give tensorboard:FOLDER");
    }
    struct board board = {.run = run, .folder = folder, .delivered = json_object()};
    enum status status = open_file(&board, err);
    if (status == STATUS_OK) {
        status = write_file(&board, err);
    }
    if (board.file != NULL && fclose(board.file) != 0 && status == STATUS_OK) {
        status = FAIL_ERRNO(err, "cannot write %s", board.path);
    }
    json_decref(board.delivered);
    free(board.event.buffer.bytes);
    free(board.block.buffer.bytes);
    text_clean(run->outcome->place, sizeof run->outcome->place, folder);
    return status;
}
