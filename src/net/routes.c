#include "net/routes.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/bounds.h"
#include "base/clock.h"
#include "base/text.h"
#include "net/http.h"
#include "net/range.h"
#include "net/worker.h"

#define SEND_BYTES (64 * KIB)
#define WARNING_GAP_MS 10000

enum route { ROUTE_NONE, ROUTE_KNOCK, ROUTE_JOIN, ROUTE_MESSAGE, ROUTE_GET, ROUTE_PUT };

/* A member has a pass for each lane, and one for a connection that has only just joined. */
enum { JOIN_PASS = SESSION_LANES, PASSES_EACH };

struct request {
    struct reply reply; /* First, so that a reply is its request. */
    struct worker *worker;
    struct routes *routes;
    int socket;
    enum route route; /* With ROUTE_NONE the answer is settled, and any body is dropped. */
    bool proven;
    struct proof proof;
    struct caller caller;

    uint64_t allowance; /* Bytes of body that may still come. */
    struct buffer body;
    struct intake *intake;
    struct range_receiver receiver;
    struct range_sender sender;
    struct hold hold;

    unsigned code;
    struct MHD_Response *response; /* NULL, if memory was short, drops the connection. */
};

static bool service_enter(struct routes *routes)
{
    /* The first test keeps a stream of readers from starving routes_drain. */
    if (routes->draining || pthread_rwlock_rdlock(&routes->serving) != 0) {
        return false;
    }
    if (routes->draining) {
        pthread_rwlock_unlock(&routes->serving);
        return false;
    }
    return true;
}

static void service_leave(struct routes *routes)
{
    pthread_rwlock_unlock(&routes->serving);
}

void routes_drain(struct routes *routes)
{
    routes->draining = true;
    pthread_rwlock_wrlock(&routes->serving);
    pthread_rwlock_unlock(&routes->serving);
}

static void warn(struct routes *routes, const char *site, const char *line)
{
    int64_t now_ms = clock_now_ms();
    int64_t until_ms = routes->quiet_until_ms;
    if (now_ms >= until_ms && atomic_compare_exchange_strong(&routes->quiet_until_ms, &until_ms,
                                                             now_ms + WARNING_GAP_MS)) {
        log_write(&routes->logger, LOG_WARNING, site, "%s", line);
    }
}

/* Takes over `response`. */
static void settle(struct request *request, unsigned code, struct MHD_Response *response,
                   const char *header, const char *value)
{
    if (response != NULL &&
        (value == NULL || MHD_add_response_header(response, header, value) != MHD_YES ||
         MHD_add_response_header(response, "Cache-Control", "no-store, no-transform") != MHD_YES)) {
        MHD_destroy_response(response);
        response = NULL;
    }
    request->code = code;
    request->response = response;
}

static struct MHD_Response *response_copy(const char *body, size_t size)
{
    return MHD_create_response_from_buffer(size, (void *)body, MHD_RESPMEM_MUST_COPY);
}

static void answer_plainly(struct request *request, unsigned code, const char *text)
{
    request->route = ROUTE_NONE;
    settle(request, code, response_copy(text, strlen(text)), HEADER_PROTOCOL, PROTOCOL_VERSION);
}

/* A verdict always travels as 200, since an ingress may replace the body of any other code. */
static void settle_verdict(struct request *request, struct verdict verdict, const char *body,
                           size_t size, struct MHD_Response *response)
{
    char text[VERDICT_TEXT_SIZE];
    bool made = verdict_sign(&request->proof, &verdict, body, size, text);
    settle(request, HTTP_OK, response, HEADER_VERDICT, made ? text : NULL);
}

static void answer_failure(struct request *request, enum status status, const char *why)
{
    request->route = ROUTE_NONE;
    settle_verdict(request, (struct verdict){status, 0}, why, strlen(why),
                   response_copy(why, strlen(why)));
}

static void answer_draining(struct request *request)
{
    answer_plainly(request, HTTP_UNAVAILABLE, "shutting down\n");
}

static void answer_challenge(struct request *request)
{
    struct error err;
    uint8_t challenge[NONCE_BYTES];
    char text[2 * NONCE_BYTES + 1];
    if (roster_challenge(request->routes->roster, clock_now_ms(), challenge, &err) == STATUS_OK) {
        hex_format(challenge, sizeof challenge, text);
        answer_plainly(request, HTTP_OK, text);
    }
}

static void answer_unknown(struct request *request, const char *path)
{
    size_t digits = strncmp(path, "/v", 2) == 0 ? strspn(path + 2, "0123456789") : 0;
    if (digits == 0 || digits > 4 || strcmp(path + 2 + digits, "/challenge") != 0 ||
        strcmp(path, PATH_CHALLENGE) == 0) {
        answer_plainly(request, HTTP_NOT_FOUND, "not found\n");
        return;
    }
    struct error line;
    error_format(&line,
                 "a caller speaks version %.*s of the protocol, and this Roundel speaks "
                 "version " PROTOCOL_VERSION "; upgrade the older of the two",
                 (int)digits, path + 2);
    warn(request->routes, NULL, line.message);
    answer_plainly(request, HTTP_NOT_FOUND,
                   "only protocol version " PROTOCOL_VERSION " is spoken\n");
}

static void answer_uninvited(struct request *request)
{
    warn(request->routes, NULL, "refused a caller whose invite is not for this run");
    answer_plainly(request, HTTP_NOT_INVITED, "not invited\n");
}

static void finish_knock(struct request *request)
{
    const struct routes *routes = request->routes;
    if (request->body.size == strlen(routes->knock) &&
        crypto_equal(request->body.bytes, routes->knock, request->body.size)) {
        answer_plainly(request, HTTP_OK, routes->credential);
    } else {
        answer_uninvited(request);
    }
}

static void finish_join(struct request *request, struct MHD_Connection *connection)
{
    struct error err;
    char *decision = NULL;
    size_t member = NO_MEMBER;
    enum status status = roster_join(request->routes->roster, clock_now_ms(), request->body.bytes,
                                     request->body.size, &decision, &member, &err);
    if (status == STATUS_REFUSED) {
        answer_uninvited(request);
    } else if (status == STATUS_OK) {
        if (member != NO_MEMBER) {
            worker_trust(request->worker, connection, member * PASSES_EACH + JOIN_PASS, false);
        }
        answer_plainly(request, HTTP_OK, decision);
        free(decision);
    }
}

static void on_reply(struct reply *reply, enum status status, const char *body, size_t size)
{
    struct request *request = (struct request *)reply;
    settle_verdict(request, (struct verdict){status, 0}, body, size, response_copy(body, size));
    worker_release(request->worker, &request->hold);
}

/* Returns whether the service has the reply now. */
static bool finish_message(struct request *request)
{
    const struct service *service = &request->routes->service;
    struct buffer *body = &request->body;
    size_t size = body->size;
    struct error err;
    uint8_t hash[HASH_BYTES];
    if (buffer_sink(body).write(body, "", 1, &err) != STATUS_OK ||
        !crypto_hash(body->bytes, size, hash)) {
        return false;
    }
    if (!crypto_equal(hash, request->proof.body, sizeof hash)) {
        answer_failure(request, STATUS_UNREACHABLE, "a message was damaged on its way");
        return false;
    }
    request->reply.finish = on_reply;
    service->message(service->context, &request->caller, body->bytes, size, &request->reply);
    return true;
}

/* Inside the service. */
static void count_bytes(const struct request *request, uint64_t in_bytes, uint64_t out_bytes)
{
    const struct service *service = &request->routes->service;
    if (service->moving != NULL) {
        service->moving(service->context, &request->caller, in_bytes, out_bytes);
    }
}

/* How many of `size` bytes from `position` on are the range's own, and not its seal. */
static uint64_t payload_of(const struct request *request, uint64_t position, size_t size)
{
    return min_u64(position + size, request->proof.size) - min_u64(position, request->proof.size);
}

static ssize_t on_send(void *context, uint64_t position, char *out, size_t capacity)
{
    struct request *request = context;
    struct error err;
    size_t size = 0;
    if (position != request->sender.position) {
        return MHD_CONTENT_READER_END_WITH_ERROR;
    }
    if (range_sender_read(&request->sender, request->socket, out, capacity, &size, &err) !=
        STATUS_OK) {
        warn(request->routes, request->caller.name, err.message);
        return MHD_CONTENT_READER_END_WITH_ERROR;
    }
    if (service_enter(request->routes)) {
        count_bytes(request, 0, payload_of(request, position, size));
        service_leave(request->routes);
    }
    return (ssize_t)size;
}

static enum status start_get(struct request *request, const struct digest *digest,
                             struct error *err)
{
    const struct service *service = &request->routes->service;
    struct blob *blob;
    TRY(service->blob(service->context, &request->caller, digest, &blob, err));
    enum status status = range_sender_open(&request->sender, blob, &request->proof, err);
    blob_release(blob);
    TRY(status);
    uint64_t size = request->proof.size + SEAL_BYTES;
    request->route = ROUTE_NONE;
    settle_verdict(request, (struct verdict){STATUS_OK, 0}, "", 0,
                   MHD_create_response_from_callback(size, size < SEND_BYTES ? size : SEND_BYTES,
                                                     on_send, request, NULL));
    return STATUS_OK;
}

static enum status start_put(struct request *request, const struct digest *digest,
                             struct error *err)
{
    const struct service *service = &request->routes->service;
    struct intake *intake;
    TRY(service->intake(service->context, &request->caller, digest, &intake, err));
    request->intake = intake;
    return range_receiver_open(&request->receiver, intake, &request->proof, err);
}

static void finish_put(struct request *request)
{
    struct error err;
    enum status status = range_receiver_finish(&request->receiver, &err);
    range_receiver_close(&request->receiver);
    if (status != STATUS_OK) {
        answer_failure(request, status, err.message);
        return;
    }
    struct verdict verdict = {STATUS_OK, intake_verified_bytes(request->intake)};
    settle_verdict(request, verdict, "", 0, response_copy("", 0));
}

static void start_range(struct request *request, const struct digest *digest)
{
    if (!service_enter(request->routes)) {
        answer_draining(request);
        return;
    }
    struct error err;
    enum status status =
        (request->route == ROUTE_GET ? start_get : start_put)(request, digest, &err);
    service_leave(request->routes);
    if (status != STATUS_OK) {
        answer_failure(request, status, err.message);
    }
}

static const char *header_of(struct MHD_Connection *connection, const char *name)
{
    return MHD_lookup_connection_value(connection, MHD_HEADER_KIND, name);
}

/* A site whose session is gone has its body read and dropped, as long as a stranger may stay:
 * closing on unread bytes would reset the connection, and the answer could be lost with it. */
static void start_proven(struct request *request, struct MHD_Connection *connection,
                         const char *method, const char *path)
{
    struct proof *proof = &request->proof;
    const char *text = header_of(connection, HEADER_PROOF);
    bool is_message = request->route == ROUTE_MESSAGE;
    if (text == NULL || !proof_parse(text, proof)) {
        answer_plainly(request, HTTP_NO_SESSION, "join first\n");
        return;
    }
    if (proof->size > (is_message ? LIMIT_MESSAGE_BYTES : LIMIT_RANGE_BYTES)) {
        answer_plainly(request, HTTP_TOO_LARGE, "too large\n");
        return;
    }
    if (request->route != ROUTE_GET) {
        request->allowance = proof->size + (is_message ? 0 : SEAL_BYTES);
    }
    char action[ACTION_SIZE];
    (void)snprintf(action, sizeof action, "%s %s", method, path);
    switch (roster_check(request->routes->roster, proof, action, &request->caller)) {
    case PROOF_UNKNOWN:
        answer_plainly(request, HTTP_NO_SESSION, "join first\n");
        break;
    case PROOF_REPLAYED:
        answer_plainly(request, HTTP_REPLAYED, "seen before\n");
        break;
    case PROOF_GOOD:
        request->proven = true;
        request->routes->in_progress++;
        worker_trust(request->worker, connection,
                     roster_member(&proof->session) * PASSES_EACH + proof->lane, !is_message);
        break;
    }
}

static void request_start(struct request *request, struct MHD_Connection *connection,
                          const char *method, const char *path)
{
    bool is_get = strcmp(method, "GET") == 0;
    bool is_post = strcmp(method, "POST") == 0;
    bool is_peer = request->routes->credential != NULL;
    struct digest digest;
    if (is_post && strcmp(path, PATH_MESSAGE) == 0) {
        request->route = ROUTE_MESSAGE;
        start_proven(request, connection, method, path);
    } else if ((is_get || strcmp(method, "PUT") == 0) && text_starts_with(path, PATH_BLOB) &&
               digest_parse(path + strlen(PATH_BLOB), &digest)) {
        request->route = is_get ? ROUTE_GET : ROUTE_PUT;
        start_proven(request, connection, method, path);
        if (request->proven) {
            start_range(request, &digest);
        }
    } else if (is_post && strcmp(path, PATH_JOIN) == 0) {
        request->route = ROUTE_JOIN;
        request->allowance = LIMIT_APPLICATION_BYTES;
    } else if (is_peer && is_post && strcmp(path, PATH_KNOCK) == 0) {
        request->route = ROUTE_KNOCK;
        request->allowance = KNOCK_TEXT_SIZE;
    } else if (is_peer && is_get && strcmp(path, PATH_KEY) == 0) {
        answer_plainly(request, HTTP_OK, request->routes->key);
    } else if (is_get && strcmp(path, PATH_CHALLENGE) == 0) {
        answer_challenge(request);
    } else if ((is_get || strcmp(method, "HEAD") == 0) && strcmp(path, PATH_HEALTH) == 0) {
        answer_plainly(request, HTTP_OK, "ok");
    } else {
        answer_unknown(request, path);
    }
    if (!request->proven) {
        worker_suspect(request->worker, connection);
    }
}

static enum MHD_Result request_respond(struct request *request, struct MHD_Connection *connection)
{
    if (request->response == NULL) {
        return MHD_NO;
    }
    enum MHD_Result result = MHD_queue_response(connection, request->code, request->response);
    MHD_destroy_response(request->response);
    request->response = NULL;
    return result;
}

static enum MHD_Result on_headers(struct worker *worker, struct MHD_Connection *connection,
                                  const char *method, const char *path, void **state)
{
    struct request *request = calloc(1, sizeof *request);
    if (request == NULL) {
        return MHD_NO;
    }
    *state = request;
    request->worker = worker;
    request->socket =
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    request->routes = worker_routes(worker);
    request_start(request, connection, method, path);

    const char *length = header_of(connection, MHD_HTTP_HEADER_CONTENT_LENGTH);
    uint64_t size = 0;
    if (length == NULL || (text_to_u64(length, &size) && size <= request->allowance)) {
        return MHD_YES;
    }
    /* Answering before the body makes the library close the connection without reading it. */
    if (request->response == NULL) {
        answer_plainly(request, HTTP_TOO_LARGE, "too large\n");
    }
    return request_respond(request, connection);
}

static enum MHD_Result on_body(struct request *request, const char *bytes, size_t size)
{
    struct error err;
    if (size > request->allowance) {
        return MHD_NO;
    }
    request->allowance -= size;
    if (request->route == ROUTE_KNOCK || request->route == ROUTE_JOIN ||
        request->route == ROUTE_MESSAGE) {
        struct sink sink = buffer_sink(&request->body);
        return sink.write(sink.context, bytes, size, &err) == STATUS_OK ? MHD_YES : MHD_NO;
    }
    if (request->route == ROUTE_PUT) {
        /* A write that fails tells the intake's owner, so it counts as a call into the service. */
        if (!service_enter(request->routes)) {
            answer_draining(request);
            return MHD_YES;
        }
        count_bytes(request, payload_of(request, request->receiver.position, size), 0);
        enum status status = range_receiver_write(&request->receiver, bytes, size, &err);
        service_leave(request->routes);
        if (status != STATUS_OK) {
            answer_failure(request, status, err.message);
        }
    }
    return MHD_YES;
}

static enum MHD_Result on_end(struct request *request, struct MHD_Connection *connection)
{
    enum route route = request->route;
    request->route = ROUTE_NONE;
    if (route == ROUTE_NONE) {
        return request_respond(request, connection);
    }
    if (!service_enter(request->routes)) {
        answer_draining(request);
        return request_respond(request, connection);
    }
    bool handed_over = false;
    if (route == ROUTE_KNOCK) {
        finish_knock(request);
    } else if (route == ROUTE_JOIN) {
        finish_join(request, connection);
    } else if (route == ROUTE_MESSAGE) {
        handed_over = finish_message(request);
    } else {
        finish_put(request);
    }
    service_leave(request->routes);
    /* A suspended connection is never closed, so the request outlives its reply. */
    if (handed_over && worker_hold(request->worker, &request->hold, connection)) {
        return MHD_YES;
    }
    return request_respond(request, connection);
}

enum MHD_Result routes_handle(void *worker, struct MHD_Connection *connection, const char *path,
                              const char *method, const char *version, const char *upload,
                              size_t *upload_size, void **state)
{
    (void)version;
    if (*state == NULL) {
        return on_headers(worker, connection, method, path, state);
    }
    size_t size = *upload_size;
    *upload_size = 0;
    return size > 0 ? on_body(*state, upload, size) : on_end(*state, connection);
}

void routes_complete(void *worker, struct MHD_Connection *connection, void **state,
                     enum MHD_RequestTerminationCode how)
{
    (void)worker;
    (void)connection;
    (void)how;
    struct request *request = *state;
    if (request == NULL) {
        return;
    }
    if (request->response != NULL) {
        MHD_destroy_response(request->response);
    }
    range_sender_close(&request->sender);
    range_receiver_close(&request->receiver);
    intake_release(request->intake);
    request->routes->in_progress -= request->proven;
    free(request->body.bytes);
    free(request);
    *state = NULL;
}
