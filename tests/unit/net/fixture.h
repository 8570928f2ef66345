/* A real server on loopback with a fake service behind it, and sites that dial it. */
#ifndef ROUNDEL_TESTS_NET_FIXTURE_H
#define ROUNDEL_TESTS_NET_FIXTURE_H

#include "support.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/random.h"
#include "net/link.h"
#include "net/server.h"

#define PATIENT_MS 20000

#define AWAIT(condition)                                                                           \
    for (int64_t await_until_ms = clock_now_ms() + PATIENT_MS; !(condition); clock_sleep_ms(1)) {  \
        REQUIRE(clock_now_ms() < await_until_ms, "still not true: %s", #condition);                \
    }

/* It echoes messages, but holds "hold" and fails "fail". Only the site "a" may move blobs. */
struct node {
    struct key *key;
    struct invite *invite; /* In place of the key, it makes this a peer. */
    struct server *server;
    uint16_t port;

    struct blob *_Atomic offered;
    struct intake *_Atomic wanted;
    struct reply *_Atomic held;
    const char *_Atomic revoked_id;
    _Atomic uint64_t last_instance;
    _Atomic uint64_t last_serial;
    atomic_int last_range; /* If not 0, it loses the blob after giving so many ranges. */
    atomic_bool stuck;     /* Keeps a range waiting. */
    atomic_int admissions;
    atomic_int messages;
    atomic_int ranges;
    atomic_int warnings;
    _Atomic uint64_t in_bytes;
    _Atomic uint64_t out_bytes;
};

static inline enum status node_admit(void *context, const struct caller *caller, struct error *err)
{
    struct node *node = context;
    const char *revoked_id = node->revoked_id;
    node->admissions++;
    if (revoked_id != NULL && strcmp(revoked_id, caller->invite_id) == 0) {
        return FAIL(err, STATUS_REFUSED, "the invite of %s was revoked", caller->name);
    }
    return STATUS_OK;
}

static inline void node_message(void *context, const struct caller *caller, const char *body,
                                size_t size, struct reply *reply)
{
    struct node *node = context;
    node->last_instance = caller->instance;
    node->last_serial = caller->serial;
    node->messages++;
    if (size == 4 && memcmp(body, "hold", 4) == 0) {
        node->held = reply;
    } else if (size == 4 && memcmp(body, "fail", 4) == 0) {
        struct error why;
        error_format(&why, "%s has another model", caller->name);
        reply_fail(reply, STATUS_MISMATCH, &why);
    } else {
        reply_send(reply, body, size);
    }
}

static inline enum status node_blob(void *context, const struct caller *caller,
                                    const struct digest *digest, struct blob **out,
                                    struct error *err)
{
    struct node *node = context;
    struct blob *blob = node->offered;
    bool lost = ++node->ranges > node->last_range && node->last_range != 0;
    while (node->stuck) {
        clock_sleep_ms(1);
    }
    if (lost || strcmp(caller->name, "a") != 0 || !digest_equal(digest, &blob_ref(blob)->digest)) {
        return FAIL(err, STATUS_NOT_FOUND, "no such blob for %s", caller->name);
    }
    *out = blob_retain(blob);
    return STATUS_OK;
}

static inline enum status node_intake(void *context, const struct caller *caller,
                                      const struct digest *digest, struct intake **out,
                                      struct error *err)
{
    struct node *node = context;
    struct intake *intake = node->wanted;
    node->ranges++;
    if (strcmp(caller->name, "a") != 0 || intake == NULL ||
        !digest_equal(digest, &intake_ref(intake)->digest)) {
        return FAIL(err, STATUS_NOT_FOUND, "no such intake for %s", caller->name);
    }
    *out = intake_retain(intake);
    return STATUS_OK;
}

static inline void node_moving(void *context, const struct caller *caller, uint64_t in_bytes,
                               uint64_t out_bytes)
{
    struct node *node = context;
    (void)caller;
    node->in_bytes += in_bytes;
    node->out_bytes += out_bytes;
}

static inline void node_log(void *context, enum log_level level, const char *site, const char *line)
{
    (void)site;
    (void)line;
    ((struct node *)context)->warnings += level == LOG_WARNING;
}

/* Keeps the key and the port of an earlier start. */
static inline void node_start(struct node *node, const char *host, bool plain, const char *welcome)
{
    struct error err;
    struct endpoint endpoint = {.port = node->port};
    text_copy(endpoint.host, sizeof endpoint.host, host);
    if (node->key == NULL && node->invite == NULL) {
        ASSERT_OK(key_generate(&node->key, &err));
    }
    struct server_options options = {
        .run_key = node->key,
        .invite = node->invite,
        .plain = plain,
        .first_instance = 100,
        .welcome = welcome,
        .service = {node, node_admit, node_message, node_blob, node_intake, node_moving},
        .logger = {node_log, node},
    };
    ASSERT_OK(server_open(&endpoint, &node->server, &err));
    ASSERT_OK(server_start(node->server, &options, &err));
    node->port = server_port(node->server);
}

static inline void node_stop(struct node *node)
{
    server_drain(node->server);
    server_close(node->server);
    node->server = NULL;
}

static inline void node_destroy(struct node *node)
{
    node_stop(node);
    blob_release(node->offered);
    intake_release(node->wanted);
    key_destroy(node->key);
    invite_destroy(node->invite);
}

struct site {
    char id[INVITE_ID_SIZE];
    struct invite *invite;
    struct link *link;
};

static inline struct site site_create(const struct key *run_key, const char *name,
                                      const char *address, const char *ca)
{
    struct error err;
    struct site site = {0};
    struct invite_terms terms = {.name = name, .address = address, .ca = ca};
    char *text;
    ASSERT_OK(invite_issue(run_key, &terms, &text, site.id, &err));
    ASSERT_OK(invite_parse(text, strlen(text), name, &site.invite, &err));
    ASSERT_OK(link_create(site.invite, &site.link, &err));
    free(text);
    return site;
}

static inline struct site site_of(const struct node *node, const char *name)
{
    char address[64];
    (void)snprintf(address, sizeof address, "https://127.0.0.1:%u", node->port);
    return site_create(node->key, name, address, NULL);
}

static inline struct invite *invite_of(const struct key *run_key, const char *name, uint64_t serial)
{
    struct error err;
    struct invite_terms terms = {.name = name, .serial = serial, .address = "127.0.0.1:1"};
    struct invite *invite;
    char id[INVITE_ID_SIZE];
    char *text;
    ASSERT_OK(invite_issue(run_key, &terms, &text, id, &err));
    ASSERT_OK(invite_parse(text, strlen(text), name, &invite, &err));
    free(text);
    return invite;
}

/* `target` needs no address. */
static inline struct link *link_to(const struct invite *invite, uint16_t port,
                                   struct link_target target)
{
    struct error err;
    struct link *link;
    char address[32];
    (void)snprintf(address, sizeof address, "127.0.0.1:%u", port);
    target.address = address;
    ASSERT_OK(link_create_to(invite, &target, &link, &err));
    return link;
}

static inline void site_destroy(struct site *site)
{
    link_destroy(site->link);
    invite_destroy(site->invite);
}

/* Sends a message, and checks that any answer is its echo. */
static inline enum status say(struct link *link, const char *text, struct error *err)
{
    char *answer;
    size_t size;
    TRY(link_message(link, text, strlen(text), PATIENT_MS, &answer, &size, err));
    bool echoed = size == strlen(text) && strcmp(answer, text) == 0;
    free(answer);
    return echoed ? STATUS_OK : FAIL(err, STATUS_FAILED, "the answer is no echo");
}

static inline struct blob *blob_random(size_t size, uint64_t seed)
{
    struct error err;
    struct blob *blob;
    struct rng rng = {seed};
    uint64_t *words = calloc(size / 8 + 1, 8);
    REQUIRE(words != NULL, "out of memory");
    for (size_t i = 0; i <= size / 8; i++) {
        words[i] = rng_next(&rng);
    }
    ASSERT_OK(blob_adopt(words, size, "the blob", &blob, &err));
    return blob;
}

static inline void fd_release(void *context)
{
    close(*(int *)context);
    free(context);
}

enum place { IN_MEMORY, IN_FILE };

static inline struct intake_options intake_options_for(const struct blob_ref *ref, enum place place)
{
    void *memory = malloc(place == IN_MEMORY ? ref->size : sizeof(int));
    REQUIRE(memory != NULL, "out of memory");
    struct blob_parts parts = {*ref, "the copy", memory, -1, free, memory};
    if (place == IN_FILE) {
        parts.fd = *(int *)memory = memfd_create("spool", MFD_CLOEXEC);
        parts.memory = NULL;
        parts.release = fd_release;
    }
    return (struct intake_options){.place = parts};
}

static inline struct intake *intake_for(const struct blob *blob, enum place place)
{
    struct error err;
    struct intake *intake;
    struct intake_options options = intake_options_for(blob_ref(blob), place);
    ASSERT_OK(intake_create(&options, &intake, &err));
    return intake;
}

/* Compares bytes, not digests, and releases `copy`. `original` is in memory. */
static inline void assert_copies(struct blob *copy, const struct blob *original)
{
    struct error err;
    size_t size = blob_ref(original)->size;
    char *bytes = malloc(size);
    REQUIRE(copy != NULL && bytes != NULL, "the copy is not whole");
    ASSERT_OK(blob_read(copy, 0, bytes, size, &err));
    assert_int_equal(memcmp(bytes, blob_memory(original), size), 0);
    free(bytes);
    blob_release(copy);
}

static inline void assert_holds(struct intake *intake, const struct blob *original)
{
    assert_copies(intake_blob(intake), original);
}

/* The machine's own proxy must play no part. */
static inline int proxies_forget(void **state)
{
    (void)state;
    const char *const names[] = {"https_proxy", "HTTPS_PROXY", "all_proxy",
                                 "ALL_PROXY",   "no_proxy",    "NO_PROXY"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        unsetenv(names[i]);
    }
    return 0;
}

#endif
