#include "net/post.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/clock.h"
#include "net/link.h"
#include "net/tunnel.h"

enum { FIRST_ANSWER_MS = 2000, WARNING_GAP_MS = 30000 };

struct desk {
    struct post *post;
    struct tunnel *tunnel;
    bool troubled;
};

struct post {
    struct gate *gate;
    struct logger logger;
    struct desk lanes[LANE_COUNT];

    pthread_mutex_t mutex;
    bool speaks;
    int64_t quiet_until_ms; /* 0 unless a warning stands. */
};

static bool on_accept(void *context, int fd, const uint8_t site[KEY_BYTES])
{
    const struct desk *lane = context;
    return gate_admit(lane->post->gate, fd, site, KEY_BYTES);
}

/* Both lanes mostly have the same trouble, which is told once. */
static void on_report(void *context, const struct error *trouble)
{
    struct desk *lane = context;
    struct post *post = lane->post;
    int64_t now_ms = clock_now_ms();
    pthread_mutex_lock(&post->mutex);
    lane->troubled = trouble != NULL;
    bool warns = post->speaks && trouble != NULL && now_ms >= post->quiet_until_ms;
    bool mended = post->quiet_until_ms != 0 && !post->lanes[LANE_MESSAGES].troubled &&
                  !post->lanes[LANE_BLOBS].troubled;
    if (warns || mended) {
        post->quiet_until_ms = warns ? now_ms + WARNING_GAP_MS : 0;
    }
    pthread_mutex_unlock(&post->mutex);
    if (warns) {
        log_write(&post->logger, LOG_WARNING, NULL, "%s", trouble->message);
    } else if (mended) {
        log_write(&post->logger, LOG_INFO, NULL, "connected to the broker");
    }
}

static enum status post_start(struct post *post, const char *address, const struct key *run_key,
                              struct error *err)
{
    for (int i = 0; i < LANE_COUNT; i++) {
        post->lanes[i].post = post;
        struct tunnel_options options = {.address = address,
                                         .bulk = i == LANE_BLOBS,
                                         .run_key = run_key,
                                         .accept = on_accept,
                                         .report = on_report,
                                         .context = &post->lanes[i]};
        TRY(tunnel_open(&options, &post->lanes[i].tunnel, err));
    }
    if (tunnel_check(post->lanes[LANE_MESSAGES].tunnel, FIRST_ANSWER_MS, err) == STATUS_REFUSED) {
        return STATUS_INVALID;
    }
    pthread_mutex_lock(&post->mutex);
    post->speaks = true;
    pthread_mutex_unlock(&post->mutex);
    return STATUS_OK;
}

enum status post_open(const char *address, const struct key *run_key, struct gate *gate,
                      const struct logger *logger, struct post **out, struct error *err)
{
    struct post *post = calloc(1, sizeof *post);
    if (post == NULL) {
        return FAIL_MEMORY(err);
    }
    post->gate = gate;
    post->logger = *logger;
    pthread_mutex_init(&post->mutex, NULL);
    enum status status = post_start(post, address, run_key, err);
    if (status != STATUS_OK) {
        post_close(post);
        return status;
    }
    *out = post;
    return STATUS_OK;
}

void post_stop(struct post *post)
{
    for (int i = 0; post != NULL && i < LANE_COUNT; i++) {
        tunnel_stop(post->lanes[i].tunnel);
    }
}

void post_close(struct post *post)
{
    if (post != NULL) {
        for (int i = 0; i < LANE_COUNT; i++) {
            tunnel_close(post->lanes[i].tunnel);
        }
        pthread_mutex_destroy(&post->mutex);
        free(post);
    }
}
