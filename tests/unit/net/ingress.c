/* A link behind an ingress that ends TLS, strips a prefix, and misbehaves on demand. */
#include "wire.h"

#include <microhttpd.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "net/gate.h"
#include "net/http.h"

#define PREFIX "/fl/run-7"

enum mischief {
    FLIP_REQUEST,
    FLIP_ANSWER,
    CUT_ANSWER,   /* Sends half of it, as if that were all. */
    DROP_ANSWER,  /* Hangs up after the node has answered. */
    PARK_REQUEST, /* Sends the node half of it and falls silent, but hangs up on the site. */
    REPEAT_REQUEST,
    OWN_ANSWER,
};

struct world {
    struct node node;
    struct site a;
    struct MHD_Daemon *ingress;
    char *key;
    char *certificate;
    char address[64];

    /* Read and written only while the site waits, or is idle. */
    _Atomic enum mischief mischief;
    atomic_int spared; /* Requests that pass first. */
    atomic_int victims;
    atomic_uint own_code;
    const char *_Atomic own_protocol;
    atomic_size_t body_limit;
    atomic_bool hangs_up; /* On a body past the limit. */
    atomic_int oversized;
    atomic_int parked_fd;
    atomic_size_t parked_lacks;
    atomic_bool repeat_refused;
};

static char *bio_take(BIO *text)
{
    char *bytes = NULL;
    long size = BIO_get_mem_data(text, &bytes);
    char *copy = strndup(bytes, (size_t)size);
    BIO_free(text);
    return copy;
}

static void certificate_make(char **out_key, char **out_certificate)
{
    EVP_PKEY *key = EVP_EC_gen("P-256");
    X509 *certificate = X509_new();
    X509_NAME *name = X509_get_subject_name(certificate);
    X509_EXTENSION *host = X509V3_EXT_conf_nid(NULL, NULL, NID_subject_alt_name, "IP:127.0.0.1");
    BIO *key_text = BIO_new(BIO_s_mem());
    BIO *text = BIO_new(BIO_s_mem());
    assert_true(X509_set_version(certificate, X509_VERSION_3) &&
                X509_gmtime_adj(X509_getm_notBefore(certificate), -3600) &&
                X509_gmtime_adj(X509_getm_notAfter(certificate), 3600) &&
                X509_NAME_add_entry_by_txt(name, "CN", MBSTRING_ASC,
                                           (const unsigned char *)"ingress", -1, -1, 0) &&
                X509_set_issuer_name(certificate, name) && X509_set_pubkey(certificate, key) &&
                X509_add_ext(certificate, host, -1) && X509_sign(certificate, key, EVP_sha256()) &&
                PEM_write_bio_X509(text, certificate) &&
                PEM_write_bio_PrivateKey(key_text, key, NULL, NULL, 0, NULL, NULL));
    *out_key = bio_take(key_text);
    *out_certificate = bio_take(text);
    X509_EXTENSION_free(host);
    X509_free(certificate);
    EVP_PKEY_free(key);
}

static enum MHD_Result respond(struct MHD_Connection *connection, unsigned code, const char *body,
                               size_t size, const char *header, const char *value)
{
    struct MHD_Response *response =
        MHD_create_response_from_buffer(size, (void *)body, MHD_RESPMEM_MUST_COPY);
    if (value != NULL) {
        (void)MHD_add_response_header(response, header, value);
    }
    enum MHD_Result result = MHD_queue_response(connection, code, response);
    MHD_destroy_response(response);
    return result;
}

static int forward(const struct world *world, const char *head, const struct buffer *body,
                   size_t size)
{
    int fd = wire_dial(world->node.port);
    (void)(wire_send(fd, head, strlen(head)) && wire_send(fd, body->bytes, size));
    return fd;
}

/* Takes over `answer`. */
static enum MHD_Result pass_back(struct MHD_Connection *connection, struct buffer answer,
                                 int mischief)
{
    char *body = strstr(answer.bytes, "\r\n\r\n");
    enum MHD_Result result = MHD_NO;
    if (body == NULL) {
        result = respond(connection, 502, "", 0, NULL, NULL);
    } else if (mischief != DROP_ANSWER) {
        *body = '\0';
        body += 4;
        size_t size = answer.size - (size_t)(body - answer.bytes);
        char header[32] = "";
        char value[128] = "";
        const char *own = strstr(answer.bytes, "Roundel-");
        REQUIRE(own != NULL && sscanf(own, "%31[^:]: %127s", header, value) == 2, "no header");
        if (mischief == FLIP_ANSWER) {
            body[size / 2] ^= 1;
        }
        result = respond(connection, (unsigned)strtoul(answer.bytes + 9, NULL, 10), body,
                         mischief == CUT_ANSWER ? size / 2 : size, header, value);
    }
    free(answer.bytes);
    return result;
}

static enum MHD_Result pass_on(struct world *world, struct MHD_Connection *connection,
                               const char *method, const char *path, struct buffer *body)
{
    int mischief = world->spared-- <= 0 && world->victims-- > 0 ? (int)world->mischief : -1;
    if (mischief == OWN_ANSWER) {
        return respond(connection, world->own_code, "<html>", 6, HEADER_PROTOCOL,
                       world->own_protocol);
    }
    const char *proof = MHD_lookup_connection_value(connection, MHD_HEADER_KIND, HEADER_PROOF);
    char head[1024];
    (void)snprintf(head, sizeof head,
                   "%s %s HTTP/1.1\r\nHost: node\r\nConnection: close\r\nContent-Length: %zu\r\n"
                   "roundel-proof: %s\r\n\r\n",
                   method, path, body->size, proof != NULL ? proof : "none");
    if (mischief == FLIP_REQUEST) {
        body->bytes[body->size / 2] ^= 1;
    } else if (mischief == PARK_REQUEST) {
        int ranges = world->node.ranges;
        world->parked_fd = forward(world, head, body, body->size / 2);
        world->parked_lacks = body->size - body->size / 2;
        AWAIT(world->node.ranges > ranges);
        return MHD_NO;
    }
    struct buffer answer = wire_finish(forward(world, head, body, body->size));
    if (mischief == REPEAT_REQUEST) {
        struct buffer second = wire_finish(forward(world, head, body, body->size));
        world->repeat_refused = strstr(second.bytes, "HTTP/1.1 409") != NULL ||
                                strstr(second.bytes, "\"reason\"") != NULL;
        free(second.bytes);
    }
    return pass_back(connection, answer, mischief);
}

static enum MHD_Result on_request(void *context, struct MHD_Connection *connection,
                                  const char *path, const char *method, const char *version,
                                  const char *upload, size_t *upload_size, void **state)
{
    (void)version;
    struct world *world = context;
    if (*state == NULL) {
        const char *length =
            MHD_lookup_connection_value(connection, MHD_HEADER_KIND, "Content-Length");
        if (world->hangs_up && length != NULL && strtoull(length, NULL, 10) > world->body_limit) {
            return MHD_NO;
        }
        *state = calloc(1, sizeof(struct buffer));
        return *state != NULL ? MHD_YES : MHD_NO;
    }
    if (*upload_size > 0) {
        bytes_add(*state, upload, *upload_size);
        *upload_size = 0;
        return MHD_YES;
    }
    if (((struct buffer *)*state)->size > world->body_limit) {
        world->oversized++;
        return respond(connection, 413, "<html>", 6, NULL, NULL);
    }
    if (strncmp(path, PREFIX "/", strlen(PREFIX "/")) != 0) {
        return respond(connection, 404, "<html>", 6, NULL, NULL);
    }
    return pass_on(world, connection, method, path + strlen(PREFIX), *state);
}

static void on_complete(void *context, struct MHD_Connection *connection, void **state,
                        enum MHD_RequestTerminationCode how)
{
    (void)context;
    (void)connection;
    (void)how;
    struct buffer *body = *state;
    if (body != NULL) {
        free(body->bytes);
        free(body);
    }
}

static int world_setup(void **state)
{
    struct error err;
    struct world *world = calloc(1, sizeof *world);
    REQUIRE(world != NULL, "out of memory");
    int fd;
    uint16_t port;
    world->body_limit = SIZE_MAX;
    node_start(&world->node, "127.0.0.1", true, "{}");
    certificate_make(&world->key, &world->certificate);
    ASSERT_OK(gate_listen(&(struct endpoint){"127.0.0.1", 0}, "", &fd, &port, &err));
    world->ingress =
        MHD_start_daemon(MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC | MHD_USE_TLS, 0, NULL, NULL,
                         on_request, world, MHD_OPTION_LISTEN_SOCKET, fd, MHD_OPTION_HTTPS_MEM_KEY,
                         world->key, MHD_OPTION_HTTPS_MEM_CERT, world->certificate,
                         MHD_OPTION_NOTIFY_COMPLETED, on_complete, NULL, MHD_OPTION_END);
    assert_non_null(world->ingress);
    (void)snprintf(world->address, sizeof world->address, "https://127.0.0.1:%u" PREFIX, port);
    world->a = site_create(world->node.key, "a", world->address, world->certificate);
    *state = world;
    return 0;
}

static int world_teardown(void **state)
{
    struct world *world = *state;
    site_destroy(&world->a);
    MHD_stop_daemon(world->ingress);
    node_destroy(&world->node);
    free(world->key);
    free(world->certificate);
    free(world);
    return 0;
}

static void misbehave(struct world *world, enum mischief mischief, int spared, int victims)
{
    world->mischief = mischief;
    world->spared = spared;
    world->victims = victims;
}

/* Joins, and has the node both offer and want a new blob. */
static struct blob *blob_prepare(struct world *world, size_t size)
{
    struct error err;
    struct blob *blob = blob_random(size, size);
    ASSERT_OK(say(world->a.link, "join", &err));
    blob_release(atomic_exchange(&world->node.offered, blob));
    intake_release(atomic_exchange(&world->node.wanted, intake_for(blob, IN_FILE)));
    return blob;
}

static void a_get_survives_bad_ranges(void **state)
{
    struct world *world = *state;
    struct error err;
    struct blob *blob = blob_prepare(world, MIB);
    const enum mischief kinds[] = {FLIP_ANSWER, CUT_ANSWER, DROP_ANSWER};
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        struct intake *intake = intake_for(blob, i == 0 ? IN_MEMORY : IN_FILE);
        misbehave(world, kinds[i], 1, 2);
        ASSERT_OK(link_get(world->a.link, intake, &err));
        assert_true(world->victims < 0);
        assert_holds(intake, blob);
        intake_release(intake);
    }
}

static void a_get_that_gives_up_resumes_after_the_last_good_range(void **state)
{
    struct world *world = *state;
    struct error err;
    struct blob *blob = blob_prepare(world, MIB);
    struct intake *intake = intake_for(blob, IN_MEMORY);
    misbehave(world, FLIP_ANSWER, 1, 1000);
    ASSERT_FAILS(link_get(world->a.link, intake, &err), STATUS_UNREACHABLE, "keep being damaged");
    assert_int_equal(intake_verified_bytes(intake), 256 * KIB);
    assert_null(intake_blob(intake));
    world->victims = 0;
    ASSERT_OK(link_get(world->a.link, intake, &err));
    assert_holds(intake, blob);
    intake_release(intake);
}

static void a_put_survives_bad_ranges(void **state)
{
    struct world *world = *state;
    struct error err;
    const enum mischief kinds[] = {FLIP_REQUEST, DROP_ANSWER};
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        struct blob *blob = blob_prepare(world, MIB + i);
        misbehave(world, kinds[i], 1, 2);
        ASSERT_OK(link_put(world->a.link, blob, &err));
        assert_true(world->victims < 0);
        assert_holds(world->node.wanted, blob);
    }
}

static void a_new_connection_takes_over_from_a_half_dead_one(void **state)
{
    struct world *world = *state;
    struct error err;
    struct blob *blob = blob_prepare(world, MIB);
    misbehave(world, PARK_REQUEST, 1, 1);
    ASSERT_OK(link_put(world->a.link, blob, &err));
    assert_in_range(world->node.in_bytes, MIB, MIB + 512 * KIB); /* Not the half that is missing. */

    char *zeros = calloc(1, world->parked_lacks);
    assert_true(zeros != NULL && wire_send(world->parked_fd, zeros, world->parked_lacks));
    struct buffer answer = wire_finish(world->parked_fd);
    assert_non_null(strstr(answer.bytes, "has taken over"));
    assert_holds(world->node.wanted, blob);
    free(answer.bytes);
    free(zeros);
}

static void ranges_shrink_to_a_body_limit_and_stay_there(void **state)
{
    struct world *world = *state;
    struct error err;
    struct blob *blob = blob_prepare(world, 3 * MIB);
    world->body_limit = 100 * KIB;
    ASSERT_OK(link_put(world->a.link, blob, &err));
    assert_holds(world->node.wanted, blob);
    int oversized = world->oversized;
    assert_true(oversized >= 2);

    blob = blob_prepare(world, 64 * KIB * 5);
    ASSERT_OK(link_put(world->a.link, blob, &err));
    assert_int_equal(world->oversized, oversized);

    blob = blob_prepare(world, MIB);
    world->body_limit = KIB;
    ASSERT_FAILS(link_put(world->a.link, blob, &err), STATUS_UNREACHABLE, "HTTP 413");
}

static void a_get_shrinks_for_a_node_with_a_lower_limit(void **state)
{
    struct world *world = *state;
    struct error err;
    struct blob *blob = blob_prepare(world, MIB);
    struct intake *intake = intake_for(blob, IN_MEMORY);
    world->own_code = 413;
    world->own_protocol = PROTOCOL_VERSION;
    misbehave(world, OWN_ANSWER, 1, 4); /* As many as would use up the tries of one range. */
    ASSERT_OK(link_get(world->a.link, intake, &err));
    assert_true(world->victims < 0);
    assert_holds(intake, blob);
    intake_release(intake);
}

static void ranges_shrink_when_a_proxy_just_hangs_up(void **state)
{
    struct world *world = *state;
    struct error err;
    struct blob *blob = blob_prepare(world, MIB);
    world->body_limit = 100 * KIB;
    world->hangs_up = true;
    ASSERT_OK(link_put(world->a.link, blob, &err));
    assert_holds(world->node.wanted, blob);
}

static void a_changed_message_or_answer_is_not_believed(void **state)
{
    struct world *world = *state;
    struct error err;
    ASSERT_OK(say(world->a.link, "join", &err));
    misbehave(world, FLIP_REQUEST, 0, 1);
    ASSERT_FAILS(say(world->a.link, "hello", &err), STATUS_UNREACHABLE, "message was damaged");
    assert_int_equal(world->node.messages, 1);
    misbehave(world, FLIP_ANSWER, 0, 1);
    ASSERT_FAILS(say(world->a.link, "hello", &err), STATUS_UNREACHABLE, "damaged on its way");
}

static void a_replay_never_reaches_the_service(void **state)
{
    struct world *world = *state;
    struct error err;
    misbehave(world, REPEAT_REQUEST, 1, 1);
    ASSERT_OK(say(world->a.link, "the application is repeated", &err));
    assert_true(atomic_exchange(&world->repeat_refused, false));
    misbehave(world, REPEAT_REQUEST, 0, 1);
    ASSERT_OK(say(world->a.link, "the message is repeated", &err));
    assert_true(world->repeat_refused);
    assert_int_equal(world->node.admissions, 1);
    assert_int_equal(world->node.messages, 2);
}

static void a_reused_connection_that_dies_is_replaced(void **state)
{
    struct world *world = *state;
    struct error err;
    ASSERT_OK(say(world->a.link, "join", &err));
    misbehave(world, DROP_ANSWER, 0, 1);
    ASSERT_OK(say(world->a.link, "hello", &err));
    assert_int_equal(world->node.admissions, 1);
}

static void a_proxys_own_answer_is_never_final(void **state)
{
    struct world *world = *state;
    struct error err;
    const unsigned codes[] = {200, 302, 401, 403, 404, 502};
    for (int joined = 0; joined < 2; joined++) {
        for (size_t i = 0; i < COUNT_OF(codes); i++) {
            char words[16];
            (void)snprintf(words, sizeof words, "HTTP %u", codes[i]);
            world->own_code = codes[i];
            misbehave(world, OWN_ANSWER, 0, 1);
            ASSERT_FAILS(say(world->a.link, "hello", &err), STATUS_UNREACHABLE, words);
        }
        ASSERT_OK(say(world->a.link, "hello", &err));
    }
    assert_int_equal(world->node.admissions, 1);
}

static void another_protocol_version_is_named(void **state)
{
    struct world *world = *state;
    struct error err;
    world->own_code = 404;
    world->own_protocol = "2";
    misbehave(world, OWN_ANSWER, 0, 1);
    ASSERT_FAILS(say(world->a.link, "hello", &err), STATUS_REFUSED,
                 "speaks version 2 of the protocol, and this Roundel speaks version 1");
}

static void a_good_certificate_does_not_make_a_coordinator(void **state)
{
    struct world *world = *state;
    struct error err;
    struct key *key;
    ASSERT_OK(key_generate(&key, &err));
    struct site foreign = site_create(key, "a", world->address, world->certificate);
    ASSERT_FAILS(say(foreign.link, "hello", &err), STATUS_REFUSED, "is not the run");
    assert_int_equal(world->node.admissions, 0);
    misbehave(world, FLIP_ANSWER, 1, 1); /* The decision is no longer what the run signed. */
    ASSERT_FAILS(say(world->a.link, "hello", &err), STATUS_REFUSED, "is not the run");
    assert_int_equal(world->node.messages, 0);
    site_destroy(&foreign);
    key_destroy(key);
}

static enum status say_trusting(const struct world *world, const char *address, const char *ca,
                                struct error *err)
{
    struct site site = site_create(world->node.key, "b", address, ca);
    enum status status = say(site.link, "hello", err);
    site_destroy(&site);
    return status;
}

static void the_invite_says_whom_tls_must_lead_to(void **state)
{
    struct world *world = *state;
    struct error err;
    char *key;
    char *other;
    char text[64];
    certificate_make(&key, &other);
    ASSERT_FAILS(say_trusting(world, world->address, NULL, &err), STATUS_REFUSED, "with --ca");
    ASSERT_FAILS(say_trusting(world, world->address, other, &err), STATUS_REFUSED, "cannot trust");
    (void)snprintf(text, sizeof text, "https://localhost%s", strrchr(world->address, ':'));
    ASSERT_FAILS(say_trusting(world, text, world->certificate, &err), STATUS_REFUSED, "localhost");

    int fd = memfd_create("bundle", MFD_CLOEXEC);
    (void)snprintf(text, sizeof text, "/proc/self/fd/%d", fd);
    setenv("SSL_CERT_FILE", text, 1);
    ASSERT_OK(file_write_at(fd, text, 0, other, strlen(other), &err));
    ASSERT_FAILS(say_trusting(world, world->address, "system", &err), STATUS_REFUSED, "trust");
    ASSERT_OK(file_write_at(fd, text, strlen(other), world->certificate, strlen(world->certificate),
                            &err));
    ASSERT_OK(say_trusting(world, world->address, "system", &err));
    unsetenv("SSL_CERT_FILE");
    close(fd);
    free(other);
    free(key);
}

#define WORLD_TEST(test) cmocka_unit_test_setup_teardown(test, world_setup, world_teardown)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WORLD_TEST(a_get_survives_bad_ranges),
        WORLD_TEST(a_get_that_gives_up_resumes_after_the_last_good_range),
        WORLD_TEST(a_put_survives_bad_ranges),
        WORLD_TEST(a_new_connection_takes_over_from_a_half_dead_one),
        WORLD_TEST(ranges_shrink_to_a_body_limit_and_stay_there),
        WORLD_TEST(a_get_shrinks_for_a_node_with_a_lower_limit),
        WORLD_TEST(ranges_shrink_when_a_proxy_just_hangs_up),
        WORLD_TEST(a_changed_message_or_answer_is_not_believed),
        WORLD_TEST(a_replay_never_reaches_the_service),
        WORLD_TEST(a_reused_connection_that_dies_is_replaced),
        WORLD_TEST(a_proxys_own_answer_is_never_final),
        WORLD_TEST(another_protocol_version_is_named),
        WORLD_TEST(a_good_certificate_does_not_make_a_coordinator),
        WORLD_TEST(the_invite_says_whom_tls_must_lead_to),
    };
    return cmocka_run_group_tests(tests, proxies_forget, NULL);
}
