/* A link and a server with nothing between them but TLS. */
#include "fixture.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/epoll.h>

struct world {
    struct node node;
    struct site a;
};

static int world_setup(void **state)
{
    struct world *world = calloc(1, sizeof *world);
    REQUIRE(world != NULL, "out of memory");
    node_start(&world->node, "127.0.0.1", false, "{\"job\": \"first\"}");
    world->a = site_of(&world->node, "a");
    *state = world;
    return 0;
}

static int world_teardown(void **state)
{
    struct world *world = *state;
    site_destroy(&world->a);
    node_destroy(&world->node);
    free(world);
    return 0;
}

/* A message that the node holds, sent from another thread. */
struct waiter {
    struct link *link;
    pthread_t thread;
    enum status status;
    struct error err;
};

static void *waiter_main(void *argument)
{
    struct waiter *waiter = argument;
    waiter->status = say(waiter->link, "hold", &waiter->err);
    return NULL;
}

static struct reply *waiter_start(struct waiter *waiter, struct node *node, struct link *link)
{
    waiter->link = link;
    assert_int_equal(pthread_create(&waiter->thread, NULL, waiter_main, waiter), 0);
    AWAIT(node->held != NULL);
    return atomic_exchange(&node->held, NULL);
}

static enum status waiter_finish(struct waiter *waiter, struct error *err)
{
    pthread_join(waiter->thread, NULL);
    *err = waiter->err;
    return waiter->status;
}

static void assert_welcome(struct link *link, uint64_t *version, const char *expected)
{
    struct error err;
    char *welcome;
    ASSERT_OK(link_welcome(link, version, &welcome, &err));
    assert_string_equal(welcome != NULL ? welcome : "none", expected);
    free(welcome);
}

static void messages_of_every_size_come_back(void **state)
{
    struct world *world = *state;
    struct error err;
    char *text = calloc(1, LIMIT_MESSAGE_BYTES + 2);
    REQUIRE(text != NULL, "out of memory");
    ASSERT_OK(say(world->a.link, "", &err));
    ASSERT_OK(say(world->a.link, "{}", &err));
    memset(text, 'x', LIMIT_MESSAGE_BYTES);
    ASSERT_OK(say(world->a.link, text, &err));
    text[LIMIT_MESSAGE_BYTES] = 'x';
    ASSERT_FAILS(say(world->a.link, text, &err), STATUS_INVALID, "larger than the limit");
    ASSERT_FAILS(say(world->a.link, "fail", &err), STATUS_MISMATCH, "a has another model");
    assert_int_equal(world->node.admissions, 1);
    assert_int_equal(world->node.messages, 4);
    assert_int_equal(world->node.last_instance, 100);
    free(text);
}

static void a_held_reply_delays_nobody_else(void **state)
{
    struct world *world = *state;
    struct error err;
    struct waiter waiter;
    struct site b = site_of(&world->node, "b");
    struct reply *reply = waiter_start(&waiter, &world->node, world->a.link);
    world->node.offered = blob_random(1000, 1);
    struct intake *intake = intake_for(world->node.offered, IN_MEMORY);
    ASSERT_OK(say(b.link, "meanwhile", &err));
    ASSERT_OK(link_get(world->a.link, intake, &err));
    reply_send(reply, "hold", 4);
    ASSERT_OK(waiter_finish(&waiter, &err));
    intake_release(intake);
    site_destroy(&b);
}

static void a_message_times_out_and_its_late_reply_is_harmless(void **state)
{
    struct world *world = *state;
    struct error err;
    char *answer;
    size_t size;
    ASSERT_OK(say(world->a.link, "join", &err));
    ASSERT_FAILS(link_message(world->a.link, "hold", 4, 200, &answer, &size, &err),
                 STATUS_UNREACHABLE, "no answer from https://127.0.0.1:");
    AWAIT(world->node.held != NULL);
    reply_send(world->node.held, "late", 4);
    ASSERT_OK(say(world->a.link, "next", &err));
}

static void cancel_ends_one_lane_until_it_resumes(void **state)
{
    struct world *world = *state;
    struct error err;
    struct waiter waiter;
    struct blob *blob = world->node.offered = blob_random(1000, 1);
    struct intake *intake = intake_for(blob, IN_MEMORY);
    struct reply *reply = waiter_start(&waiter, &world->node, world->a.link);
    link_cancel(world->a.link, LANE_MESSAGES);
    ASSERT_FAILS(waiter_finish(&waiter, &err), STATUS_CANCELLED, "cancelled");
    ASSERT_FAILS(say(world->a.link, "later", &err), STATUS_CANCELLED, "cancelled");
    ASSERT_OK(link_get(world->a.link, intake, &err));
    link_resume(world->a.link, LANE_MESSAGES);
    link_cancel(world->a.link, LANE_BLOBS);
    ASSERT_FAILS(link_put(world->a.link, blob, &err), STATUS_CANCELLED, "cancelled");
    ASSERT_OK(say(world->a.link, "again", &err));
    reply_send(reply, "late", 4);

    reply = waiter_start(&waiter, &world->node, world->a.link);
    link_cancel(world->a.link, LANE_MESSAGES);
    link_resume(world->a.link, LANE_MESSAGES);
    ASSERT_FAILS(waiter_finish(&waiter, &err), STATUS_CANCELLED, "cancelled");
    ASSERT_OK(say(world->a.link, "once more", &err));
    reply_send(reply, "late", 4);
    intake_release(intake);
}

static void blobs_move_both_ways_whole(void **state)
{
    struct world *world = *state;
    struct node *node = &world->node;
    struct error err;
    const size_t sizes[] = {1, 65536 - 7, 256 * KIB, 256 * KIB + 1, 11 * MIB + 3};
    for (size_t i = 0; i < 2 * COUNT_OF(sizes); i++) {
        enum place place = i % 2 == 0 ? IN_FILE : IN_MEMORY;
        struct blob *blob = blob_random(sizes[i / 2], i);
        intake_release(atomic_exchange(&node->wanted, intake_for(blob, place)));
        node->ranges = 0;
        node->in_bytes = node->out_bytes = 0;
        ASSERT_OK(link_put(world->a.link, blob, &err));
        assert_holds(node->wanted, blob);

        struct intake *intake = intake_for(blob, place);
        blob_release(atomic_exchange(&node->offered, intake_blob(node->wanted)));
        ASSERT_OK(link_get(world->a.link, intake, &err));
        assert_holds(intake, blob);
        assert_true(node->in_bytes == sizes[i / 2] && node->out_bytes == sizes[i / 2]);
        if (sizes[i / 2] < 64 * KIB) {
            assert_int_equal(node->ranges, 2);
        }
        intake_release(intake);
        blob_release(blob);
    }
}

static void a_put_goes_on_where_the_node_stands(void **state)
{
    struct world *world = *state;
    struct error err;
    struct inflow *inflow;
    struct blob *blob = world->node.offered = blob_random(MIB, 1);
    world->node.wanted = intake_for(blob, IN_FILE);
    ASSERT_OK(inflow_open(world->node.wanted, 0, MIB - 5, &inflow, &err));
    ASSERT_OK(inflow_write(inflow, blob_memory(blob), MIB - 5, &err));
    ASSERT_OK(inflow_commit(inflow, &err));
    inflow_close(inflow);
    ASSERT_OK(link_put(world->a.link, blob, &err));
    assert_int_equal(world->node.ranges, 2);
    ASSERT_OK(link_put(world->a.link, blob, &err));
    assert_int_equal(world->node.ranges, 3);
    assert_holds(world->node.wanted, blob);
}

static void the_service_decides_who_moves_which_blob(void **state)
{
    struct world *world = *state;
    struct error err;
    struct site b = site_of(&world->node, "b");
    struct blob *blob = world->node.offered = blob_random(MIB, 1);
    struct intake *intake = world->node.wanted = intake_for(blob, IN_MEMORY);
    ASSERT_FAILS(link_get(b.link, intake, &err), STATUS_NOT_FOUND, "no such blob for b");
    ASSERT_FAILS(link_put(b.link, blob, &err), STATUS_NOT_FOUND, "no such intake for b");
    intake_cancel(intake);
    ASSERT_FAILS(link_put(world->a.link, blob, &err), STATUS_NOT_FOUND, "no longer wanted");
    assert_int_equal(intake_verified_bytes(intake), 0);
    site_destroy(&b);
}

static void a_wrong_whole_and_a_full_disk_reach_the_sender(void **state)
{
    struct world *world = *state;
    struct error err;
    struct blob *blob = world->node.offered = blob_random(MIB, 1);
    struct intake_options full = {.place = {.ref = *blob_ref(blob),
                                            .name = "the spool",
                                            .fd = open("/dev/full", O_WRONLY | O_CLOEXEC)}};
    struct intake *intake;
    ASSERT_OK(intake_create(&full, &intake, &err));
    world->node.wanted = intake;
    ASSERT_FAILS(link_put(world->a.link, blob, &err), STATUS_NO_SPACE, "the disk is full");
    intake_cancel(intake); /* Waits for its writer. */
    close(full.place.fd);

    ((char *)blob_memory(blob))[5] ^= 1;
    intake_release(atomic_exchange(&world->node.wanted, intake_for(blob, IN_FILE)));
    ASSERT_FAILS(link_put(world->a.link, blob, &err), STATUS_DAMAGED, "does not match its digest");
    intake = intake_for(blob, IN_MEMORY);
    ASSERT_FAILS(link_get(world->a.link, intake, &err), STATUS_DAMAGED, "does not match");
    assert_null(intake_blob(intake));
    intake_release(intake);
}

static void a_restart_is_met_by_joining_again(void **state)
{
    struct world *world = *state;
    struct node *node = &world->node;
    struct error err;
    uint64_t version = 0;
    struct blob *blob = node->offered = blob_random(3 * MIB, 1);
    assert_welcome(world->a.link, &version, "none");
    ASSERT_OK(say(world->a.link, "one", &err));
    assert_welcome(world->a.link, &version, "{\"job\": \"first\"}");
    assert_welcome(world->a.link, &version, "none");

    node_stop(node);
    ASSERT_FAILS(say(world->a.link, "two", &err), STATUS_UNREACHABLE, "Connection refused");
    node_start(node, "127.0.0.1", false, "{\"job\": \"second\"}");
    ASSERT_OK(say(world->a.link, "three", &err));
    assert_welcome(world->a.link, &version, "{\"job\": \"second\"}");
    assert_int_equal(node->last_instance, 100);
    assert_int_equal(node->messages, 2);

    node_stop(node);
    node_start(node, "127.0.0.1", false, "{}");
    node->wanted = intake_for(blob, IN_FILE);
    ASSERT_OK(link_put(world->a.link, blob, &err));
    assert_holds(node->wanted, blob);
}

static void the_newest_process_supersedes_even_across_a_restart(void **state)
{
    struct world *world = *state;
    struct error err;
    struct link *newer;
    ASSERT_OK(link_create(world->a.invite, &newer, &err));
    ASSERT_OK(say(world->a.link, "old", &err));
    ASSERT_OK(say(newer, "new", &err));
    assert_int_equal(world->node.last_instance, 101);
    ASSERT_FAILS(say(world->a.link, "old", &err), STATUS_SUPERSEDED,
                 "newer process has joined as a");

    node_stop(&world->node);
    node_start(&world->node, "127.0.0.1", false, "{}");
    ASSERT_OK(say(newer, "new", &err));
    ASSERT_FAILS(say(world->a.link, "old", &err), STATUS_SUPERSEDED, "newer process");
    link_destroy(newer);
}

static void a_review_ends_only_the_sessions_of_cancelled_invites(void **state)
{
    struct world *world = *state;
    struct error err;
    ASSERT_OK(say(world->a.link, "one", &err));
    server_review(world->node.server);
    ASSERT_OK(say(world->a.link, "two", &err));
    assert_int_equal(world->node.admissions, 2); /* The join and the review. */

    struct site again = site_of(&world->node, "a");
    world->node.revoked_id = world->a.id;
    server_review(world->node.server);
    ASSERT_FAILS(say(world->a.link, "three", &err), STATUS_REFUSED, "the invite of a was revoked");
    ASSERT_OK(say(again.link, "four", &err));
    server_review(world->node.server);
    ASSERT_OK(say(again.link, "five", &err));
    assert_int_equal(world->node.messages, 4);
    site_destroy(&again);
}

static void another_run_is_final_only_at_first_contact(void **state)
{
    struct world *world = *state;
    struct error err;
    struct site b = site_of(&world->node, "b");
    struct node other = {.port = world->node.port};
    ASSERT_OK(say(world->a.link, "one", &err));
    node_stop(&world->node);
    node_start(&other, "127.0.0.1", false, "{}");
    ASSERT_FAILS(say(b.link, "two", &err), STATUS_REFUSED,
                 "is not the run that this invite is for");
    ASSERT_FAILS(say(world->a.link, "two", &err), STATUS_UNREACHABLE, "is not the run");
    assert_int_equal(other.admissions + other.warnings, 0);
    node_destroy(&other);
    site_destroy(&b);
}

static void draining_lets_the_last_answer_out(void **state)
{
    struct world *world = *state;
    struct error err;
    struct waiter waiter;
    struct site b = site_of(&world->node, "b");
    ASSERT_OK(say(b.link, "before", &err));
    struct reply *reply = waiter_start(&waiter, &world->node, world->a.link);
    server_drain(world->node.server);
    ASSERT_FAILS(say(b.link, "after", &err), STATUS_UNREACHABLE, "is shutting down");
    reply_send(reply, "hold", 4);
    node_stop(&world->node);
    ASSERT_OK(waiter_finish(&waiter, &err));
    assert_int_equal(world->node.messages, 2);
    site_destroy(&b);
}

static void *chatter_main(void *argument)
{
    struct waiter *waiter = argument;
    for (int i = 0; i < 200 && waiter->status == STATUS_OK; i++) {
        waiter->status = say(waiter->link, "beat", &waiter->err);
    }
    return NULL;
}

static void both_lanes_share_one_join(void **state)
{
    struct world *world = *state;
    struct error err;
    struct waiter chatter = {.link = world->a.link};
    struct blob *blob = world->node.offered = blob_random(5 * MIB, 1);
    world->node.wanted = intake_for(blob, IN_FILE);
    assert_int_equal(pthread_create(&chatter.thread, NULL, chatter_main, &chatter), 0);
    ASSERT_OK(link_put(world->a.link, blob, &err));
    ASSERT_OK(waiter_finish(&chatter, &err));
    assert_int_equal(world->node.admissions, 1);
}

static void a_port_in_use_is_named(void **state)
{
    struct world *world = *state;
    struct error err;
    struct server *server;
    char where[32];
    struct endpoint taken = {"127.0.0.1", world->node.port};
    struct endpoint unnamed = {"", world->node.port};
    (void)snprintf(where, sizeof where, "127.0.0.1:%u", world->node.port);
    ASSERT_FAILS(server_open(&taken, &server, &err), STATUS_BUSY, where);
    ASSERT_FAILS(server_open(&unnamed, &server, &err), STATUS_BUSY, "in use");
}

static void every_interface_means_both_families(void **state)
{
    (void)state;
    struct error err;
    struct server *probe;
    if (server_open(&(struct endpoint){"::1", 0}, &probe, &err) != STATUS_OK) {
        skip();
        return;
    }
    server_close(probe);
    struct node node = {0};
    node_start(&node, "", false, "{}");
    const char *const hosts[] = {"[::1]", "127.0.0.1", "localhost"};
    for (size_t i = 0; i < COUNT_OF(hosts); i++) {
        char address[64];
        (void)snprintf(address, sizeof address, "https://%s:%u", hosts[i], node.port);
        struct site site = site_create(node.key, "a", address, NULL);
        ASSERT_OK(say(site.link, "hello", &err));
        site_destroy(&site);
    }
    node_destroy(&node);
    sigset_t blocked;
    pthread_sigmask(SIG_SETMASK, NULL, &blocked);
    assert_false(sigismember(&blocked, SIGINT));
}

#define WORLD_TEST(test) cmocka_unit_test_setup_teardown(test, world_setup, world_teardown)

/* Stands in for the C library's. libmicrohttpd 1.0.1 ends a turn early when this is interrupted. */
__attribute__((visibility("default"))) int epoll_wait(int epfd, struct epoll_event *events,
                                                      int maxevents, int timeout)
{
    static _Thread_local unsigned calls;
    if (++calls % 7 == 0) {
        errno = EINTR;
        return -1;
    }
    return epoll_pwait(epfd, events, maxevents, timeout, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        WORLD_TEST(messages_of_every_size_come_back),
        WORLD_TEST(a_held_reply_delays_nobody_else),
        WORLD_TEST(a_message_times_out_and_its_late_reply_is_harmless),
        WORLD_TEST(cancel_ends_one_lane_until_it_resumes),
        WORLD_TEST(blobs_move_both_ways_whole),
        WORLD_TEST(a_put_goes_on_where_the_node_stands),
        WORLD_TEST(the_service_decides_who_moves_which_blob),
        WORLD_TEST(a_wrong_whole_and_a_full_disk_reach_the_sender),
        WORLD_TEST(a_restart_is_met_by_joining_again),
        WORLD_TEST(the_newest_process_supersedes_even_across_a_restart),
        WORLD_TEST(a_review_ends_only_the_sessions_of_cancelled_invites),
        WORLD_TEST(another_run_is_final_only_at_first_contact),
        WORLD_TEST(draining_lets_the_last_answer_out),
        WORLD_TEST(both_lanes_share_one_join),
        WORLD_TEST(a_port_in_use_is_named),
        cmocka_unit_test(every_interface_means_both_families),
    };
    return cmocka_run_group_tests(tests, proxies_forget, NULL);
}
