/* What is not a number: logged text, images, histograms and tables, artifacts and models. None of
 * it is ever sent as a type that a browser would run. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"
#include "store/names.h"
#include "track/series.h"
#include "ui/request.h"

static const char *const models[] = {RUN_BEST, RUN_MODEL};

struct steps {
    FILE *out;
    size_t count;
};

static enum status write_steps(void *context, const struct point *points, size_t count,
                               struct error *err)
{
    struct steps *steps = context;
    for (size_t i = 0; i < count; i++) {
        if (steps->count == LIMIT_UI_STEPS) {
            return FAIL(err, STATUS_CANCELLED, "the list is full");
        }
        (void)fprintf(steps->out, "%s%" PRId64, steps->count++ > 0 ? "," : "", points[i].step);
    }
    return STATUS_OK;
}

enum status answer_steps(struct request *request, struct error *err)
{
    struct series_key key;
    uint64_t skip = 0;
    TRY(request_key(request, &key, err));
    TRY(request_count(request, "skip", INT64_MAX, &skip, err));
    (void)fputc('[', request->out);
    enum status status =
        series_points(request->dir, &key, skip, write_steps, &(struct steps){request->out, 0}, err);
    (void)fputc(']', request->out);
    return status == STATUS_CANCELLED ? STATUS_OK : status;
}

enum status answer_item(struct request *request, struct error *err)
{
    struct series_key key;
    uint64_t index = 0;
    char *bytes;
    size_t size;
    TRY(request_key(request, &key, err));
    TRY(request_count(request, "index", INT64_MAX, &index, err));
    if (key.kind == VALUE_SCALAR || key.kind == VALUE_ARTIFACT) {
        return FAIL(err, STATUS_INVALID, "an item is a text, an image, a histogram or a table");
    }
    TRY(series_item(request->dir, &key, index, &bytes, &size, err));
    const char *image = key.kind == VALUE_IMAGE ? image_type(bytes, size) : NULL;
    request->type = image != NULL ? image : TYPE_TEXT;
    (void)fwrite(bytes, 1, size, request->out);
    free(bytes);
    return STATUS_OK;
}

static enum status open_artifact(struct request *request, int *out_fd, uint64_t *out_size,
                                 struct error *err)
{
    struct series_key key;
    TRY(request_key(request, &key, err));
    key.kind = VALUE_ARTIFACT;
    key.by_round = false;
    return series_artifact(request->dir, &key, out_fd, out_size, err);
}

enum status answer_artifact(struct request *request, struct error *err)
{
    int fd;
    uint64_t size;
    const char *name = request_text(request, "name");
    const char *slash = strrchr(name, '/');
    TRY(open_artifact(request, &fd, &size, err));
    text_copy(request->save_as, sizeof request->save_as, slash != NULL ? slash + 1 : name);
    request->type = TYPE_BYTES;
    return request_send_file(request, fd, size, err);
}

/* An image, or the beginning of a text. Of anything else nothing, as TYPE_BYTES. */
enum status answer_preview(struct request *request, struct error *err)
{
    int fd;
    uint64_t size;
    char head[LIMIT_UI_PREVIEW_BYTES];
    TRY(open_artifact(request, &fd, &size, err));
    size_t length = size < sizeof head ? size : sizeof head;
    enum status status = file_read_at(fd, "the artifact", 0, head, length, err);
    const char *image = status == STATUS_OK ? image_type(head, length) : NULL;
    if (image != NULL) {
        request->type = image;
        return request_send_file(request, fd, size, err);
    }
    close(fd);
    TRY(status);
    bool is_text = memchr(head, '\0', length) == NULL;
    request->type = is_text ? TYPE_TEXT : TYPE_BYTES;
    (void)fwrite(head, 1, is_text ? length : 0, request->out);
    return STATUS_OK;
}

static enum status open_model(const char *dir, const char *name, int *out_fd, uint64_t *out_size,
                              struct error *err)
{
    char path[PATH_MAX];
    struct stat info;
    TRY(path_join(path, dir, name, err));
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (fd < 0 && errno != ELOOP) {
        return FAIL_ERRNO(err, "cannot read %s", path);
    }
    if (fd < 0 || fstat(fd, &info) != 0 || !S_ISREG(info.st_mode) || fcntl(fd, F_SETFL, 0) != 0) {
        if (fd >= 0) {
            close(fd);
        }
        return FAIL(err, STATUS_NOT_FOUND, "%s is not a plain file; run `roundel repair`", path);
    }
    *out_fd = fd;
    *out_size = (uint64_t)info.st_size;
    return STATUS_OK;
}

void write_models(FILE *out, const char *dir)
{
    const char *separator = "";
    (void)fputc('[', out);
    for (size_t i = 0; i < COUNT_OF(models); i++) {
        int fd;
        uint64_t size;
        if (open_model(dir, models[i], &fd, &size, &(struct error){0}) == STATUS_OK) {
            close(fd);
            (void)fprintf(out, "%s{\"name\":\"%s\",\"size\":%" PRIu64 "}", separator, models[i],
                          size);
            separator = ",";
        }
    }
    (void)fputc(']', out);
}

enum status answer_model(struct request *request, struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(models); i++) {
        if (strcmp(request_text(request, "name"), models[i]) == 0) {
            int fd;
            uint64_t size;
            TRY(open_model(request->dir, models[i], &fd, &size, err));
            text_copy(request->save_as, sizeof request->save_as, models[i]);
            request->type = TYPE_BYTES;
            return request_send_file(request, fd, size, err);
        }
    }
    return FAIL(err, STATUS_NOT_FOUND, "a run's models are " RUN_MODEL " and " RUN_BEST);
}
