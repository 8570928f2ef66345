#include "ui/dashboard.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/digest.h"
#include "base/text.h"
#include "net/gate.h"
#include "ui/assets.h"
#include "ui/guard.h"
#include "ui/request.h"

/* The page runs only its own scripts, and cannot turn a string into markup even by mistake. */
#define PAGE_POLICY                                                                                \
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "                    \
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "            \
    "require-trusted-types-for 'script'"
/* For all that holds users' bytes, should somebody open it by itself. */
#define ANSWER_POLICY "default-src 'none'; frame-ancestors 'none'; sandbox allow-downloads"

struct dashboard {
    struct guard guard;
    char cookie[32]; /* Its name. Cookies do not go by port, so the name has to. */
    char url[sizeof(struct guard) + 32];
    struct catalog *catalog;
    struct MHD_Daemon *daemon;
};

static const struct route {
    const char *path;
    enum status (*answer)(struct request *request, struct error *err);
    bool names_run;
} routes[] = {
    {"/api/runs", answer_runs, false},        {"/api/csv", answer_csv, false},
    {"/api/run", answer_run, true},           {"/api/record", answer_record, true},
    {"/api/status", answer_status, true},     {"/api/sites", answer_sites, true},
    {"/api/chart", answer_chart, true},       {"/api/log", answer_log, true},
    {"/api/steps", answer_steps, true},       {"/api/item", answer_item, true},
    {"/api/artifact", answer_artifact, true}, {"/api/preview", answer_preview, true},
    {"/api/model", answer_model, true},
};

static bool add_header(struct MHD_Response *response, const char *name, const char *value)
{
    return response != NULL && MHD_add_response_header(response, name, value) == MHD_YES;
}

/* Takes over `response`, which may be NULL. */
static enum MHD_Result respond(struct MHD_Connection *connection, unsigned code,
                               struct MHD_Response *response, const char *type, const char *policy)
{
    const char *const headers[][2] = {
        {"Content-Type", type},
        {"Content-Security-Policy", policy},
        {"X-Content-Type-Options", "nosniff"},
        {"Cross-Origin-Resource-Policy", "same-origin"},
        {"Referrer-Policy", "no-referrer"},
        {"Cache-Control", "private, no-cache"},
    };
    bool whole = true;
    for (size_t i = 0; whole && i < COUNT_OF(headers); i++) {
        whole = add_header(response, headers[i][0], headers[i][1]);
    }
    enum MHD_Result result = whole ? MHD_queue_response(connection, code, response) : MHD_NO;
    if (response != NULL) {
        MHD_destroy_response(response);
    }
    return result;
}

static struct MHD_Response *copy_of(const char *text)
{
    return MHD_create_response_from_buffer(strlen(text), (void *)text, MHD_RESPMEM_MUST_COPY);
}

static enum MHD_Result respond_text(struct MHD_Connection *connection, unsigned code,
                                    const char *text)
{
    return respond(connection, code, copy_of(text), TYPE_TEXT, ANSWER_POLICY);
}

/* Only plain characters stand for themselves, so that no name can end the header or be a path. */
static bool add_file_name(struct MHD_Response *response, const char *name)
{
    char header[64 + 3 * sizeof((struct request *)0)->save_as] = "attachment; filename*=UTF-8''";
    for (const unsigned char *c = (const unsigned char *)name; *c != '\0'; c++) {
        bool plain = (*c >= '0' && *c <= '9') || ((*c | 0x20) >= 'a' && (*c | 0x20) <= 'z') ||
                     strchr("._-", *c) != NULL;
        bool harmful = *c < ' ' || *c == '/' || *c == '\\';
        text_append(header, sizeof header, plain || harmful ? "%c" : "%%%02X", harmful ? '_' : *c);
    }
    return add_header(response, "Content-Disposition", header);
}

static enum status make_answer(struct request *request, const struct route *route, char **out_text,
                               size_t *out_size, struct error *err)
{
    if (route->names_run) {
        TRY(catalog_find(request->catalog, request_text(request, "run"), request->dir, err));
    }
    request->out = open_memstream(out_text, out_size);
    if (request->out == NULL) {
        return FAIL_MEMORY(err);
    }
    enum status status = route->answer(request, err);
    bool whole = !ferror(request->out);
    whole = fclose(request->out) == 0 && whole;
    return status == STATUS_OK && !whole ? FAIL_MEMORY(err) : status;
}

/* The page asks again and again, and mostly hears that nothing has changed. */
static enum MHD_Result respond_bytes(struct MHD_Connection *connection, const void *bytes,
                                     size_t size, const char *type, const char *policy)
{
    char text[DIGEST_TEXT_SIZE];
    char tag[DIGEST_TEXT_SIZE + 2] = "";
    struct digest digest = digest_of(bytes, size);
    text_append(tag, sizeof tag, "\"%s\"", digest_format(&digest, text));
    const char *held = MHD_lookup_connection_value(connection, MHD_HEADER_KIND, "If-None-Match");
    struct MHD_Response *response =
        MHD_create_response_from_buffer(size, (void *)bytes, MHD_RESPMEM_MUST_COPY);
    (void)add_header(response, "ETag", tag);
    bool same = held != NULL && strcmp(held, tag) == 0;
    return respond(connection, same ? MHD_HTTP_NOT_MODIFIED : MHD_HTTP_OK, response, type, policy);
}

static enum MHD_Result serve_route(struct dashboard *dashboard, struct MHD_Connection *connection,
                                   const struct route *route)
{
    struct request request = {connection, dashboard->catalog, .type = TYPE_JSON};
    struct error err;
    char *text = NULL;
    size_t size = 0;
    enum MHD_Result result;
    enum status status = make_answer(&request, route, &text, &size, &err);
    if (status == STATUS_OK && request.response == NULL) {
        result = respond_bytes(connection, text, size, request.type, ANSWER_POLICY);
    } else if (status == STATUS_OK &&
               (request.save_as[0] == '\0' || add_file_name(request.response, request.save_as))) {
        result = respond(connection, MHD_HTTP_OK, request.response, request.type, ANSWER_POLICY);
    } else {
        unsigned code =
            status == STATUS_INVALID ? MHD_HTTP_BAD_REQUEST : MHD_HTTP_INTERNAL_SERVER_ERROR;
        if (request.response != NULL) {
            MHD_destroy_response(request.response);
        }
        result =
            status == STATUS_OK
                ? MHD_NO
                : respond_text(connection, status == STATUS_NOT_FOUND ? MHD_HTTP_NOT_FOUND : code,
                               err.message);
    }
    free(text);
    return result;
}

static enum MHD_Result serve_asset(struct MHD_Connection *connection, const char *path)
{
    static const char *const types[][2] = {{".html", "text/html; charset=utf-8"},
                                           {".js", "text/javascript; charset=utf-8"},
                                           {".css", "text/css; charset=utf-8"},
                                           {".svg", "image/svg+xml"}};
    const char *name = strcmp(path, "/") == 0 ? "index.html" : path + (path[0] == '/');
    const struct asset *asset = assets;
    while (asset->name != NULL && strcmp(asset->name, name) != 0) {
        asset++;
    }
    for (size_t i = 0; asset->name != NULL && i < COUNT_OF(types); i++) {
        if (strcmp(strrchr(name, '.'), types[i][0]) == 0) {
            return respond_bytes(connection, asset->bytes, asset->size, types[i][1], PAGE_POLICY);
        }
    }
    return respond_text(connection, MHD_HTTP_NOT_FOUND, "there is no such page; the runs are at /");
}

/* Moves the token from the address, which people copy, into a cookie that no script can read. */
static enum MHD_Result welcome(const struct dashboard *dashboard, struct MHD_Connection *connection)
{
    char cookie[sizeof dashboard->cookie + sizeof dashboard->guard.token + 48] = "";
    text_append(cookie, sizeof cookie, "%s=%s; Path=/; HttpOnly; SameSite=Lax", dashboard->cookie,
                dashboard->guard.token);
    struct MHD_Response *response = copy_of("");
    (void)add_header(response, "Set-Cookie", cookie);
    (void)add_header(response, "Location", "./");
    return respond(connection, MHD_HTTP_SEE_OTHER, response, TYPE_TEXT, ANSWER_POLICY);
}

static enum MHD_Result handle(void *context, struct MHD_Connection *connection, const char *path,
                              const char *method, const char *version, const char *body,
                              size_t *body_size, void **begun)
{
    struct dashboard *dashboard = context;
    const struct guard *guard = &dashboard->guard;
    (void)version, (void)body;
    const char *token = MHD_lookup_connection_value(connection, MHD_GET_ARGUMENT_KIND, "token");
    const char *kept = MHD_lookup_connection_value(connection, MHD_COOKIE_KIND, dashboard->cookie);
    if (!guard_knows_host(guard,
                          MHD_lookup_connection_value(connection, MHD_HEADER_KIND, "Host"))) {
        return respond_text(connection, MHD_HTTP_FORBIDDEN,
                            "this dashboard does not go by that host name; use the address that "
                            "`roundel ui` printed, or give it the name with --listen");
    }
    if (!guard_takes_token(guard, token) && !guard_takes_token(guard, kept)) {
        return respond_text(connection, MHD_HTTP_FORBIDDEN,
                            "this dashboard needs its token; open the whole address that `roundel "
                            "ui` printed when it last started");
    }
    if (strcmp(method, "GET") != 0 && strcmp(method, "HEAD") != 0) {
        struct MHD_Response *response = copy_of("the dashboard only reads");
        (void)add_header(response, "Allow", "GET, HEAD");
        return respond(connection, MHD_HTTP_METHOD_NOT_ALLOWED, response, TYPE_TEXT, ANSWER_POLICY);
    }
    /* An answer at the first call closes the connection, which suits only the refusals above. */
    if (*begun == NULL || *body_size > 0) {
        *begun = dashboard;
        *body_size = 0;
        return MHD_YES;
    }
    if (token != NULL && guard->token[0] != '\0' && strcmp(path, "/") == 0) {
        return welcome(dashboard, connection);
    }
    for (size_t i = 0; i < COUNT_OF(routes); i++) {
        if (strcmp(path, routes[i].path) == 0) {
            return serve_route(dashboard, connection, &routes[i]);
        }
    }
    return serve_asset(connection, path);
}

static void name_url(struct dashboard *dashboard, uint16_t port)
{
    const struct guard *guard = &dashboard->guard;
    struct endpoint shown = guard->listen;
    char text[ENDPOINT_TEXT_SIZE];
    shown.port = port;
    if (shown.host[strspn(shown.host, "0.:")] == '\0' && guard->machine[0] != '\0') {
        text_copy(shown.host, sizeof shown.host, guard->machine); /* It listens everywhere. */
    }
    text_append(dashboard->url, sizeof dashboard->url, "http://%s/%s%s",
                endpoint_format(&shown, text), guard->token[0] != '\0' ? "?token=" : "",
                guard->token);
    text_append(dashboard->cookie, sizeof dashboard->cookie, "roundel-%u", port);
}

static enum status start(struct dashboard *dashboard, const struct endpoint *listen,
                         struct error *err)
{
    int fd;
    uint16_t port;
    TRY(guard_init(&dashboard->guard, listen, err));
    TRY(gate_listen(listen, "--listen", &fd, &port, err));
    name_url(dashboard, port);
    struct MHD_OptionItem options[] = {
        {MHD_OPTION_LISTEN_SOCKET, fd, NULL},
        {MHD_OPTION_CONNECTION_LIMIT, LIMIT_UI_CONNECTIONS, NULL},
        {MHD_OPTION_CONNECTION_TIMEOUT, LIMIT_UI_IDLE_S, NULL},
        {MHD_OPTION_CONNECTION_MEMORY_LIMIT, LIMIT_UI_REQUEST_BYTES, NULL},
        {MHD_OPTION_END, 0, NULL}};
    dashboard->daemon = MHD_start_daemon(
        MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_THREAD_PER_CONNECTION | MHD_USE_ITC, 0, NULL, NULL,
        handle, dashboard, MHD_OPTION_ARRAY, options, MHD_OPTION_END);
    return dashboard->daemon != NULL
               ? STATUS_OK
               : FAIL(err, STATUS_FAILED,
                      "cannot serve the dashboard: out of memory, threads or open files; raise the "
                      "limits");
}

enum status dashboard_open(const struct endpoint *listen, const char *const *roots,
                           size_t root_count, struct dashboard **out, struct error *err)
{
    struct dashboard *dashboard = calloc(1, sizeof *dashboard);
    if (dashboard == NULL) {
        return FAIL_MEMORY(err);
    }
    dashboard->catalog = catalog_create(roots, root_count);
    enum status status =
        dashboard->catalog != NULL ? start(dashboard, listen, err) : FAIL_MEMORY(err);
    if (status != STATUS_OK) {
        dashboard_close(dashboard);
        return status;
    }
    *out = dashboard;
    return STATUS_OK;
}

const char *dashboard_url(const struct dashboard *dashboard)
{
    return dashboard->url;
}

size_t dashboard_survey(struct dashboard *dashboard)
{
    size_t count;
    (void)catalog_refresh(dashboard->catalog, &count, &(struct error){0});
    return count;
}

void dashboard_close(struct dashboard *dashboard)
{
    if (dashboard == NULL) {
        return;
    }
    if (dashboard->daemon != NULL) {
        MHD_stop_daemon(dashboard->daemon);
    }
    catalog_destroy(dashboard->catalog);
    free(dashboard);
}
