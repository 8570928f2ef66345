/* What somebody without an invite gets from a server, and what that costs the sites. */
#include "wire.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <time.h>

#include "net/gate.h"

static void assert_answer(const struct node *node, const char *request, const char *start,
                          const char *body)
{
    int fd = wire_dial(node->port);
    assert_true(wire_send(fd, request, strlen(request)));
    struct buffer answer = wire_finish(fd);
    const char *found = strstr(answer.bytes, "\r\n\r\n");
    REQUIRE(found != NULL && strncmp(answer.bytes, start, strlen(start)) == 0, "%s", answer.bytes);
    assert_string_equal(found + 4, body);
    free(answer.bytes);
}

#define CLOSING " HTTP/1.1\r\nHost: x\r\nConnection: close\r\n"
#define SOME_BLOB "/v1/blob/00112233445566778899aabbccddeeff"

static void nothing_is_revealed_and_nothing_reaches_the_service(void **state)
{
    (void)state;
    struct node node = {0};
    node_start(&node, "127.0.0.1", true, "{\"job\": \"private\"}");
    assert_answer(&node, "GET /healthz" CLOSING "\r\n", "HTTP/1.1 200", "ok");
    assert_answer(&node, "GET /" CLOSING "\r\n", "HTTP/1.1 404", "not found\n");
    assert_answer(&node, "GET /v1/message" CLOSING "\r\n", "HTTP/1.1 404", "not found\n");
    assert_answer(&node, "GET " SOME_BLOB CLOSING "\r\n", "HTTP/1.1 401", "join first\n");
    assert_answer(&node, "POST /v1/message" CLOSING "Roundel-Proof: 00\r\n\r\n", "HTTP/1.1 401",
                  "join first\n");
    assert_answer(&node, "POST /v1/join" CLOSING "Content-Length: 2\r\n\r\n{}", "HTTP/1.1 403",
                  "not invited\n");
    assert_answer(&node, "POST /v1/join" CLOSING "\r\n", "HTTP/1.1 403", "not invited\n");
    assert_int_equal(node.admissions + node.messages + node.ranges, 0);
    assert_int_equal(node.warnings, 1);
    node_destroy(&node);
}

static void a_huge_body_is_refused_unread(void **state)
{
    (void)state;
    struct node node = {0};
    node_start(&node, "127.0.0.1", true, "{}");
    assert_answer(&node,
                  "PUT " SOME_BLOB " HTTP/1.1\r\nHost: x\r\nContent-Length: 999999999999\r\n\r\n",
                  "HTTP/1.1 401", "join first\n");
    assert_answer(&node, "POST /v1/join HTTP/1.1\r\nHost: x\r\nContent-Length: 8193\r\n\r\n",
                  "HTTP/1.1 413", "too large\n");

    static const char head[] =
        "POST /v1/join HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\nffffff\r\n";
    static const char chunk[9000];
    int fd = wire_dial(node.port);
    assert_true(wire_send(fd, head, strlen(head)) && wire_send(fd, chunk, sizeof chunk));
    for (int64_t until_ms = clock_now_ms() + 8000; !wire_is_cut(fd); clock_sleep_ms(1)) {
        assert_true(clock_now_ms() < until_ms); /* Sooner than any stranger's time is up. */
    }
    close(fd);
    node_destroy(&node);
}

static void another_protocol_version_is_logged_once(void **state)
{
    (void)state;
    struct node node = {0};
    node_start(&node, "127.0.0.1", true, "{}");
    for (int i = 0; i < 3; i++) {
        assert_answer(&node, "GET /v2/challenge" CLOSING "\r\n", "HTTP/1.1 404",
                      "only protocol version 1 is spoken\n");
    }
    assert_int_equal(node.warnings, 1);
    node_destroy(&node);
}

static void an_idle_crowd_makes_way_for_sites(void **state)
{
    (void)state;
    struct error err;
    struct node node = {0};
    struct rlimit usual;
    assert_int_equal(getrlimit(RLIMIT_NOFILE, &usual), 0);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){128, usual.rlim_max}), 0);
    node_start(&node, "127.0.0.1", false, "{}"); /* With room for 96, and 32 of them strangers. */
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &usual), 0);
    struct site early = site_of(&node, "a");
    struct site late = site_of(&node, "b");
    ASSERT_OK(say(early.link, "before", &err));

    int crowd[100];
    for (size_t i = 0; i < COUNT_OF(crowd); i++) {
        crowd[i] = wire_dial(node.port);
    }
    char *answer;
    size_t size;
    ASSERT_OK(say(early.link, "during", &err));
    ASSERT_OK(link_message(late.link, "{}", 2, 8000, &answer, &size, &err));
    size_t left = 0;
    for (size_t i = 0; i < COUNT_OF(crowd); i++) {
        left += !wire_is_cut(crowd[i]);
        close(crowd[i]);
    }
    assert_in_range(left, 1, 32);
    assert_int_equal(node.admissions, 2);
    free(answer);
    site_destroy(&late);
    site_destroy(&early);
    node_destroy(&node);
}

/* Counts processor time over a pause: a server that spins would use most of it. */
static void a_half_finished_handshake_is_not_polled(void **state)
{
    (void)state;
    struct error err;
    struct node node = {0};
    node_start(&node, "127.0.0.1", false, "{}");
    struct site site = site_of(&node, "a");
    int fd = wire_dial(node.port);
    assert_true(wire_send(fd, "\x16", 1));
    ASSERT_OK(say(site.link, "hello", &err));
    clock_t before = clock();
    clock_sleep_ms(300);
    assert_true(clock() - before < CLOCKS_PER_SEC / 20);
    assert_false(wire_is_cut(fd));
    site_destroy(&site);
    node_destroy(&node);
    close(fd);
}

struct lobby {
    struct gate *gate;
    struct guest *guests[3];
    atomic_size_t count;
};

static void on_arrival(void *context, struct guest *guest)
{
    struct lobby *lobby = context;
    gate_suspect(lobby->gate, guest);
    if (lobby->count != 1) {
        gate_trust(lobby->gate, guest, 5);
    }
    lobby->guests[lobby->count] = guest;
    lobby->count++;
}

static void trickling_buys_no_time_but_a_proof_does(void **state)
{
    (void)state;
    struct error err;
    struct lobby lobby = {0};
    uint16_t port;
    struct gate_options options = {.connection_limit = 8,
                                   .stranger_limit = 4,
                                   .stranger_ms = 100,
                                   .arrive = on_arrival,
                                   .context = &lobby};
    ASSERT_OK(gate_listen(&(struct endpoint){"127.0.0.1", 0}, "", &options.listen_fd, &port, &err));
    ASSERT_OK(gate_open(&options, &lobby.gate, &err));
    int site = wire_dial(port);
    AWAIT(lobby.count == 1);
    int stranger = wire_dial(port);
    AWAIT(!wire_send(stranger, "G", 1) || wire_is_cut(stranger));
    assert_false(wire_is_cut(site));
    assert_int_equal(fcntl(lobby.guests[0]->fd, F_GETFD), FD_CLOEXEC);
    int successor = wire_dial(port); /* It takes the same pass. */
    AWAIT(wire_is_cut(site) && lobby.count == 3);
    assert_false(wire_is_cut(successor));
    gate_suspect(lobby.gate, lobby.guests[2]); /* As when its session has been ended. */
    AWAIT(wire_is_cut(successor));

    for (size_t i = 0; i < lobby.count; i++) {
        int fd = lobby.guests[i]->fd;
        gate_leave(lobby.gate, lobby.guests[i]);
        close(fd);
    }
    gate_close(lobby.gate);
    close(options.listen_fd);
    close(successor);
    close(stranger);
    close(site);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nothing_is_revealed_and_nothing_reaches_the_service),
        cmocka_unit_test(a_huge_body_is_refused_unread),
        cmocka_unit_test(another_protocol_version_is_logged_once),
        cmocka_unit_test(an_idle_crowd_makes_way_for_sites),
        cmocka_unit_test(a_half_finished_handshake_is_not_polled),
        cmocka_unit_test(trickling_buys_no_time_but_a_proof_does),
    };
    return cmocka_run_group_tests(tests, proxies_forget, NULL);
}
