#include "exchange/mlflow.h"

#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/blob.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/json_text.h"
#include "base/text.h"
#include "net/dial.h"

enum { URL_SIZE = 2048, FIRST_PAUSE_MS = 500 };

struct mlflow {
    char url[URL_SIZE];
    const struct logger *notes;
    CURL *easy;
    char *authorization; /* The whole header, or NULL. */
    bool has_answered;   /* Until then, a failure more likely means a wrong address. */
};

struct request {
    const char *verb;
    const char *what; /* For messages. */
    char url[3 * URL_SIZE];
    const char *type;
    const void *bytes;
    int fd;
    uint64_t size;
    uint64_t sent;
    bool repeatable;
    bool put_off; /* By the last answer. */
    struct buffer answer;
    enum status trouble; /* Met in a callback, and told in `err`. */
    struct error *err;
};

static enum status take_url(struct mlflow *server, const char *url, struct error *err)
{
    url = url[0] != '\0' ? url : dial_variable("MLFLOW_TRACKING_URI");
    if (url != NULL && strchr(url, '@') != NULL) {
        return FAIL(err, STATUS_INVALID,
                    "the MLflow address holds a login, which other users can see; put it in "
                    "MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD");
    }
    if (url == NULL || (strncmp(url, "http://", 7) != 0 && strncmp(url, "https://", 8) != 0) ||
        strpbrk(url, "?# ") != NULL || strlen(url) >= URL_SIZE) {
        return FAIL(err, STATUS_INVALID,
                    "the target needs an MLflow server's address, without a query; give one such "
                    "as mlflow:http://localhost:5000");
    }
    text_clean(server->url, sizeof server->url, url);
    for (size_t length = strlen(server->url); server->url[length - 1] == '/'; length--) {
        server->url[length - 1] = '\0';
    }
    return STATUS_OK;
}

/* As in MLflow's own client, a password goes before a token. */
static enum status take_login(struct mlflow *server, struct error *err)
{
    const char *user = dial_variable("MLFLOW_TRACKING_USERNAME");
    const char *password = dial_variable("MLFLOW_TRACKING_PASSWORD");
    const char *token = dial_variable("MLFLOW_TRACKING_TOKEN");
    char *header = NULL;
    if (user != NULL && password != NULL) {
        static const char lead[] = "Authorization: Basic ";
        char *both;
        int size = asprintf(&both, "%s:%s", user, password);
        if (size < 0) {
            return FAIL_MEMORY(err);
        }
        header = malloc(sizeof lead + 2 * (size_t)size + 4);
        if (header != NULL) {
            EVP_EncodeBlock((uint8_t *)stpcpy(header, lead), (const uint8_t *)both, size);
        }
        free(both);
    } else if (token == NULL) {
        return STATUS_OK;
    } else if (strpbrk(token, "\r\n") != NULL) {
        return FAIL(err, STATUS_INVALID, "MLFLOW_TRACKING_TOKEN holds a line break; take it out");
    } else if (asprintf(&header, "Authorization: Bearer %s", token) < 0) {
        header = NULL;
    }
    server->authorization = header;
    return header != NULL ? STATUS_OK : FAIL_MEMORY(err);
}

static size_t read_body(char *out, size_t unit, size_t count, void *context)
{
    struct request *request = context;
    uint64_t left = request->size - request->sent;
    size_t size = unit * count < left ? unit * count : left;
    if (request->bytes != NULL) {
        memcpy(out, (const char *)request->bytes + request->sent, size);
    } else {
        request->trouble =
            file_read_at(request->fd, request->what, request->sent, out, size, request->err);
    }
    request->sent += size;
    return request->trouble == STATUS_OK ? size : CURL_READFUNC_ABORT;
}

/* For a connection that the server had closed while it was idle. */
static int seek_body(void *context, curl_off_t offset, int origin)
{
    (void)origin;
    ((struct request *)context)->sent = (uint64_t)offset;
    return CURL_SEEKFUNC_OK;
}

static size_t keep_answer(char *bytes, size_t unit, size_t count, void *context)
{
    struct request *request = context;
    struct sink sink = buffer_sink(&request->answer);
    request->trouble =
        request->answer.size + unit * count <= LIMIT_MLFLOW_ANSWER_BYTES
            ? sink.write(sink.context, bytes, unit * count, request->err)
            : FAIL(request->err, STATUS_FAILED,
                   "the answer to %s is too large; check that the server is MLflow", request->what);
    return request->trouble == STATUS_OK ? unit * count : 0;
}

/* Redirects are not followed, so the login goes to no other place. */
static bool configure(CURL *easy)
{
    const char *insecure = dial_variable("MLFLOW_TRACKING_INSECURE_TLS");
    const char *bundle = dial_variable("MLFLOW_TRACKING_SERVER_CERT_PATH");
    bool checks =
        insecure == NULL || (strcasecmp(insecure, "true") != 0 && strcmp(insecure, "1") != 0);
    bundle = bundle != NULL ? bundle : dial_system_bundle();
    return DIAL_SET(easy, CURLOPT_NOSIGNAL, 1L) &&
           DIAL_SET(easy, CURLOPT_PROTOCOLS_STR, "http,https") &&
           DIAL_SET(easy, CURLOPT_USERAGENT, "roundel/" ROUNDEL_VERSION) &&
           DIAL_SET(easy, CURLOPT_CONNECTTIMEOUT, (long)LIMIT_MLFLOW_SILENCE_S) &&
           DIAL_SET(easy, CURLOPT_LOW_SPEED_TIME, (long)LIMIT_MLFLOW_SILENCE_S) &&
           DIAL_SET(easy, CURLOPT_LOW_SPEED_LIMIT, 1L) &&
           (bundle == NULL || DIAL_SET(easy, CURLOPT_CAINFO, bundle)) &&
           DIAL_SET(easy, CURLOPT_SSLCERT, dial_variable("MLFLOW_TRACKING_CLIENT_CERT_PATH")) &&
           DIAL_SET(easy, CURLOPT_SSL_VERIFYPEER, checks ? 1L : 0L) &&
           DIAL_SET(easy, CURLOPT_SSL_VERIFYHOST, checks ? 2L : 0L) &&
           DIAL_SET(easy, CURLOPT_READFUNCTION, read_body) &&
           DIAL_SET(easy, CURLOPT_SEEKFUNCTION, seek_body) &&
           DIAL_SET(easy, CURLOPT_WRITEFUNCTION, keep_answer);
}

enum status mlflow_open(const char *url, const struct logger *notes, struct mlflow **out,
                        struct error *err)
{
    struct mlflow *server = calloc(1, sizeof *server);
    if (server == NULL || curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK) {
        free(server);
        return FAIL_MEMORY(err);
    }
    server->notes = notes;
    server->easy = curl_easy_init();
    enum status status = server->easy != NULL && configure(server->easy)
                             ? take_url(server, url, err)
                             : FAIL_MEMORY(err);
    if (status == STATUS_OK) {
        status = take_login(server, err);
    }
    if (status != STATUS_OK) {
        mlflow_close(server);
        return status;
    }
    *out = server;
    return STATUS_OK;
}

void mlflow_close(struct mlflow *server)
{
    if (server != NULL) {
        curl_easy_cleanup(server->easy);
        curl_global_cleanup();
        free(server->authorization);
        free(server);
    }
}

const char *mlflow_url(const struct mlflow *server)
{
    return server->url;
}

/* Some servers and proxies quote the request. */
static bool shows_secret(const struct mlflow *server, const char *text)
{
    const char *password = dial_variable("MLFLOW_TRACKING_PASSWORD");
    const char *sent = server->authorization != NULL ? strrchr(server->authorization, ' ') : NULL;
    return (password != NULL && strstr(text, password) != NULL) ||
           (sent != NULL && strstr(text, sent + 1) != NULL);
}

static enum status explain(const struct mlflow *server, const struct request *request, long code,
                           const json_t *answer, struct error *err)
{
    if (code == 401 || code == 403) {
        return FAIL(err, STATUS_REFUSED,
                    "%s refused access (HTTP %ld); check MLFLOW_TRACKING_USERNAME and "
                    "MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN, and the server's "
                    "--allowed-hosts",
                    server->url, code);
    }
    const char *kind = json_string_value(json_object_get(answer, "error_code"));
    const char *message = json_string_value(json_object_get(answer, "message"));
    bool passing = code == 408 || code == 429 || code >= 500;
    if (message == NULL || shows_secret(server, message)) {
        message = passing ? "check the server, and export again"
                          : "check that this is the address of an MLflow server";
    }
    error_format(err, "%s answered %s with HTTP %ld; %.400s", server->url, request->what, code,
                 message);
    if (kind != NULL && strcmp(kind, "RESOURCE_ALREADY_EXISTS") == 0) {
        return STATUS_BUSY;
    }
    return passing ? STATUS_UNREACHABLE : code == 404 ? STATUS_NOT_FOUND : STATUS_FAILED;
}

static CURLcode transfer(struct mlflow *server, struct request *request)
{
    const char *lines[] = {"Expect:", request->type, server->authorization};
    struct curl_slist *headers = NULL;
    bool set = true;
    for (size_t i = 0; set && i < COUNT_OF(lines); i++) {
        struct curl_slist *longer =
            lines[i] != NULL ? curl_slist_append(headers, lines[i]) : headers;
        set = longer != NULL;
        headers = set ? longer : headers;
    }
    CURL *easy = server->easy;
    request->sent = request->answer.size = 0;
    set = set && DIAL_SET(easy, CURLOPT_URL, request->url) &&
          DIAL_SET(easy, CURLOPT_HTTPHEADER, headers) &&
          DIAL_SET(easy, CURLOPT_UPLOAD, (long)(request->type != NULL)) &&
          DIAL_SET(easy, CURLOPT_CUSTOMREQUEST, request->verb) &&
          DIAL_SET(easy, CURLOPT_INFILESIZE_LARGE, (curl_off_t)request->size) &&
          DIAL_SET(easy, CURLOPT_READDATA, request) && DIAL_SET(easy, CURLOPT_SEEKDATA, request) &&
          DIAL_SET(easy, CURLOPT_WRITEDATA, request) &&
          /* libcurl itself repeats a call on a used connection that then gives no answer. */
          DIAL_SET(easy, CURLOPT_FRESH_CONNECT, (long)!request->repeatable);
    CURLcode result = set ? curl_easy_perform(easy) : CURLE_OUT_OF_MEMORY;
    (void)DIAL_SET(easy, CURLOPT_HTTPHEADER, NULL);
    curl_slist_free_all(headers);
    return result;
}

/* libcurl's own detail is not passed on, for it may quote a proxy's password. */
static enum status attempt(struct mlflow *server, struct request *request, json_t **out,
                           struct error *err)
{
    request->put_off = false;
    CURLcode result = transfer(server, request);
    TRY(request->trouble);
    if (result != CURLE_OK) {
        return FAIL(err, STATUS_UNREACHABLE, "cannot reach %s: %s; %s", server->url,
                    curl_easy_strerror(result),
                    result == CURLE_PEER_FAILED_VERIFICATION
                        ? "name its CA's file in MLFLOW_TRACKING_SERVER_CERT_PATH"
                        : "check the server, and export again");
    }
    long code = 0;
    (void)curl_easy_getinfo(server->easy, CURLINFO_RESPONSE_CODE, &code);
    json_t *answer = json_parse(request->answer.bytes, request->answer.size, JSON_ALLOW_NUL, NULL);
    bool good = code == 200 && json_is_object(answer);
    enum status status = good ? STATUS_OK : explain(server, request, code, answer, err);
    server->has_answered = true;
    request->put_off = code == 429 || code == 503;
    if (good && out != NULL) {
        *out = json_incref(answer);
    }
    json_decref(answer);
    return status;
}

static enum status call(struct mlflow *server, struct request *request, json_t **out,
                        struct error *err)
{
    request->err = err;
    enum status status = attempt(server, request, out, err);
    for (int tries = 1; status == STATUS_UNREACHABLE && (request->repeatable || request->put_off) &&
                        server->has_answered && tries < LIMIT_MLFLOW_ATTEMPTS;
         tries++) {
        log_write(server->notes, LOG_INFO, NULL, "trying again after this: %s", err->message);
        clock_sleep_ms(FIRST_PAUSE_MS << (tries - 1));
        status = attempt(server, request, out, err);
    }
    free(request->answer.bytes);
    return status;
}

static void append_escaped(struct request *request, const char *text, const char *kept)
{
    for (const char *at = text; *at != '\0'; at++) {
        bool plain = name_is_valid((char[]){'a', *at, '\0'}) || strchr(kept, *at) != NULL;
        text_append(request->url, sizeof request->url, plain ? "%c" : "%%%02X", (uint8_t)*at);
    }
}

enum status mlflow_get(struct mlflow *server, const char *method,
                       const struct mlflow_parameter *query, json_t **out, struct error *err)
{
    struct request request = {.verb = "GET", .what = method, .repeatable = true};
    text_append(request.url, sizeof request.url, "%s/api/2.0/mlflow/%s", server->url, method);
    for (char separator = '?'; query->name != NULL; query++) {
        if (query->value != NULL) {
            text_append(request.url, sizeof request.url, "%c%s=", separator, query->name);
            append_escaped(&request, query->value, "");
            separator = '&';
        }
    }
    return call(server, &request, out, err);
}

enum status mlflow_post(struct mlflow *server, const char *method, json_t *request,
                        enum mlflow_repeat repeat, json_t **out, struct error *err)
{
    char *text = json_print(request, JSON_COMPACT);
    json_decref(request);
    if (text == NULL) {
        return FAIL_MEMORY(err);
    }
    struct request post = {.verb = "POST",
                           .what = method,
                           .type = "Content-Type: application/json",
                           .bytes = text,
                           .size = strlen(text),
                           .repeatable = repeat == MLFLOW_REPEATABLE};
    text_append(post.url, sizeof post.url, "%s/api/2.0/mlflow/%s", server->url, method);
    enum status status = call(server, &post, out, err);
    free(text);
    return status;
}

static void aim(const struct mlflow *server, struct request *request,
                struct mlflow_artifact artifact)
{
    request->what = artifact.name;
    request->repeatable = true;
    text_append(request->url, sizeof request->url, "%s/api/2.0/mlflow-artifacts/artifacts/",
                server->url);
    append_escaped(request, artifact.root, "/");
    append_escaped(request, "/", "/");
    append_escaped(request, artifact.name, "/");
}

enum status mlflow_upload(struct mlflow *server, struct mlflow_artifact artifact, const void *bytes,
                          int fd, uint64_t size, struct error *err)
{
    struct request request = {.verb = "PUT",
                              .type = "Content-Type: application/octet-stream",
                              .bytes = bytes,
                              .fd = fd,
                              .size = size};
    aim(server, &request, artifact);
    return call(server, &request, NULL, err);
}

enum status mlflow_download(struct mlflow *server, struct mlflow_artifact artifact, json_t **out,
                            struct error *err)
{
    struct request request = {.verb = "GET"};
    aim(server, &request, artifact);
    return call(server, &request, out, err);
}

/* MLflow takes what Python calls a letter. These are the blocks that hold nothing else. */
static size_t letter_bytes(const uint8_t *at)
{
    static const unsigned ranges[][2] = {{0xC0, 0xD6},     {0xD8, 0xF6},     {0xF8, 0x24F},
                                         {0x391, 0x3A1},   {0x3A3, 0x3C9},   {0x400, 0x481},
                                         {0x5D0, 0x5EA},   {0x620, 0x64A},   {0x3041, 0x3096},
                                         {0x30A1, 0x30FA}, {0x4E00, 0x9FA5}, {0xAC00, 0xD7A3}};
    size_t size = at[0] >= 0xE0 ? 3 : 2;
    if (at[0] < 0xC0 || at[0] >= 0xF0 || strnlen((const char *)at, size) < size) {
        return 0;
    }
    unsigned code = at[0] & (size == 3 ? 0x0F : 0x1F);
    for (size_t i = 1; i < size; i++) {
        code = code << 6 | (at[i] & 0x3F);
    }
    for (size_t i = 0; i < COUNT_OF(ranges); i++) {
        if (code >= ranges[i][0] && code <= ranges[i][1]) {
            return size;
        }
    }
    return 0;
}

void mlflow_mend_key(char *name)
{
    char *out = name;
    for (const char *at = name; *at != '\0';) {
        size_t size = letter_bytes((const uint8_t *)at);
        if (size > 0) {
            out = (char *)memmove(out, at, size) + size;
            at += size;
            continue;
        }
        bool opens = out == name || out[-1] == '/';
        bool fits = *at == ' ' || name_is_valid((char[]){'a', *at, '\0'});
        if (*at == '/') {
            fits = !opens && at[1] != '\0';
        } else if (*at == '.' && opens) {
            fits = at[1] != '.' && at[1] != '/' && at[1] != '\0';
        }
        char spelling = (char)(fits ? *at : '_');
        do {
            at++;
        } while ((*at & 0xC0) == 0x80);
        *out++ = spelling;
    }
    if (out == name) {
        *out++ = '_';
    }
    *out = '\0';
}
