#include "net/broker.h"

#include <errno.h>
#include <fcntl.h>
#include <mosquitto.h>
#include <mqtt_protocol.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/digest.h"
#include "base/text.h"
#include "net/crypto.h"
#include "net/dial.h"
#include "net/tether.h"

#define USER_VARIABLE "ROUNDEL_MQTT_USERNAME"
#define PASSWORD_VARIABLE "ROUNDEL_MQTT_PASSWORD"
#define CA_VARIABLE "ROUNDEL_MQTT_CA"

enum {
    KEEPALIVE_S = 60, /* Only for the broker's sake; an echo tells us more, and sooner. */
    QUIET_MS = 3000,
    FIRST_PAUSE_MS = 50,
    LONGEST_PAUSE_MS = 1000,
    READS_PER_TURN = 32,
    IN_FLIGHT_AT_MOST = 64,
    WAITING_AT_MOST = 1024,
    TOKEN_BYTES = 16,
    PACKET_OVERHEAD_BYTES = 16, /* Beside the topic. */
    TOPIC_SIZE = ADDRESS_SIZE + TOPIC_NAME_SIZE,
};

enum stage { STAGE_DOWN, STAGE_LOGIN, STAGE_SUBSCRIBE, STAGE_ECHO, STAGE_MEASURE, STAGE_READY };

struct broker {
    struct broker_options options;
    char address[ADDRESS_SIZE];
    struct endpoint endpoint;
    char prefix[ADDRESS_SIZE];
    char inbox[TOPIC_SIZE];
    char *user; /* Each of these may be NULL. */
    char *password;
    char *ca_file;
    char *ca_folder;
    struct mosquitto *client;
    int64_t now_ms;
    int64_t pause_ms;
    bool ipv4_only;
    size_t message_bytes;

    /* The attempt or connection at hand. */
    enum stage stage;
    int64_t due_ms; /* For the next attempt, or for an answer. */
    bool awaits_echo;
    uint8_t token[TOKEN_BYTES];
    unsigned in_flight;
    unsigned in_flight_limit;
    bool stirred; /* The last read brought something, so more may lie in a TLS record. */
    char tls_detail[128];
    enum status failure;
    struct error why;
};

#define GIVE_UP(broker, status, ...)                                                               \
    ((broker)->failure == STATUS_OK                                                                \
         ? (void)((broker)->failure = FAIL(&(broker)->why, (status), __VA_ARGS__))                 \
         : (void)0)

static void enter_stage(struct broker *broker, enum stage stage)
{
    broker->stage = stage;
    broker->due_ms = broker->now_ms + (stage == STAGE_READY ? QUIET_MS : LIMIT_BROKER_MS);
}

static void fail_call(struct broker *broker, int code, int number)
{
    const char *address = broker->address;
    const char *detail = broker->tls_detail;
    char reason[128];
    if (strstr(detail, "verif") != NULL || strstr(detail, "CA cert") != NULL) {
        GIVE_UP(broker, STATUS_REFUSED,
                "cannot trust the broker at %s: %s; set " CA_VARIABLE " to the PEM file of its CA, "
                "and check the host's name and this machine's clock",
                address, detail);
    } else if (code == MOSQ_ERR_QOS_NOT_SUPPORTED) {
        GIVE_UP(broker, STATUS_REFUSED, "the broker at %s allows no QoS 1; set its max_qos to 1",
                address);
    } else if (code == MOSQ_ERR_EAI || (code == MOSQ_ERR_ERRNO && number != ECONNRESET)) {
        GIVE_UP(broker, STATUS_UNREACHABLE,
                "cannot reach the broker at %s: %s; check the address, and that it is running",
                address,
                code == MOSQ_ERR_EAI ? "the host name is unknown"
                                     : strerror_r(number, reason, sizeof reason));
    } else {
        GIVE_UP(broker, STATUS_UNREACHABLE,
                "cannot reach the broker at %s: the connection was cut; check that it is running, "
                "and that this port speaks MQTT 5 %s TLS",
                address, address_kind(address) == ADDRESS_MQTTS ? "with" : "without");
    }
}

static void check_call(struct broker *broker, int code)
{
    if (code != MOSQ_ERR_SUCCESS) {
        fail_call(broker, code, errno);
    }
}

static void fail_access(struct broker *broker)
{
    GIVE_UP(broker, STATUS_REFUSED,
            "the broker at %s does not let this user use %s/#; allow it to read and write there, "
            "and check " USER_VARIABLE,
            broker->address, broker->prefix);
}

static void publish(struct broker *broker, const char *topic, const void *message, size_t size)
{
    broker->in_flight++;
    check_call(broker,
               mosquitto_publish(broker->client, NULL, topic, (int)size, message, 1, false));
}

static void echo_ask(struct broker *broker, size_t size)
{
    uint8_t *message = calloc(1, size);
    if (message != NULL && crypto_random(broker->token, TOKEN_BYTES)) {
        memcpy(message, broker->token, TOKEN_BYTES);
        publish(broker, broker->inbox, message, size);
    }
    free(message);
    broker->awaits_echo = true;
    broker->due_ms = broker->now_ms + LIMIT_BROKER_MS;
}

static void fail_cap(struct broker *broker)
{
    GIVE_UP(broker, STATUS_REFUSED,
            "the broker at %s does not pass a message of %d bytes; raise its max_packet_size and "
            "message_size_limit, best to 128 KiB or more",
            broker->address, (int)LIMIT_SMALLEST_FRAME_BYTES);
}

static void fail_login(struct broker *broker, int reason)
{
    if (reason == MQTT_RC_BAD_USERNAME_OR_PASSWORD || reason == MQTT_RC_NOT_AUTHORIZED) {
        GIVE_UP(broker, STATUS_REFUSED,
                "the broker at %s %s " USER_VARIABLE " and " PASSWORD_VARIABLE, broker->address,
                broker->user != NULL ? "refused the login; check" : "wants a login; set");
    } else if (reason == MQTT_RC_UNSUPPORTED_PROTOCOL_VERSION) {
        GIVE_UP(broker, STATUS_REFUSED, "the broker at %s does not speak MQTT 5; upgrade it",
                broker->address);
    } else {
        GIVE_UP(broker, STATUS_UNREACHABLE,
                "the broker at %s refused the connection: %s; see its log", broker->address,
                mosquitto_reason_string(reason));
    }
}

static void on_connect(struct mosquitto *client, void *context, int reason, int flags,
                       const mosquitto_property *properties)
{
    (void)flags;
    struct broker *broker = context;
    uint16_t in_flight = IN_FLIGHT_AT_MOST;
    uint32_t cap = UINT32_MAX;
    if (reason != 0) {
        fail_login(broker, reason);
        return;
    }
    mosquitto_log_callback_set(client, NULL); /* It would format a line for each message. */
    (void)mosquitto_property_read_int16(properties, MQTT_PROP_RECEIVE_MAXIMUM, &in_flight, false);
    (void)mosquitto_property_read_int32(properties, MQTT_PROP_MAXIMUM_PACKET_SIZE, &cap, false);
    broker->in_flight_limit = in_flight < IN_FLIGHT_AT_MOST ? in_flight : IN_FLIGHT_AT_MOST;
    size_t overhead = strlen(broker->inbox) + PACKET_OVERHEAD_BYTES;
    if (cap < LIMIT_SMALLEST_FRAME_BYTES + overhead) {
        fail_cap(broker);
        return;
    }
    if (broker->message_bytes > cap - overhead) {
        broker->message_bytes = cap - overhead;
    }
    enter_stage(broker, STAGE_SUBSCRIBE);
    check_call(broker, mosquitto_subscribe_v5(client, NULL, broker->inbox, 1,
                                              MQTT_SUB_OPT_SEND_RETAIN_NEVER, NULL));
}

static void on_subscribe(struct mosquitto *client, void *context, int id, int count,
                         const int *granted)
{
    (void)client;
    (void)id;
    struct broker *broker = context;
    if (count < 1 || granted[0] >= MQTT_RC_UNSPECIFIED) {
        fail_access(broker);
    } else {
        enter_stage(broker, STAGE_ECHO);
        echo_ask(broker, TOKEN_BYTES);
    }
}

static void on_publish(struct mosquitto *client, void *context, int id, int reason,
                       const mosquitto_property *properties)
{
    (void)client;
    (void)id;
    (void)properties;
    struct broker *broker = context;
    broker->stirred = true;
    broker->in_flight -= broker->in_flight > 0;
    if (reason == MQTT_RC_NOT_AUTHORIZED) {
        fail_access(broker);
    } else if (reason >= MQTT_RC_UNSPECIFIED && reason != MQTT_RC_QUOTA_EXCEEDED) {
        GIVE_UP(broker, STATUS_UNREACHABLE, "the broker at %s refused a message: %s; see its log",
                broker->address, mosquitto_reason_string(reason));
    }
}

static void on_message(struct mosquitto *client, void *context,
                       const struct mosquitto_message *message)
{
    (void)client;
    struct broker *broker = context;
    size_t size = (size_t)message->payloadlen;
    bool is_echo = broker->awaits_echo && size >= TOKEN_BYTES &&
                   memcmp(message->payload, broker->token, TOKEN_BYTES) == 0;
    broker->stirred = true;
    if (is_echo && broker->stage == STAGE_ECHO) {
        enter_stage(broker, STAGE_MEASURE);
        echo_ask(broker, broker->message_bytes);
    } else if (is_echo || broker->stage == STAGE_READY) {
        enter_stage(broker, STAGE_READY);
        broker->awaits_echo = false;
    }
    if (!is_echo && broker->stage == STAGE_READY) {
        broker->options.receive(broker->options.context, message->payload, size);
    }
}

/* The library's log is the only place where it says what was wrong with a certificate. */
static void on_log(struct mosquitto *client, void *context, int level, const char *line)
{
    (void)client;
    struct broker *broker = context;
    const char *last = strrchr(line, ':');
    if (level == MOSQ_LOG_ERR && broker->tls_detail[0] == '\0' && last != NULL) {
        char *detail = broker->tls_detail;
        bool is_own = text_starts_with(line, "Error: ");
        text_copy(detail, sizeof broker->tls_detail, is_own ? line + strlen("Error: ") : last + 1);
        size_t length = strlen(detail);
        if (length > 0 && detail[length - 1] == '.') {
            detail[length - 1] = '\0';
        }
    }
}

/* Forgets the connection and all that was queued on it. The id is random, or another client could
 * take this one's place by naming it. */
static int client_reset(struct broker *broker)
{
    uint8_t random[8] = {0};
    char id[sizeof "roundel" + 2 * sizeof random] = "roundel";
    (void)crypto_random(random, sizeof random);
    hex_format(random, sizeof random, id + strlen(id));
    return mosquitto_reinitialise(broker->client, id, true, broker);
}

static int client_configure(struct broker *broker)
{
    struct mosquitto *client = broker->client;
    mosquitto_connect_v5_callback_set(client, on_connect);
    mosquitto_subscribe_callback_set(client, on_subscribe);
    mosquitto_publish_v5_callback_set(client, on_publish);
    mosquitto_message_callback_set(client, on_message);
    mosquitto_log_callback_set(client, on_log);
    (void)mosquitto_int_option(client, MOSQ_OPT_PROTOCOL_VERSION, MQTT_PROTOCOL_V5);
    (void)mosquitto_int_option(client, MOSQ_OPT_TCP_NODELAY, 1);
    /* The streams' credits bound what comes, so the broker need not queue, and drop, any of it. */
    (void)mosquitto_int_option(client, MOSQ_OPT_RECEIVE_MAXIMUM, UINT16_MAX);
    /* Or anybody could make us hold a packet of 256 MB. */
    mosquitto_property *properties = NULL;
    int code = mosquitto_property_add_int32(&properties, MQTT_PROP_MAXIMUM_PACKET_SIZE,
                                            LIMIT_FRAME_BYTES + 2 * TOPIC_SIZE);
    /* Only the blocking call takes properties. Without a host it keeps them, and dials nobody. */
    (void)mosquitto_connect_bind_v5(client, NULL, 0, KEEPALIVE_S, NULL, properties);
    mosquitto_property_free_all(&properties);
    if (code == MOSQ_ERR_SUCCESS && broker->user != NULL) {
        code = mosquitto_username_pw_set(client, broker->user, broker->password);
    }
    if (code == MOSQ_ERR_SUCCESS && address_kind(broker->address) == ADDRESS_MQTTS) {
        code = mosquitto_tls_set(client, broker->ca_file, broker->ca_folder, NULL, NULL, NULL);
    }
    return code;
}

static void attempt_start(struct broker *broker)
{
    enter_stage(broker, STAGE_LOGIN);
    broker->in_flight = 0;
    broker->awaits_echo = false;
    broker->tls_detail[0] = '\0';
    if (client_reset(broker) != MOSQ_ERR_SUCCESS || client_configure(broker) != MOSQ_ERR_SUCCESS) {
        GIVE_UP(broker, STATUS_REFUSED,
                "cannot log in to the broker at %s; check the free memory, that " USER_VARIABLE
                " is UTF-8, and that " CA_VARIABLE " can be read",
                broker->address);
        return;
    }
    check_call(broker, mosquitto_connect_bind_async(broker->client, broker->endpoint.host,
                                                    broker->endpoint.port, KEEPALIVE_S,
                                                    broker->ipv4_only ? "0.0.0.0" : NULL));
    int fd = mosquitto_socket(broker->client);
    if (fd >= 0) {
        (void)fcntl(fd, F_SETFD, FD_CLOEXEC);
        (void)tether_add(fd);
    }
}

/* STATUS_OK if there is something else to try before anybody hears of it. */
static enum status attempt_end(struct broker *broker, struct error *err)
{
    enum stage stage = broker->stage;
    const char *host = broker->endpoint.host;
    bool is_name = host[strspn(host, "0123456789.")] != '\0' && strchr(host, ':') == NULL;
    bool passing = broker->failure == STATUS_UNREACHABLE;
    if (stage == STAGE_MEASURE && passing) {
        /* A broker that announces no cap may refuse the message, hang up, or drop it silently. */
        passing = broker->message_bytes > LIMIT_SMALLEST_FRAME_BYTES;
        broker->message_bytes = broker->message_bytes / 2 > LIMIT_SMALLEST_FRAME_BYTES
                                    ? broker->message_bytes / 2
                                    : LIMIT_SMALLEST_FRAME_BYTES;
        broker->failure = STATUS_OK;
        fail_cap(broker);
    } else if (stage == STAGE_LOGIN && passing) {
        /* The library tries only a name's first address, which may be one of IPv6 in vain. */
        passing = broker->ipv4_only = is_name && !broker->ipv4_only;
    } else {
        passing = passing && stage == STAGE_READY;
    }
    if (stage == STAGE_READY || !passing) {
        broker->message_bytes = broker->options.message_bytes;
    }
    if (stage == STAGE_READY) {
        broker->pause_ms = FIRST_PAUSE_MS;
    }
    enum status status = passing ? STATUS_OK : broker->failure;
    *err = broker->why;
    (void)client_reset(broker);
    broker->failure = STATUS_OK;
    broker->stage = STAGE_DOWN;
    broker->stirred = false;
    broker->due_ms = broker->now_ms + (passing ? FIRST_PAUSE_MS : broker->pause_ms);
    if (!passing && 2 * broker->pause_ms < LONGEST_PAUSE_MS) {
        broker->pause_ms *= 2;
    }
    return status;
}

static void on_due(struct broker *broker)
{
    if (broker->stage == STAGE_READY && !broker->awaits_echo) {
        echo_ask(broker, TOKEN_BYTES);
    } else if (broker->stage == STAGE_ECHO) {
        GIVE_UP(
            broker, STATUS_UNREACHABLE,
            "the broker at %s delivers nothing on %s/#; allow this user to read and write there",
            broker->address, broker->prefix);
    } else {
        GIVE_UP(broker, STATUS_UNREACHABLE,
                "no answer from the broker at %s; check the address and any firewall",
                broker->address);
    }
}

static void read_some(struct broker *broker, int fd)
{
    broker->stirred = true;
    for (int i = 0; i < READS_PER_TURN && broker->stirred && broker->failure == STATUS_OK; i++) {
        broker->stirred = broker->stage != STAGE_READY && i == 0;
        errno = 0; /* The library takes an old EAGAIN for a new one. */
        check_call(broker, mosquitto_loop_read(broker->client, 1));
    }
    /* By default a broker holds a small packet back until its last is acknowledged. */
    const int on = 1;
    if (broker->failure == STATUS_OK) {
        (void)setsockopt(fd, IPPROTO_TCP, TCP_QUICKACK, &on, sizeof on);
    }
}

static void exchange(struct broker *broker, short events)
{
    int fd = mosquitto_socket(broker->client);
    int number = 0;
    socklen_t size = sizeof number;
    if ((events & POLLERR) != 0 && (events & POLLIN) == 0 &&
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &number, &size) == 0 && number != 0) {
        fail_call(broker, MOSQ_ERR_ERRNO, number);
    }
    if (broker->failure == STATUS_OK && (broker->stirred || (events & ~POLLOUT) != 0)) {
        read_some(broker, fd);
    }
    if (broker->failure == STATUS_OK && (events & POLLOUT) != 0) {
        check_call(broker, mosquitto_loop_write(broker->client, 1));
    }
    if (broker->failure == STATUS_OK) {
        check_call(broker, mosquitto_loop_misc(broker->client));
    }
    if (broker->failure == STATUS_OK && broker->now_ms >= broker->due_ms) {
        on_due(broker);
    }
}

bool broker_watch(struct broker *broker, struct pollfd *out)
{
    *out = (struct pollfd){.fd = -1};
    if (broker->stage != STAGE_DOWN) {
        out->fd = mosquitto_socket(broker->client);
        out->events = (short)(POLLIN | (mosquitto_want_write(broker->client) ? POLLOUT : 0));
    }
    return broker->stirred || broker->failure != STATUS_OK ||
           (broker->stage == STAGE_DOWN && broker->due_ms <= broker->now_ms);
}

enum status broker_turn(struct broker *broker, short events, int64_t now_ms, struct error *err)
{
    broker->now_ms = now_ms;
    if (broker->stage != STAGE_DOWN) {
        exchange(broker, events);
    } else if (now_ms >= broker->due_ms) {
        attempt_start(broker);
    }
    return broker->failure != STATUS_OK ? attempt_end(broker, err) : STATUS_OK;
}

size_t broker_message_bytes(const struct broker *broker)
{
    bool ready = broker->stage == STAGE_READY && broker->failure == STATUS_OK;
    return ready ? broker->message_bytes : 0;
}

bool broker_has_room(const struct broker *broker)
{
    return broker_message_bytes(broker) > 0 && broker->in_flight < broker->in_flight_limit;
}

bool broker_is_idle(const struct broker *broker)
{
    return broker_message_bytes(broker) == 0 || broker->in_flight == 0;
}

void broker_publish(struct broker *broker, const char *topic, const void *message, size_t size)
{
    char whole[TOPIC_SIZE] = "";
    if (size <= broker_message_bytes(broker) && broker->in_flight < WAITING_AT_MOST) {
        text_append(whole, sizeof whole, "%s/%s", broker->prefix, topic);
        publish(broker, whole, message, size);
    }
}

/* The library seeds rand() and ignores SIGPIPE, and both belong to the host program. */
static struct mosquitto *client_create(void)
{
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    static bool initialised;
    struct sigaction before;
    pthread_mutex_lock(&mutex);
    if (!initialised) {
        static int32_t scratch[8];
        char *hosts = initstate(1, (char *)scratch, sizeof scratch);
        initialised = mosquitto_lib_init() == MOSQ_ERR_SUCCESS;
        (void)setstate(hosts);
    }
    (void)sigaction(SIGPIPE, NULL, &before);
    struct mosquitto *client = initialised ? mosquitto_new(NULL, true, NULL) : NULL;
    (void)sigaction(SIGPIPE, &before, NULL);
    pthread_mutex_unlock(&mutex);
    return client;
}

static bool keep(char **slot, const char *text)
{
    *slot = text != NULL ? strdup(text) : NULL;
    return text == NULL || *slot != NULL;
}

static enum status settings_read(struct broker *broker, struct error *err)
{
    const char *ca = dial_variable(CA_VARIABLE);
    if (!keep(&broker->user, dial_variable(USER_VARIABLE)) ||
        !keep(&broker->password, dial_variable(PASSWORD_VARIABLE)) ||
        !keep(&broker->ca_file, ca != NULL ? ca : dial_system_bundle()) ||
        !keep(&broker->ca_folder, ca != NULL ? NULL : dial_variable("SSL_CERT_DIR"))) {
        return FAIL_MEMORY(err);
    }
    if (broker->password != NULL && broker->user == NULL) {
        return FAIL(err, STATUS_INVALID,
                    PASSWORD_VARIABLE " is set without " USER_VARIABLE "; set both, or neither");
    }
    bool has_ca =
        broker->ca_file != NULL ? access(broker->ca_file, R_OK) == 0 : broker->ca_folder != NULL;
    if (address_kind(broker->address) == ADDRESS_MQTTS && !has_ca) {
        return FAIL(err, STATUS_INVALID,
                    "cannot read %s; set " CA_VARIABLE " to the PEM file of the CA of %s",
                    broker->ca_file != NULL ? broker->ca_file : "the system's certificates",
                    broker->address);
    }
    return STATUS_OK;
}

enum status broker_create(const struct broker_options *options, struct broker **out,
                          struct error *err)
{
    struct broker *broker = calloc(1, sizeof *broker);
    if (broker == NULL) {
        return FAIL_MEMORY(err);
    }
    broker->options = *options;
    broker->message_bytes = options->message_bytes;
    broker->pause_ms = FIRST_PAUSE_MS;
    enum status status = address_parse(options->address, broker->address, &broker->endpoint, err);
    if (status == STATUS_OK) {
        const char *path = strchr(strstr(broker->address, "//") + 2, '/');
        text_copy(broker->prefix, sizeof broker->prefix, path != NULL ? path + 1 : "roundel");
        text_append(broker->inbox, sizeof broker->inbox, "%s/%s", broker->prefix, options->inbox);
        status = settings_read(broker, err);
    }
    if (status == STATUS_OK) {
        broker->client = client_create();
        status = broker->client != NULL ? STATUS_OK : FAIL_MEMORY(err);
    }
    if (status != STATUS_OK) {
        broker_destroy(broker);
        return status;
    }
    *out = broker;
    return STATUS_OK;
}

void broker_destroy(struct broker *broker)
{
    if (broker == NULL) {
        return;
    }
    mosquitto_destroy(broker->client);
    if (broker->password != NULL) {
        explicit_bzero(broker->password, strlen(broker->password));
    }
    free(broker->user);
    free(broker->password);
    free(broker->ca_file);
    free(broker->ca_folder);
    free(broker);
}
