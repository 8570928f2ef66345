/* The watchdog's rule, and what passes between a simulation and a script. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "node/hatch.h"
#include "sim/watchdog.h"
#include "support.h"

static struct error why;

static void the_watchdog_follows_the_others_and_the_size(void **state)
{
    (void)state;
    struct job job = {.rules.give_up_ms = 3600000};
    struct watchdog dog;
    struct client_task usual = {.duty = CLIENT_TRAIN, .client = 1, .index_count = 100};
    struct client_task large = {.duty = CLIENT_TRAIN, .client = 2, .index_count = 1000};
    watchdog_init(&dog, &job, 0);
    assert_int_equal(watchdog_allows(&dog, &usual), 1800000);
    watchdog_note(&dog, &usual, ANSWER_GIVEN, 100);
    assert_int_equal(watchdog_allows(&dog, &usual), 60000);
    assert_int_equal(watchdog_allows(&dog, &(struct client_task){.duty = CLIENT_EVALUATE}),
                     1800000);

    watchdog_note(&dog, &usual, ANSWER_FAILED, 10); /* A crash is no loop. */
    assert_int_equal(watchdog_allows(&dog, &usual), 60000);
    watchdog_note(&dog, &usual, ANSWER_FAILED, 60000);
    assert_int_equal(watchdog_allows(&dog, &usual), 5000);
    assert_int_equal(watchdog_allows(&dog, &large), 60000);

    watchdog_note(&dog, &usual, ANSWER_GIVEN, 19900);
    assert_int_equal(watchdog_allows(&dog, &usual), 200000);
    assert_int_equal(watchdog_allows(&dog, &large), 2000000);
}

static void a_deadline_counts_only_without_speeds(void **state)
{
    (void)state;
    struct job job = {.rules = {.give_up_ms = 3600000, .deadline_ms = 7000}};
    struct client_task task = {.duty = CLIENT_TRAIN};
    struct watchdog dog;
    watchdog_init(&dog, &job, 0);
    assert_int_equal(watchdog_allows(&dog, &task), 7000);
    job.simulation.devices.speeds.synthetic = true;
    watchdog_init(&dog, &job, 0);
    assert_int_equal(watchdog_allows(&dog, &task), 1800000);
    watchdog_init(&dog, &job, 250);
    assert_int_equal(watchdog_allows(&dog, &task), 250);
}

struct pair {
    char address[HATCH_ADDRESS_SIZE];
    struct hatch *simulation;
    struct hatch *worker;
};

static void *dial(void *context)
{
    struct pair *pair = context;
    struct error ignored;
    (void)hatch_dial(pair->address, &pair->worker, &ignored);
    return NULL;
}

static struct pair connect_pair(void)
{
    struct pair pair = {0};
    pthread_t thread;
    int listener;
    assert_int_equal(hatch_listen(pair.address, &listener, &why), STATUS_OK);
    assert_int_equal(pthread_create(&thread, NULL, dial, &pair), 0);
    while (hatch_accept(listener, &pair.simulation, &why) == STATUS_NOT_FOUND) {
        usleep(1000);
    }
    pthread_join(thread, NULL);
    close(listener);
    assert_non_null(pair.worker);
    return pair;
}

static void results_of_growing_size_arrive_whole(void **state)
{
    (void)state;
    struct pair pair = connect_pair();
    for (size_t size = 1; size < 3000000; size *= 37) {
        struct client_result sent = {.examples = size, .reason = "caf\xc3\xa9"};
        struct parcel parcel;
        struct enclosures enclosures;
        struct opened_result opened;
        char *body;
        char *bytes = malloc(size);
        assert_non_null(bytes);
        assert_int_equal(blob_adopt(memset(bytes, (int)size, size), size, "it", &sent.blob, &why),
                         STATUS_OK);
        sent.state = sent.blob;
        assert_int_equal(metrics_set(&sent.metrics, "third", 1.0 / 3, &why), STATUS_OK);
        assert_int_equal(parcel_of_result(&sent, &parcel, &body, &why), STATUS_OK);
        assert_int_equal(hatch_send(pair.worker, &parcel, NO_ENCLOSURES, &why), STATUS_OK);
        assert_int_equal(hatch_receive(pair.simulation, &parcel, &enclosures, &why), STATUS_OK);
        assert_int_equal(parcel_open_result(&parcel, NULL, &opened, &why), STATUS_OK);
        assert_int_equal(opened.result.examples, size);
        assert_memory_equal(blob_memory(opened.result.blob), bytes, size);
        assert_memory_equal(blob_memory(opened.result.state), bytes, size);
        assert_string_equal(opened.result.reason, sent.reason);
        assert_true(opened.result.metrics.items[0].value == 1.0 / 3);
        parcel_drop_result(&opened);
        metrics_clear(&sent.metrics);
        blob_release(sent.blob);
        free(body);
    }
    hatch_close(pair.worker);
    hatch_close(pair.simulation);
}

static void nonsense_and_half_a_note_are_refused(void **state)
{
    (void)state;
    const struct parcel_note notes[] = {
        {.kind = 99},
        {.kind = NOTE_RESULT, .cargo[CARGO_BLOB].size = 4096},
        {.kind = NOTE_RESULT, .cargo[CARGO_STATE].size = UINT64_MAX},
        {.kind = NOTE_LOGGED, .cargo[CARGO_BODY].size = UINT64_MAX},
        {.kind = NOTE_READY}};
    for (size_t i = 0; i < COUNT_OF(notes); i++) {
        struct pair pair = connect_pair();
        struct parcel parcel;
        struct enclosures enclosures;
        struct parcel_note padded[2] = {notes[i]};
        bool cut = notes[i].kind == NOTE_READY;
        size_t size = cut ? sizeof *notes / 2 : sizeof padded;
        assert_int_equal(write(hatch_fd(pair.worker), padded, size), size);
        hatch_close(pair.worker);
        assert_int_equal(hatch_receive(pair.simulation, &parcel, &enclosures, &why),
                         cut ? STATUS_UNREACHABLE : STATUS_DAMAGED);
        hatch_close(pair.simulation);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_watchdog_follows_the_others_and_the_size),
        cmocka_unit_test(a_deadline_counts_only_without_speeds),
        cmocka_unit_test(results_of_growing_size_arrive_whole),
        cmocka_unit_test(nonsense_and_half_a_note_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
