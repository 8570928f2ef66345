/* A site's tunnel as a guest in its host program. The broker is a socket that never answers. */
#include "net/tunnel.h"

#include <netinet/in.h>
#include <poll.h>
#include <signal.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "net/gate.h"
#include "support.h"

enum { PATIENCE_MS = 8000 }; /* Less than the tunnel's own. */

struct scene {
    int listen_fd;
    int broker_fd;
    struct invite *invite;
    struct tunnel *tunnel;
    uint8_t login[128];
    size_t login_size;
};

static bool is_readable(int fd)
{
    return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, PATIENCE_MS) == 1;
}

static bool is_hung_up(int fd)
{
    char byte;
    return is_readable(fd) && read(fd, &byte, 1) <= 0;
}

static void scene_open(struct scene *scene)
{
    struct error err;
    struct key *key;
    char address[ADDRESS_SIZE] = "";
    char id[INVITE_ID_SIZE];
    char *text;
    uint16_t port;
    ASSERT_OK(gate_listen(&(struct endpoint){"127.0.0.1", 0}, "", &scene->listen_fd, &port, &err));
    text_append(address, sizeof address, "mqtt://127.0.0.1:%u", port);
    ASSERT_OK(key_generate(&key, &err));
    ASSERT_OK(invite_issue(key, &(struct invite_terms){.name = "a", .address = address}, &text, id,
                           &err));
    ASSERT_OK(invite_parse(text, strlen(text), "a", &scene->invite, &err));
    free(text);
    key_destroy(key);
    struct tunnel_options options = {.address = address, .invite = scene->invite};
    ASSERT_OK(tunnel_open(&options, &scene->tunnel, &err));
    assert_true(is_readable(scene->listen_fd));
    scene->broker_fd = accept(scene->listen_fd, NULL, NULL);
    REQUIRE(scene->broker_fd >= 0 && is_readable(scene->broker_fd), "no login");
    scene->login_size = (size_t)read(scene->broker_fd, scene->login, sizeof scene->login);
}

static void scene_close(struct scene *scene)
{
    tunnel_close(scene->tunnel);
    invite_destroy(scene->invite);
    close(scene->broker_fd);
    close(scene->listen_fd);
}

static int mouth_dial(const struct tunnel *tunnel)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    const char *name = tunnel_mouth(tunnel);
    text_copy(address.sun_path + 1, sizeof address.sun_path - 1, name);
    socklen_t size = (socklen_t)(sizeof address.sun_family + 1 + strlen(name));
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    REQUIRE(fd >= 0 && connect(fd, (struct sockaddr *)&address, size) == 0, "cannot dial");
    return fd;
}

static void signals_and_random_numbers_stay_the_hosts(void **state)
{
    (void)state;
    struct scene scene;
    struct sigaction after;
    unsigned seed = (unsigned)getpid();
    srandom(seed);
    long expected = random();
    srandom(seed);
    (void)signal(SIGPIPE, SIG_DFL);
    scene_open(&scene);
    assert_int_equal(random(), expected);
    assert_int_equal(sigaction(SIGPIPE, NULL, &after), 0);
    assert_true(after.sa_handler == SIG_DFL);
    scene_close(&scene);
}

static void the_broker_is_told_the_largest_packet(void **state)
{
    (void)state;
    struct scene scene;
    scene_open(&scene);
    assert_non_null(memmem(scene.login, scene.login_size, "MQTT\5", 5));
    assert_non_null(memmem(scene.login, scene.login_size, "\x27\0\1", 3)); /* 64 to 128 KiB */
    scene_close(&scene);
}

static void a_forked_child_holds_no_connection_and_gets_none(void **state)
{
    (void)state;
    struct scene scene;
    int turn[2];
    int outcome;
    char byte = 0;
    scene_open(&scene);
    int dialled[LIMIT_STREAMS_PER_SITE + 1];
    for (size_t i = 0; i < COUNT_OF(dialled); i++) {
        dialled[i] = mouth_dial(scene.tunnel);
    }
    assert_true(is_hung_up(dialled[0])); /* One too many; so the tunnel has taken them all up. */
    int own = dialled[1];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, turn), 0);
    pid_t child = fork();
    if (child == 0) {
        close(turn[0]);
        bool refused = is_hung_up(mouth_dial(scene.tunnel));
        _exit(write(turn[1], &byte, 1) == 1 && read(turn[1], &byte, 1) == 0 && refused ? 0 : 1);
    }
    assert_int_equal(read(turn[0], &byte, 1), 1);
    assert_int_equal(poll(&(struct pollfd){.fd = own, .events = POLLIN}, 1, 0), 0);
    tunnel_close(scene.tunnel);
    scene.tunnel = NULL;
    assert_true(is_hung_up(scene.broker_fd));
    assert_true(is_hung_up(own));
    close(turn[0]);
    assert_int_equal(waitpid(child, &outcome, 0), child);
    assert_int_equal(outcome, 0);
    close(turn[1]);
    for (size_t i = 0; i < COUNT_OF(dialled); i++) {
        close(dialled[i]);
    }
    scene_close(&scene);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(signals_and_random_numbers_stay_the_hosts),
        cmocka_unit_test(the_broker_is_told_the_largest_packet),
        cmocka_unit_test(a_forked_child_holds_no_connection_and_gets_none),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
