/* Getting a connection at all: forward proxies, name lookups and silence. */
#include "wire.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <netdb.h>
#include <signal.h>

#include "net/channel.h"
#include "net/gate.h"

/* A forward proxy for one connection, which leads only to the test's own node. */
struct proxy {
    int listen_fd;
    uint16_t port;
    uint16_t node_port;
    pthread_t thread;
    char request[1024];
};

static void tunnel(int a, int b)
{
    struct pollfd ends[] = {{.fd = a, .events = POLLIN}, {.fd = b, .events = POLLIN}};
    while (poll(ends, 2, PATIENT_MS) > 0) {
        char bytes[4096];
        size_t from = ends[0].revents != 0 ? 0 : 1;
        ssize_t got = read(ends[from].fd, bytes, sizeof bytes);
        if (got <= 0 || !wire_send(ends[1 - from].fd, bytes, (size_t)got)) {
            return;
        }
    }
}

static void *proxy_main(void *argument)
{
    static const char yes[] = "HTTP/1.1 200 Connection established\r\n\r\n";
    static const char no[] = "HTTP/1.1 407 Proxy Authentication Required\r\n"
                             "Content-Length: 0\r\nConnection: close\r\n\r\n";
    struct proxy *proxy = argument;
    (void)poll(&(struct pollfd){.fd = proxy->listen_fd, .events = POLLIN}, 1, PATIENT_MS);
    int fd = accept4(proxy->listen_fd, NULL, NULL, SOCK_CLOEXEC);
    if (fd < 0) {
        return NULL;
    }
    memset(proxy->request, 0, sizeof proxy->request);
    for (size_t size = 0; size + 1 < sizeof proxy->request &&
                          strstr(proxy->request, "\r\n\r\n") == NULL &&
                          read(fd, proxy->request + size, 1) == 1;) {
        size++;
    }
    if (strstr(proxy->request, "Basic dXNlcjpzZXNhbWU=") == NULL) { /* user:sesame */
        (void)wire_send(fd, no, strlen(no));
    } else if (wire_send(fd, yes, strlen(yes))) {
        int node_fd = wire_dial(proxy->node_port);
        tunnel(fd, node_fd);
        close(node_fd);
    }
    close(fd);
    return NULL;
}

static enum status say_through(const struct node *node, const char *login, unsigned port,
                               struct error *err)
{
    char url[128];
    (void)snprintf(url, sizeof url, "http://%s@127.0.0.1:%u", login, port);
    setenv("https_proxy", url, 1);
    struct site site = site_of(node, "a");
    enum status status = say(site.link, "hello", err);
    site_destroy(&site);
    unsetenv("https_proxy");
    return status;
}

static void a_forward_proxy_is_used_and_its_password_never_shown(void **state)
{
    (void)state;
    struct error err;
    struct node node = {0};
    node_start(&node, "127.0.0.1", false, "{}");
    struct proxy proxy = {.node_port = node.port};
    ASSERT_OK(
        gate_listen(&(struct endpoint){"127.0.0.1", 0}, "", &proxy.listen_fd, &proxy.port, &err));

    assert_int_equal(pthread_create(&proxy.thread, NULL, proxy_main, &proxy), 0);
    ASSERT_OK(say_through(&node, "user:sesame", proxy.port, &err));
    pthread_join(proxy.thread, NULL);
    assert_non_null(strstr(proxy.request, "CONNECT 127.0.0.1:"));

    assert_int_equal(pthread_create(&proxy.thread, NULL, proxy_main, &proxy), 0);
    ASSERT_FAILS(say_through(&node, "user:barley", proxy.port, &err), STATUS_UNREACHABLE,
                 "the proxy refused the login (HTTP 407)");
    pthread_join(proxy.thread, NULL);
    assert_null(strstr(err.message, "barley"));

    ASSERT_FAILS(say_through(&node, "user:barley", 99999, &err), STATUS_UNREACHABLE, "https_proxy");
    assert_null(strstr(err.message, "barley"));

    setenv("no_proxy", "127.0.0.1", 1);
    ASSERT_OK(say_through(&node, "user:barley", proxy.port, &err));
    unsetenv("no_proxy");
    close(proxy.listen_fd);
    node_destroy(&node);
}

static void silence_ends_a_transfer(void **state)
{
    (void)state;
    struct error err;
    struct node node = {0};
    struct channel *channel;
    struct answer answer;
    ASSERT_OK(key_generate(&node.key, &err));
    ASSERT_OK(server_open(&(struct endpoint){"127.0.0.1", 0}, &node.server, &err));
    node.port = server_port(node.server); /* It listens, but is never started. */
    struct site site = site_of(&node, "a");
    struct query query = {.path = "/healthz", .patience = {TIME_NEVER, 50}};
    struct destination to = {.invite = site.invite, .address = invite_terms(site.invite)->address};
    ASSERT_OK(channel_create(&to, true, &channel, &err));
    ASSERT_FAILS(channel_ask(channel, &query, &answer, &err), STATUS_UNREACHABLE, "no answer from");
    assert_int_equal(answer.fault, FAULT_SILENCE);
    assert_false(answer.reused);
    free(answer.body);
    channel_destroy(channel);
    site_destroy(&site);
    node_destroy(&node);
}

static void a_server_without_tls_is_named(void **state)
{
    (void)state;
    struct error err;
    struct node node = {0};
    char *answer;
    size_t size;
    node_start(&node, "127.0.0.1", true, "{}");
    struct site site = site_of(&node, "a");
    ASSERT_FAILS(link_message(site.link, "{}", 2, 5000, &answer, &size, &err), STATUS_UNREACHABLE,
                 "--plain");
    site_destroy(&site);
    node_destroy(&node);
}

/* But for local sockets: older libcurls leave the pair behind curl_multi_wakeup inheritable and do
 * not say which it is. It carries no data and keeps no connection alive. */
static int inheritable_descriptors(void)
{
    int count = 0;
    for (int fd = 0; fd < 1024; fd++) {
        int domain = AF_UNSPEC;
        socklen_t size = sizeof domain;
        (void)getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &domain, &size);
        count += fcntl(fd, F_GETFD) == 0 && domain != AF_UNIX;
    }
    return count;
}

static void a_child_program_inherits_no_connection(void **state)
{
    (void)state;
    struct error err;
    struct node node = {0};
    int before = inheritable_descriptors();
    node_start(&node, "127.0.0.1", false, "{}");
    struct site site = site_of(&node, "a");
    ASSERT_OK(say(site.link, "hello", &err));
    assert_int_equal(inheritable_descriptors(), before);
    site_destroy(&site);
    node_destroy(&node);
}

/* Stands in for the C library's, so that no name leaves this process. */
static enum { LOOKUP_NONE, LOOKUP_STUCK, LOOKUP_FREED } _Atomic lookup;
static atomic_bool lookup_masked;

/* The C library's names for these parameters are reserved to it. */
int lookup_fake(const char *host, const char *service, const struct addrinfo *hints,
                struct addrinfo **out) __asm__("getaddrinfo")
    __attribute__((visibility("default")));

int lookup_fake(const char *host, const char *service, const struct addrinfo *hints,
                struct addrinfo **out)
{
    if (strcmp(host, "127.0.0.1") == 0) {
        int (*real)(const char *, const char *, const struct addrinfo *, struct addrinfo **) =
            dlsym(RTLD_NEXT, "getaddrinfo");
        return real(host, service, hints, out);
    }
    sigset_t blocked;
    pthread_sigmask(SIG_SETMASK, NULL, &blocked);
    lookup_masked = sigismember(&blocked, SIGINT) == 1;
    if (strcmp(host, "slow.invalid") == 0 && lookup != LOOKUP_FREED) {
        lookup = LOOKUP_STUCK;
        AWAIT(lookup == LOOKUP_FREED);
    }
    return EAI_NONAME;
}

static void *cancel_main(void *link)
{
    AWAIT(lookup == LOOKUP_STUCK);
    link_cancel(link, LANE_MESSAGES);
    return NULL;
}

static void a_stuck_lookup_does_not_hold_up_cancelling(void **state)
{
    (void)state;
    struct error err;
    struct key *key;
    pthread_t canceller;
    ASSERT_OK(key_generate(&key, &err));
    struct site slow = site_create(key, "a", "https://slow.invalid", NULL);
    assert_int_equal(pthread_create(&canceller, NULL, cancel_main, slow.link), 0);
    ASSERT_FAILS(say(slow.link, "hello", &err), STATUS_CANCELLED, "cancelled");
    pthread_join(canceller, NULL);
    site_destroy(&slow);
    assert_true(lookup_masked);
    lookup = LOOKUP_FREED;

    struct site unknown = site_create(key, "a", "https://unknown.invalid", NULL);
    ASSERT_FAILS(say(unknown.link, "hello", &err), STATUS_UNREACHABLE, "the host name is unknown");
    site_destroy(&unknown);
    key_destroy(key);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_child_program_inherits_no_connection),
        cmocka_unit_test(a_stuck_lookup_does_not_hold_up_cancelling),
        cmocka_unit_test(a_forward_proxy_is_used_and_its_password_never_shown),
        cmocka_unit_test(silence_ends_a_transfer),
        cmocka_unit_test(a_server_without_tls_is_named),
    };
    return cmocka_run_group_tests(tests, proxies_forget, NULL);
}
