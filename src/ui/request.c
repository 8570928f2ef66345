#include "ui/request.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/json_text.h"
#include "base/text.h"

const char *request_text(const struct request *request, const char *name)
{
    const char *text =
        MHD_lookup_connection_value(request->connection, MHD_GET_ARGUMENT_KIND, name);
    return text != NULL ? text : "";
}

static enum status refuse(const struct request *request, const char *name, struct error *err)
{
    return FAIL(err, STATUS_INVALID, "\"%s\" cannot be \"%.80s\"; check the link", name,
                request_text(request, name));
}

enum status request_count(const struct request *request, const char *name, uint64_t most,
                          uint64_t *out, struct error *err)
{
    const char *text = request_text(request, name);
    return text[0] == '\0' || (text_to_u64(text, out) && *out <= most) ? STATUS_OK
                                                                       : refuse(request, name, err);
}

enum status request_number(const struct request *request, const char *name, double *out,
                           struct error *err)
{
    const char *text = request_text(request, name);
    return text[0] == '\0' || (text_to_double(text, out) && isfinite(*out))
               ? STATUS_OK
               : refuse(request, name, err);
}

enum status request_axis(const struct request *request, enum axis *out, struct error *err)
{
    static const char *const names[AXIS_COUNT] = {"step", "wall", "simulated"};
    const char *text = request_text(request, "axis");
    for (enum axis axis = 0; axis < AXIS_COUNT; axis++) {
        if (strcmp(text, names[axis]) == 0) {
            *out = axis;
            return STATUS_OK;
        }
    }
    return text[0] == '\0' ? STATUS_OK : refuse(request, "axis", err);
}

enum status request_key(const struct request *request, struct series_key *out, struct error *err)
{
    const char *site = request_text(request, "site");
    const char *kind = request_text(request, "kind");
    uint64_t by_round = 0;
    TRY(request_count(request, "by_round", 1, &by_round, err));
    *out = (struct series_key){.name = request_text(request, "name"),
                               .site = site[0] != '\0' ? site : NULL,
                               .kind = VALUE_SCALAR,
                               .by_round = by_round != 0};
    while (kind[0] != '\0' && strcmp(kind, value_kind_name(out->kind)) != 0) {
        if (++out->kind == VALUE_KINDS) {
            return refuse(request, "kind", err);
        }
    }
    return out->site == NULL || name_is_valid(site) ? STATUS_OK : refuse(request, "site", err);
}

enum status request_send_file(struct request *request, int fd, uint64_t size, struct error *err)
{
    request->response = MHD_create_response_from_fd64(size, fd);
    if (request->response == NULL) {
        close(fd);
        return FAIL_MEMORY(err);
    }
    return STATUS_OK;
}

enum status write_json(FILE *out, const json_t *json, struct error *err)
{
    char *text = json_print(json, JSON_COMPACT | JSON_ENCODE_ANY);
    if (text == NULL && json != NULL) {
        return FAIL_MEMORY(err);
    }
    (void)fputs(text != NULL ? text : "null", out);
    free(text);
    return STATUS_OK;
}
