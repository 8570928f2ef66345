/* Joining and proofs, with no transport and a clock that the test sets. */
#include "fixture.h"

#include "net/document.h"
#include "net/roster.h"

#define ACTION "POST /v1/message"

struct world {
    struct node node;
    struct roster *roster;
    struct site a;
    bool revokes_meanwhile;
};

static enum status on_admit(void *context, const struct caller *caller, struct error *err)
{
    struct world *world = context;
    enum status status = node_admit(&world->node, caller, err);
    if (world->revokes_meanwhile && world->node.revoked_id == NULL) {
        world->node.revoked_id = world->a.id;
        roster_review(world->roster);
    }
    return status;
}

static void roster_restart(struct world *world)
{
    struct error err;
    struct service service = {.context = world, .admit = on_admit};
    roster_destroy(world->roster);
    ASSERT_OK(roster_create(world->node.key, key_public(world->node.key), 7, "{}", &service,
                            &world->roster, &err));
}

static int world_setup(void **state)
{
    struct error err;
    struct world *world = calloc(1, sizeof *world);
    REQUIRE(world != NULL, "out of memory");
    ASSERT_OK(key_generate(&world->node.key, &err));
    world->a = site_create(world->node.key, "a", "https://127.0.0.1:1", NULL);
    roster_restart(world);
    *state = world;
    return 0;
}

static int world_teardown(void **state)
{
    struct world *world = *state;
    site_destroy(&world->a);
    roster_destroy(world->roster);
    node_destroy(&world->node);
    free(world);
    return 0;
}

static struct application application_at(struct world *world, int64_t now_ms)
{
    struct error err;
    struct application application = {.nonce = {1, 2, 3}};
    ASSERT_OK(roster_challenge(world->roster, now_ms, application.challenge, &err));
    return application;
}

static struct decision apply(struct world *world, const struct application *application,
                             int64_t now_ms)
{
    struct error err;
    struct decision decision;
    struct decision misread;
    char *text;
    char *answer;
    size_t member;
    const uint8_t *run_key = key_public(world->node.key);
    const uint8_t other[NONCE_BYTES] = {9};
    ASSERT_OK(application_write(application, world->a.invite, &text, &err));
    ASSERT_OK(roster_join(world->roster, now_ms, text, strlen(text), &answer, &member, &err));
    ASSERT_OK(decision_read(answer, strlen(answer), application->nonce, run_key, &decision, &err));
    assert_int_equal(member, decision.status == STATUS_OK ? 0 : NO_MEMBER);
    ASSERT_FAILS(decision_read(answer, strlen(answer), other, run_key, &misread, &err),
                 STATUS_REFUSED, "another application");
    free(decision.welcome);
    decision.welcome = NULL;
    free(answer);
    free(text);
    return decision;
}

static struct decision join_as(struct world *world, struct instance instance)
{
    struct application application = application_at(world, 0);
    application.instance = instance;
    return apply(world, &application, 0);
}

static void a_challenge_serves_once_for_a_while_in_one_process(void **state)
{
    struct world *world = *state;
    struct application late = application_at(world, 1000);
    struct application timely = application_at(world, 1000);
    struct application outlived = application_at(world, 1000);
    assert_int_equal(apply(world, &late, 1001 + LIMIT_CHALLENGE_MS).status, STATUS_TIMEOUT);
    assert_int_equal(apply(world, &timely, 1000 + LIMIT_CHALLENGE_MS).status, STATUS_OK);
    assert_int_equal(apply(world, &timely, 1000).status, STATUS_TIMEOUT);
    roster_restart(world);
    assert_int_equal(apply(world, &outlived, 1000).status, STATUS_TIMEOUT);
    assert_int_equal(world->node.admissions, 1);
}

static void instances_only_rise_and_cannot_be_made_up(void **state)
{
    struct world *world = *state;
    const struct instance none = {0};
    struct instance first = join_as(world, none).instance;
    struct instance second = join_as(world, none).instance;
    assert_int_equal(first.number, 7);
    assert_int_equal(second.number, 8);
    assert_int_equal(join_as(world, first).status, STATUS_SUPERSEDED);
    roster_restart(world);
    assert_int_equal(join_as(world, second).instance.number, 8);
    assert_int_equal(join_as(world, none).instance.number, 9);
    second.number = UINT64_MAX;
    assert_int_equal(join_as(world, second).status, STATUS_REFUSED);
    assert_int_equal(join_as(world, none).instance.number, 10);
}

static void a_revocation_during_a_join_holds(void **state)
{
    struct world *world = *state;
    world->revokes_meanwhile = true;
    assert_int_equal(join_as(world, (struct instance){0}).status, STATUS_REFUSED);
}

static void a_credential_is_useless_without_its_key(void **state)
{
    struct world *world = *state;
    struct error err;
    struct site b = site_create(world->node.key, "b", "https://127.0.0.1:1", NULL);
    struct application application = application_at(world, 0);
    char *text;
    char *answer;
    size_t member;
    ASSERT_OK(application_write(&application, world->a.invite, &text, &err));
    json_t *document = json_loads(text, 0, NULL);
    free(text);
    ASSERT_OK(document_sign(document, "roundel application 1", invite_site_key(b.invite), &err));
    text = json_dumps(document, 0);
    ASSERT_FAILS(roster_join(world->roster, 0, text, strlen(text), &answer, &member, &err),
                 STATUS_REFUSED, "signature");
    assert_int_equal(world->node.admissions, 0);
    free(text);
    json_decref(document);
    site_destroy(&b);
}

static enum proof_standing present(struct world *world, const char *text, const char *action)
{
    struct proof proof;
    struct caller caller;
    return proof_parse(text, &proof) ? roster_check(world->roster, &proof, action, &caller)
                                     : PROOF_UNKNOWN;
}

static enum proof_standing prove(struct world *world, struct proof proof)
{
    char text[PROOF_TEXT_SIZE];
    assert_true(proof_sign(&proof, ACTION, text));
    return present(world, text, ACTION);
}

static void a_proof_covers_everything_and_counts_once(void **state)
{
    struct world *world = *state;
    struct decision decision = join_as(world, (struct instance){0});
    struct proof proof = {.session = decision.session, .counter = 5, .offset = 3, .size = 2};
    char text[PROOF_TEXT_SIZE];
    assert_true(proof_sign(&proof, ACTION, text));
    for (size_t i = 0; text[i] != '\0'; i++) {
        char digit = text[i];
        text[i] = digit == '1' ? '0' : '1';
        assert_int_equal(present(world, text, ACTION), PROOF_UNKNOWN);
        text[i] = digit;
    }
    assert_int_equal(present(world, text, "PUT /v1/message"), PROOF_UNKNOWN);
    assert_int_equal(present(world, text, ACTION), PROOF_GOOD);
    assert_int_equal(present(world, text, ACTION), PROOF_REPLAYED);
    proof.counter = 4;
    assert_int_equal(prove(world, proof), PROOF_REPLAYED);
    proof.lane = 1;
    assert_int_equal(prove(world, proof), PROOF_GOOD);
    proof.counter = 6;
    assert_int_equal(join_as(world, decision.instance).status, STATUS_OK);
    assert_int_equal(prove(world, proof), PROOF_UNKNOWN);
}

static void a_verdict_belongs_to_one_request_and_one_body(void **state)
{
    (void)state;
    struct proof proof = {.counter = 1};
    struct verdict verdict = {STATUS_NO_SPACE, 77};
    struct verdict read;
    char request[PROOF_TEXT_SIZE];
    char text[VERDICT_TEXT_SIZE];
    assert_true(proof_sign(&proof, ACTION, request));
    assert_true(verdict_sign(&proof, &verdict, "full", 4, text));
    assert_true(verdict_verify(&proof, text, "full", 4, &read));
    assert_true(read.status == STATUS_NO_SPACE && read.offset == 77);
    assert_false(verdict_verify(&proof, text, "fill", 4, &read));
    proof.counter++;
    assert_true(proof_sign(&proof, ACTION, request));
    assert_false(verdict_verify(&proof, text, "full", 4, &read));
}

#define WORLD_TEST(test) cmocka_unit_test_setup_teardown(test, world_setup, world_teardown)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WORLD_TEST(a_challenge_serves_once_for_a_while_in_one_process),
        WORLD_TEST(instances_only_rise_and_cannot_be_made_up),
        WORLD_TEST(a_revocation_during_a_join_holds),
        WORLD_TEST(a_credential_is_useless_without_its_key),
        WORLD_TEST(a_proof_covers_everything_and_counts_once),
        cmocka_unit_test(a_verdict_belongs_to_one_request_and_one_body),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
