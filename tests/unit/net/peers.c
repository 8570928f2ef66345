/* Links between peers, who hold invites but not the run's key. */
#include "wire.h"

#include <microhttpd.h>
#include <sys/wait.h>

#include "base/json_text.h"
#include "base/thread.h"
#include "net/channel.h"
#include "net/gate.h"
#include "net/http.h"
#include "net/roster.h"

/* Speaks TLS with one key, and says whatever it is given. */
struct impostor {
    struct MHD_Daemon *daemon;
    uint16_t port;
    char *tls_key;
    char *certificate;
    char claim[INVITE_ID_SIZE];
    char *credential;
    pthread_mutex_t mutex;
    struct buffer heard; /* Each path and body. */
};

struct world {
    struct key *run_key;
    struct invite *a;
    struct node b;
    struct link *link; /* From a to b. */
    _Atomic uint64_t lowest_serial;
    struct impostor impostor;
};

static enum status bars_check(void *context, const struct caller *peer, struct error *err)
{
    const struct world *world = context;
    return peer->serial >= world->lowest_serial
               ? STATUS_OK
               : FAIL(err, STATUS_REFUSED, "its invite was revoked");
}

static struct link *link_from_a(struct world *world, uint16_t port, const char *name)
{
    return link_to(world->a, port,
                   (struct link_target){.name = name, .admit = bars_check, .context = world});
}

static int world_setup(void **state)
{
    struct error err;
    struct world *world = calloc(1, sizeof *world);
    REQUIRE(world != NULL, "out of memory");
    ASSERT_OK(key_generate(&world->run_key, &err));
    world->a = invite_of(world->run_key, "a", 10);
    world->b.invite = invite_of(world->run_key, "b", 20);
    node_start(&world->b, "127.0.0.1", false, "{}");
    world->link = link_from_a(world, world->b.port, "b");
    *state = world;
    return 0;
}

static int world_teardown(void **state)
{
    struct world *world = *state;
    link_destroy(world->link);
    node_destroy(&world->b);
    invite_destroy(world->a);
    key_destroy(world->run_key);
    free(world);
    return 0;
}

static enum MHD_Result impostor_answer(void *context, struct MHD_Connection *connection,
                                       const char *path, const char *method, const char *version,
                                       const char *upload, size_t *upload_size, void **state)
{
    (void)method, (void)version;
    struct impostor *impostor = context;
    if (*state == NULL || *upload_size > 0) {
        pthread_mutex_lock(&impostor->mutex);
        bytes_add(&impostor->heard, *state == NULL ? path : upload,
                  *state == NULL ? strlen(path) : *upload_size);
        pthread_mutex_unlock(&impostor->mutex);
        *state = impostor;
        *upload_size = 0;
        return MHD_YES;
    }
    char *text = strcmp(path, PATH_KNOCK) == 0 ? impostor->credential : impostor->claim;
    struct MHD_Response *response =
        MHD_create_response_from_buffer(strlen(text), text, MHD_RESPMEM_PERSISTENT);
    (void)MHD_add_response_header(response, HEADER_PROTOCOL, PROTOCOL_VERSION);
    enum MHD_Result result = MHD_queue_response(connection, HTTP_OK, response);
    MHD_destroy_response(response);
    return result;
}

/* The link from a to an impostor must fail with `text`. Returns all that the impostor heard. */
static char *impostor_hears(struct world *world, const struct key *tls_key,
                            const struct key *claimed, const struct invite *shown, const char *text)
{
    struct error err;
    int fd;
    struct impostor *impostor = &world->impostor;
    *impostor = (struct impostor){.credential = json_print(invite_credential(shown), 0)};
    pthread_mutex_init(&impostor->mutex, NULL);
    hex_format(key_public(claimed), KEY_BYTES, impostor->claim);
    ASSERT_OK(key_to_pem(tls_key, &impostor->tls_key, &err));
    ASSERT_OK(key_certificate(tls_key, &impostor->certificate, &err));
    ASSERT_OK(gate_listen(&(struct endpoint){"127.0.0.1", 0}, "", &fd, &impostor->port, &err));
    impostor->daemon = MHD_start_daemon(
        MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC | MHD_USE_TLS, 0, NULL, NULL, impostor_answer,
        impostor, MHD_OPTION_LISTEN_SOCKET, fd, MHD_OPTION_HTTPS_MEM_KEY, impostor->tls_key,
        MHD_OPTION_HTTPS_MEM_CERT, impostor->certificate, MHD_OPTION_END);
    assert_non_null(impostor->daemon);
    struct link *link = link_from_a(world, impostor->port, NULL);
    ASSERT_FAILS(say(link, "secret", &err), STATUS_UNREACHABLE, text);
    link_destroy(link);
    MHD_stop_daemon(impostor->daemon);
    pthread_mutex_destroy(&impostor->mutex);
    free(impostor->tls_key);
    free(impostor->certificate);
    free(impostor->credential);
    bytes_add(&impostor->heard, "", 1);
    return impostor->heard.bytes;
}

static void assert_only_a_knock(const struct world *world, const struct key *key, char *heard)
{
    char expected[256] = PATH_KEY PATH_KNOCK;
    assert_true(
        knock_make(key_public(world->run_key), key_public(key), expected + strlen(expected)));
    assert_string_equal(heard, expected);
    free(heard);
}

static void peers_know_each_other(void **state)
{
    struct world *world = *state;
    struct error err;
    struct caller peer;
    assert_false(link_reached(world->link, &peer));
    ASSERT_OK(say(world->link, "hello", &err));
    assert_true(link_reached(world->link, &peer));
    assert_string_equal(peer.name, "b");
    assert_int_equal(peer.serial, 20);
    assert_int_equal(world->b.last_serial, 10);

    world->b.offered = blob_random(MIB, 1);
    world->b.wanted = intake_for(world->b.offered, IN_FILE);
    struct intake *intake = intake_for(world->b.offered, IN_MEMORY);
    ASSERT_OK(link_get(world->link, intake, &err));
    ASSERT_OK(link_put(world->link, world->b.offered, &err));
    assert_holds(intake, world->b.offered);
    assert_holds(world->b.wanted, world->b.offered);
    intake_release(intake);
}

static void identifying_disturbs_nobody(void **state)
{
    struct world *world = *state;
    struct error err;
    struct caller peer;
    ASSERT_OK(say(world->link, "hello", &err));
    struct link *any = link_from_a(world, world->b.port, NULL);
    ASSERT_OK(link_identify(any, PATIENT_MS, &peer, &err));
    assert_string_equal(peer.name, "b");
    ASSERT_OK(say(world->link, "still here", &err));
    assert_int_equal(world->b.admissions, 1);

    ASSERT_OK(say(any, "a newer process", &err));
    ASSERT_FAILS(say(world->link, "hello", &err), STATUS_SUPERSEDED, "a newer process");
    link_destroy(any);
}

static void another_name_or_run_is_only_unreachable(void **state)
{
    struct world *world = *state;
    struct error err;
    struct node coordinator = {0};
    node_start(&coordinator, "127.0.0.1", false, "{}");
    struct invite *foreign = invite_of(coordinator.key, "a", 1);
    const struct {
        struct link *link;
        const char *text;
    } cases[] = {
        {link_from_a(world, world->b.port, "c"), "is b, not c"},
        {link_to(world->b.invite, world->b.port, (struct link_target){0}), "is b itself"},
        {link_to(foreign, world->b.port, (struct link_target){0}), "is no peer of this run"},
        {link_from_a(world, coordinator.port, NULL), "no answer from a peer"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        ASSERT_FAILS(say(cases[i].link, "hello", &err), STATUS_UNREACHABLE, cases[i].text);
        link_destroy(cases[i].link);
    }
    assert_int_equal(world->b.admissions + coordinator.admissions, 0);
    invite_destroy(foreign);
    node_destroy(&coordinator);
}

static void an_impostor_learns_nothing(void **state)
{
    struct world *world = *state;
    struct error err;
    struct key *own;
    ASSERT_OK(key_generate(&own, &err));
    struct invite *foreign = invite_of(own, "b", 20);
    const struct key *foreign_key = invite_site_key(foreign);
    const struct invite *b = world->b.invite;

    char *heard = impostor_hears(world, own, invite_site_key(b), b, "shows another key");
    assert_string_equal(heard, PATH_KEY);
    free(heard);
    assert_only_a_knock(world, own, impostor_hears(world, own, own, b, "is no peer of this run"));
    assert_only_a_knock(world, foreign_key,
                        impostor_hears(world, foreign_key, foreign_key, foreign, "is no peer"));
    world->lowest_serial = 21;
    assert_only_a_knock(
        world, invite_site_key(b),
        impostor_hears(world, invite_site_key(b), invite_site_key(b), b, "its invite was revoked"));
    invite_destroy(foreign);
    key_destroy(own);
}

/* Asks b as a stranger would, and checks the code. The caller frees the body. */
static char *b_answers(const struct world *world, const char *path, const char *body, long code)
{
    struct error err;
    struct channel *channel;
    struct answer answer;
    char address[32];
    (void)snprintf(address, sizeof address, "https://127.0.0.1:%u", world->b.port);
    struct destination to = {.invite = world->a, .address = address, .is_peer = true};
    struct query query = {.path = path,
                          .body = body,
                          .size = body != NULL ? strlen(body) : 0,
                          .answer_limit = MIB,
                          .patience = {TIME_NEVER, PATIENT_MS}};
    ASSERT_OK(channel_create(&to, false, &channel, &err));
    ASSERT_OK(channel_ask(channel, &query, &answer, &err));
    channel_destroy(channel);
    assert_int_equal(answer.code, code);
    return answer.body;
}

/* c is genuine, so a knocks and applies there. Neither is of any use at b. */
static void what_was_meant_for_another_peer_is_refused(void **state)
{
    struct world *world = *state;
    struct error err;
    struct invite *c = invite_of(world->run_key, "c", 30);
    const struct key *key = invite_site_key(c);
    char knock[KNOCK_TEXT_SIZE];
    assert_true(knock_make(key_public(world->run_key), key_public(key), knock));
    const char *const knocks[] = {knock, ""};
    for (size_t i = 0; i < COUNT_OF(knocks); i++) {
        char *body = b_answers(world, PATH_KNOCK, knocks[i], HTTP_NOT_INVITED);
        assert_string_equal(body, "not invited\n");
        free(body);
    }
    char *heard = impostor_hears(world, key, key, c, "is no peer of this run");
    const char *application = strchr(heard, '{');
    assert_non_null(application);
    free(b_answers(world, PATH_JOIN, application, HTTP_NOT_INVITED));

    char *unaddressed;
    ASSERT_OK(application_write(&(struct application){0}, world->a, &unaddressed, &err));
    free(b_answers(world, PATH_JOIN, unaddressed, HTTP_NOT_INVITED));
    free(unaddressed);
    free(heard);
    invite_destroy(c);
}

static void a_bar_silences_a_live_link_until_the_peer_is_invited_again(void **state)
{
    struct world *world = *state;
    struct error err;
    struct caller peer;
    ASSERT_OK(say(world->link, "hello", &err));
    world->lowest_serial = 21;
    ASSERT_FAILS(say(world->link, "hello", &err), STATUS_UNREACHABLE, "its invite was revoked");
    assert_int_equal(world->b.messages, 1);

    for (uint64_t serial = 21; serial <= 22; serial++) { /* The second comes unannounced. */
        node_stop(&world->b);
        invite_destroy(world->b.invite);
        world->b.invite = invite_of(world->run_key, "b", serial);
        node_start(&world->b, "127.0.0.1", false, "{}");
        ASSERT_OK(say(world->link, "hello", &err));
        assert_true(link_reached(world->link, &peer));
        assert_int_equal(peer.serial, serial);
    }
}

static void a_link_keeps_its_instance_when_the_peer_restarts_or_moves(void **state)
{
    struct world *world = *state;
    struct error err;
    ASSERT_OK(say(world->link, "hello", &err));
    uint64_t instance = world->b.last_instance;
    node_stop(&world->b);
    ASSERT_FAILS(say(world->link, "hello", &err), STATUS_UNREACHABLE, "the peer is running");
    world->b.port = 0;
    node_start(&world->b, "127.0.0.1", false, "{}");
    struct invite *c = invite_of(world->run_key, "c", 30);
    struct link *first = link_to(c, world->b.port, (struct link_target){0});
    ASSERT_OK(say(first, "takes the first number", &err));

    char address[32];
    (void)snprintf(address, sizeof address, "127.0.0.1:%u", world->b.port);
    ASSERT_FAILS(link_move(world->link, "http://b", &err), STATUS_INVALID, "https");
    ASSERT_OK(link_move(world->link, address, &err));
    ASSERT_OK(say(world->link, "hello", &err));
    assert_int_equal(world->b.last_instance, instance);
    link_destroy(first);
    invite_destroy(c);
}

static void a_genuine_refusal_is_final(void **state)
{
    struct world *world = *state;
    struct error err;
    char id[INVITE_ID_SIZE];
    hex_format(key_public(invite_site_key(world->a)), KEY_BYTES, id);
    ASSERT_OK(say(world->link, "hello", &err));
    world->b.revoked_id = id;
    server_review(world->b.server);
    ASSERT_FAILS(say(world->link, "hello", &err), STATUS_REFUSED, "the invite of a was revoked");
}

struct attempt {
    struct link *link;
    pthread_t thread;
    enum status status;
};

static void *attempt_main(void *argument)
{
    struct attempt *attempt = argument;
    struct error err;
    attempt->status = say(attempt->link, "hello", &err);
    return NULL;
}

/* They dial a port that takes connections and says nothing. */
static void joins_take_turns_and_waiting_costs_no_patience(void **state)
{
    struct world *world = *state;
    struct error err;
    struct pollfd mute = {.events = POLLIN};
    uint16_t port;
    struct attempt attempts[LIMIT_JOINS];
    int taken[LIMIT_JOINS];
    ASSERT_OK(gate_listen(&(struct endpoint){"127.0.0.1", 0}, "", &mute.fd, &port, &err));
    int64_t start_ms = clock_now_ms();
    for (size_t i = 0; i < LIMIT_JOINS; i++) {
        attempts[i].link = link_from_a(world, port, NULL);
        ASSERT_OK(thread_start(&attempts[i].thread, attempt_main, &attempts[i], &err));
        assert_int_equal(poll(&mute, 1, PATIENT_MS), 1);
        taken[i] = accept(mute.fd, NULL, NULL);
    }
    char *answer;
    size_t size;
    const int64_t timeout_ms = 3000; /* Less than a turn lasts. */
    ASSERT_OK(link_message(world->link, "hello", 5, timeout_ms, &answer, &size, &err));
    free(answer);
    assert_true(clock_now_ms() - start_ms > timeout_ms);
    for (size_t i = 0; i < LIMIT_JOINS; i++) {
        link_cancel(attempts[i].link, LANE_MESSAGES);
        pthread_join(attempts[i].thread, NULL);
        assert_int_equal(attempts[i].status, STATUS_CANCELLED);
        link_destroy(attempts[i].link);
        close(taken[i]);
    }
    close(mute.fd);
}

static int network_sockets(void)
{
    int count = 0;
    for (int fd = 3; fd < 256; fd++) {
        struct sockaddr_in address = {0};
        socklen_t size = sizeof address;
        count += getsockname(fd, (struct sockaddr *)&address, &size) == 0 &&
                 address.sin_family == AF_INET;
    }
    return count;
}

static void a_forked_child_holds_no_socket(void **state)
{
    struct world *world = *state;
    struct error err;
    ASSERT_OK(say(world->link, "hello", &err));
    int own = wire_dial(world->b.port); /* The host program's, perhaps under a number we had. */
    assert_true(network_sockets() >= 4);
    pid_t child = fork();
    if (child == 0) {
        _exit(network_sockets());
    }
    int outcome = 0;
    assert_int_equal(waitpid(child, &outcome, 0), child);
    assert_true(WIFEXITED(outcome));
    assert_int_equal(WEXITSTATUS(outcome), 1);
    close(own);
    ASSERT_OK(say(world->link, "hello", &err));
    assert_int_equal(world->b.admissions, 1);
}

#define IN_WORLD(test) cmocka_unit_test_setup_teardown(test, world_setup, world_teardown)

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_WORLD(peers_know_each_other),
        IN_WORLD(identifying_disturbs_nobody),
        IN_WORLD(another_name_or_run_is_only_unreachable),
        IN_WORLD(an_impostor_learns_nothing),
        IN_WORLD(what_was_meant_for_another_peer_is_refused),
        IN_WORLD(a_bar_silences_a_live_link_until_the_peer_is_invited_again),
        IN_WORLD(a_link_keeps_its_instance_when_the_peer_restarts_or_moves),
        IN_WORLD(a_genuine_refusal_is_final),
        IN_WORLD(joins_take_turns_and_waiting_costs_no_patience),
        IN_WORLD(a_forked_child_holds_no_socket),
    };
    return cmocka_run_group_tests(tests, proxies_forget, NULL);
}
