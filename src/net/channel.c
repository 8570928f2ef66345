#include "net/channel.h"

#include <curl/curl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/address.h"
#include "base/clock.h"
#include "base/text.h"
#include "net/dial.h"
#include "net/http.h"
#include "net/tether.h"
#include "net/tunnel.h"

/* Through a broker libcurl dials a local socket, and never looks this up. */
#define TUNNEL_URL "https://roundel.invalid"

struct channel {
    const struct destination *to;
    struct tunnel *tunnel; /* If the address is a broker's. */
    CURLM *multi;
    CURL *easy;
    atomic_bool cancelled;
    atomic_bool call_cancelled; /* Stays set for the running call, however soon the lane resumes. */
    bool abandoned;             /* A transfer was left unfinished, perhaps with a name lookup. */
    atomic_bool ringing;
    char detail[CURL_ERROR_SIZE];
    /* libcurl does not tell a callback its socket. But while only one is open, the XOR of all that
     * were opened and closed is that one. */
    int socket_count;
    int socket_mix;

    /* The query in progress. */
    const struct query *query;
    struct answer *answer;
    struct buffer body;
    bool stirred;        /* Bytes have moved since the last look. */
    enum status failure; /* Of a callback, which has filled `err`. */
    struct error *err;
    bool masked;
    sigset_t signals;
};

static const char *address_of(const struct channel *channel)
{
    return channel->to->address;
}

/* Leaves `out` alone unless the line is that header and its value fits. */
static void header_take(const char *line, size_t size, const char *name, char *out, size_t out_size)
{
    size_t start = strlen(name) + 1;
    if (size < start || line[start - 1] != ':' || strncasecmp(line, name, start - 1) != 0) {
        return;
    }
    while (start < size && line[start] == ' ') {
        start++;
    }
    while (size > start && (unsigned char)line[size - 1] <= ' ') {
        size--;
    }
    if (size - start < out_size) {
        memcpy(out, line + start, size - start);
        out[size - start] = '\0';
    }
}

static size_t on_header(char *line, size_t one, size_t size, void *context)
{
    (void)one;
    struct channel *channel = context;
    struct answer *answer = channel->answer;
    channel->stirred = true;
    header_take(line, size, HEADER_PROTOCOL, answer->protocol, sizeof answer->protocol);
    header_take(line, size, HEADER_VERDICT, answer->verdict, sizeof answer->verdict);
    return size;
}

static enum status body_take(struct channel *channel, const char *bytes, size_t size)
{
    const struct query *query = channel->query;
    struct answer *answer = channel->answer;
    if (query->receiver != NULL && !answer->streamed && channel->body.size == 0) {
        struct verdict verdict;
        answer->streamed =
            verdict_verify(&query->receiver->proof, answer->verdict, "", 0, &verdict) &&
            verdict.status == STATUS_OK;
    }
    if (answer->streamed) {
        return range_receiver_write(query->receiver, bytes, size, channel->err);
    }
    if (size > query->answer_limit - channel->body.size) {
        long code = 0;
        (void)curl_easy_getinfo(channel->easy, CURLINFO_RESPONSE_CODE, &code);
        return FAIL(channel->err, STATUS_UNREACHABLE,
                    "%s answered HTTP %ld with more than a run would send; check the address",
                    address_of(channel), code);
    }
    return buffer_sink(&channel->body).write(&channel->body, bytes, size, channel->err);
}

static size_t on_receive(char *bytes, size_t one, size_t size, void *context)
{
    (void)one;
    struct channel *channel = context;
    channel->stirred = true;
    if (channel->failure == STATUS_OK) {
        channel->failure = body_take(channel, bytes, size);
    }
    return channel->failure == STATUS_OK ? size : 0;
}

static size_t on_send(char *out, size_t one, size_t capacity, void *context)
{
    (void)one;
    struct channel *channel = context;
    int socket = channel->socket_count == 1 ? channel->socket_mix : -1;
    size_t size = 0;
    channel->stirred = true;
    if (channel->failure == STATUS_OK && channel->query->sender != NULL) {
        channel->failure =
            range_sender_read(channel->query->sender, socket, out, capacity, &size, channel->err);
    }
    return channel->failure == STATUS_OK ? size : CURL_READFUNC_ABORT;
}

/* libcurl starts over by itself when a connection that it reused turns out to be dead. */
static int on_rewind(void *context, curl_off_t offset, int origin)
{
    struct channel *channel = context;
    if (offset != 0 || origin != SEEK_SET || channel->query->sender == NULL) {
        return CURL_SEEKFUNC_CANTSEEK;
    }
    range_sender_rewind(channel->query->sender);
    return CURL_SEEKFUNC_OK;
}

/* libcurl is about to start a thread, which inherits this one's signal mask. */
static int on_resolve(void *resolver, void *reserved, void *context)
{
    (void)resolver;
    (void)reserved;
    struct channel *channel = context;
    if (!channel->masked) {
        sigset_t all;
        sigfillset(&all);
        channel->masked = pthread_sigmask(SIG_SETMASK, &all, &channel->signals) == 0;
    }
    return 0;
}

static curl_socket_t on_open(void *context, curlsocktype purpose, struct curl_sockaddr *address)
{
    (void)purpose;
    struct channel *channel = context;
    int fd = tether_socket(address->family, address->socktype, address->protocol);
    if (fd >= 0) {
        channel->socket_count++;
        channel->socket_mix ^= fd;
    }
    return fd;
}

static int on_close(void *context, curl_socket_t fd)
{
    struct channel *channel = context;
    channel->socket_count--;
    channel->socket_mix ^= fd;
    return close(fd);
}

static bool callbacks_set(struct channel *channel)
{
    CURL *easy = channel->easy;
    return DIAL_SET(easy, CURLOPT_ERRORBUFFER, channel->detail) &&
           DIAL_SET(easy, CURLOPT_OPENSOCKETFUNCTION, on_open) &&
           DIAL_SET(easy, CURLOPT_OPENSOCKETDATA, channel) &&
           DIAL_SET(easy, CURLOPT_CLOSESOCKETFUNCTION, on_close) &&
           DIAL_SET(easy, CURLOPT_CLOSESOCKETDATA, channel) &&
           DIAL_SET(easy, CURLOPT_HEADERFUNCTION, on_header) &&
           DIAL_SET(easy, CURLOPT_HEADERDATA, channel) &&
           DIAL_SET(easy, CURLOPT_WRITEFUNCTION, on_receive) &&
           DIAL_SET(easy, CURLOPT_WRITEDATA, channel) &&
           DIAL_SET(easy, CURLOPT_READFUNCTION, on_send) &&
           DIAL_SET(easy, CURLOPT_READDATA, channel) &&
           DIAL_SET(easy, CURLOPT_SEEKFUNCTION, on_rewind) &&
           DIAL_SET(easy, CURLOPT_SEEKDATA, channel) &&
           DIAL_SET(easy, CURLOPT_RESOLVER_START_FUNCTION, on_resolve) &&
           DIAL_SET(easy, CURLOPT_RESOLVER_START_DATA, channel);
}

static enum status tunnel_attach(struct channel *channel, bool bulk, struct error *err)
{
    struct tunnel_options options = {
        .address = address_of(channel), .bulk = bulk, .invite = channel->to->invite};
    TRY(tunnel_open(&options, &channel->tunnel, err));
    if (!DIAL_SET(channel->easy, CURLOPT_ABSTRACT_UNIX_SOCKET, tunnel_mouth(channel->tunnel)) ||
        !DIAL_SET(channel->easy, CURLOPT_PROXY, "")) {
        return FAIL(err, STATUS_FAILED,
                    "cannot set up libcurl for a broker; check the free memory, and use a libcurl "
                    "that is built with Unix sockets");
    }
    return STATUS_OK;
}

/* libcurl sees only a socket that is hung up or silent. The tunnel may know why. */
static void tunnel_explain(struct channel *channel, struct error *err)
{
    enum status status = tunnel_check(channel->tunnel, 0, err);
    if (status != STATUS_OK) {
        channel->answer->fault = status == STATUS_REFUSED ? FAULT_UNTRUSTED : FAULT_DIAL;
    }
}

enum status channel_create(const struct destination *to, bool bulk, struct channel **out,
                           struct error *err)
{
    struct channel *channel = calloc(1, sizeof *channel);
    if (channel == NULL || curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK) {
        free(channel);
        return FAIL_MEMORY(err);
    }
    channel->to = to;
    channel->multi = curl_multi_init();
    channel->easy = curl_easy_init();
    enum status status = channel->multi != NULL && channel->easy != NULL && callbacks_set(channel)
                             ? dial_configure(channel->easy, to, bulk, err)
                             : FAIL_MEMORY(err);
    if (status == STATUS_OK && address_is_broker(to->address)) {
        status = tunnel_attach(channel, bulk, err);
    }
    if (status != STATUS_OK) {
        channel_destroy(channel);
        return status;
    }
    *out = channel;
    return STATUS_OK;
}

void channel_destroy(struct channel *channel)
{
    if (channel != NULL) {
#if CURL_AT_LEAST_VERSION(8, 20, 0) /* Lookups belong to the multi handle from here on. */
        (void)curl_multi_setopt(channel->multi, CURLMOPT_QUICK_EXIT, (long)channel->abandoned);
#endif
        curl_easy_cleanup(channel->easy);
        curl_multi_cleanup(channel->multi);
        curl_global_cleanup();
        tunnel_close(channel->tunnel);
        free(channel);
    }
}

void channel_cancel(struct channel *channel, bool cancelled)
{
    channel->cancelled = cancelled;
    if (cancelled) {
        channel->call_cancelled = true;
        (void)curl_multi_wakeup(channel->multi);
    }
}

enum status channel_begin(struct channel *channel, struct error *err)
{
    channel->call_cancelled = false;
    return channel_check(channel, err);
}

enum status channel_check(const struct channel *channel, struct error *err)
{
    if (channel->cancelled || channel->call_cancelled) {
        return FAIL(err, STATUS_CANCELLED, "the call to %s was cancelled", address_of(channel));
    }
    return STATUS_OK;
}

bool channel_is_ringing(const struct channel *channel)
{
    return channel->ringing;
}

/* The kernel takes a connection at once, however busy the process behind it is. */
static bool is_connected(const struct channel *channel)
{
    struct sockaddr_storage address;
    socklen_t size = sizeof address;
    return channel->socket_count == 1 &&
           getpeername(channel->socket_mix, (struct sockaddr *)&address, &size) == 0;
}

static bool query_set(const struct channel *channel, const struct query *query)
{
    CURL *easy = channel->easy;
    char url[ADDRESS_SIZE + ACTION_SIZE];
    (void)snprintf(url, sizeof url, "%s%s",
                   channel->tunnel != NULL ? TUNNEL_URL : address_of(channel), query->path);
    if (!DIAL_SET(easy, CURLOPT_URL, url) || !DIAL_SET(easy, CURLOPT_HTTPGET, 1L) ||
        (channel->to->is_peer && !dial_pin(easy, query->peer_key))) {
        return false;
    }
    if (query->sender != NULL) {
        curl_off_t size = (curl_off_t)(query->sender->proof.size + SEAL_BYTES);
        return DIAL_SET(easy, CURLOPT_UPLOAD, 1L) && DIAL_SET(easy, CURLOPT_INFILESIZE_LARGE, size);
    }
    return query->body == NULL ||
           (DIAL_SET(easy, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)query->size) &&
            DIAL_SET(easy, CURLOPT_POSTFIELDS, query->body));
}

static enum status fail_silent(const struct channel *channel, int64_t waited_ms, struct error *err)
{
    char waited[DURATION_TEXT_SIZE];
    channel->answer->fault = FAULT_SILENCE;
    return FAIL(err, STATUS_UNREACHABLE, "no answer from %s for %s; check the network%s",
                address_of(channel), duration_format(waited_ms, waited), dial_proxy_hint());
}

/* Runs the transfer until libcurl is done with it, well or badly. */
static enum status channel_run(struct channel *channel, struct error *err)
{
    const struct patience *patience = &channel->query->patience;
    int64_t stirred_ms = clock_now_ms();
    for (;;) {
        int running = 0;
        TRY(channel_check(channel, err));
        CURLMcode code = curl_multi_perform(channel->multi, &running);
        if (channel->masked) {
            pthread_sigmask(SIG_SETMASK, &channel->signals, NULL);
            channel->masked = false;
        }
        channel->ringing = running > 0 && channel->to->is_peer && channel->query->proof == NULL &&
                           !is_connected(channel);
        if (code == CURLM_OK && running == 0) {
            return STATUS_OK;
        }
        int64_t now_ms = clock_now_ms();
        bool flowing = channel->stirred; /* Then more is likely to be there without a wait. */
        stirred_ms = flowing ? now_ms : stirred_ms;
        channel->stirred = false;
        int64_t wait_ms = patience->silence_ms - (now_ms - stirred_ms);
        wait_ms =
            patience->deadline_ms - now_ms < wait_ms ? patience->deadline_ms - now_ms : wait_ms;
        if (wait_ms <= 0) {
            return fail_silent(channel, now_ms - stirred_ms, err);
        }
        if (code == CURLM_OK && !flowing) {
            code = curl_multi_poll(channel->multi, NULL, 0, wait_ms < 1000 ? (int)wait_ms : 1000,
                                   NULL);
        }
        if (code != CURLM_OK) {
            return FAIL(err, STATUS_UNREACHABLE, "cannot reach %s: %s", address_of(channel),
                        curl_multi_strerror(code));
        }
    }
}

static enum status channel_conclude(struct channel *channel, struct error *err)
{
    int left = 0;
    const CURLMsg *message = curl_multi_info_read(channel->multi, &left);
    CURLcode result = message != NULL ? message->data.result : CURLE_OUT_OF_MEMORY;
    struct answer *answer = channel->answer;
    TRY(channel->failure);
    /* A proxy that refuses a body says so and hangs up while we are still sending. */
    if (result != CURLE_OK && answer->code != HTTP_TOO_LARGE) {
        return dial_explain(channel->easy, result, channel->detail, channel->to, &answer->fault,
                            err);
    }
    answer->size = channel->body.size;
    return buffer_sink(&channel->body).write(&channel->body, "", 1, err);
}

enum status channel_ask(struct channel *channel, const struct query *query, struct answer *out,
                        struct error *err)
{
    *out = (struct answer){0};
    channel->query = query;
    channel->answer = out;
    channel->body = (struct buffer){0};
    channel->failure = STATUS_OK;
    channel->err = err;

    /* libcurl only reads the list, so it can live here. A bare name switches a header off. */
    char proof[sizeof HEADER_PROOF ": " + PROOF_TEXT_SIZE];
    (void)snprintf(proof, sizeof proof, HEADER_PROOF ": %s",
                   query->proof != NULL ? query->proof : "");
    struct curl_slist headers[] = {{proof, &headers[1]},
                                   {"Content-Type: application/octet-stream", &headers[2]},
                                   {"Accept:", &headers[3]},
                                   {"Expect:", NULL}};
    if (!query_set(channel, query) ||
        !DIAL_SET(channel->easy, CURLOPT_HTTPHEADER, &headers[query->proof != NULL ? 0 : 1]) ||
        curl_multi_add_handle(channel->multi, channel->easy) != CURLM_OK) {
        return FAIL_MEMORY(err);
    }
    enum status status = channel_run(channel, err);
    channel->abandoned = status != STATUS_OK;
    long dialled = 0;
    long sent = 0;
    (void)curl_easy_getinfo(channel->easy, CURLINFO_RESPONSE_CODE, &out->code);
    (void)curl_easy_getinfo(channel->easy, CURLINFO_NUM_CONNECTS, &dialled);
    (void)curl_easy_getinfo(channel->easy, CURLINFO_REQUEST_SIZE, &sent);
    out->reused = dialled == 0 && sent > 0;
    if (status == STATUS_OK) {
        status = channel_conclude(channel, err);
    }
    if (status == STATUS_UNREACHABLE && channel->tunnel != NULL) {
        tunnel_explain(channel, err);
    }
    (void)curl_multi_remove_handle(channel->multi, channel->easy);
    (void)DIAL_SET(channel->easy, CURLOPT_HTTPHEADER, NULL);
    out->body = channel->body.bytes;
    return status;
}
