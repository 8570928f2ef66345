#include "node/local_swarm.h"

#include <errno.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/site_name.h"
#include "node/local_prospects.h"
#include "node/peer_node.h"
#include "node/run_setup.h"
#include "node/swarm_folder.h"
#include "store/bars.h"
#include "store/folder.h"
#include "store/lock.h"
#include "store/names.h"

enum {
    LOOK_EVERY_MS = 200,
    /* For a decision that was under way when a process ended, */
    SETTLE_MS = 1500,
    /* and for the observer to record what it has fetched from peers that are gone. */
    RECORD_MS = 60000,
};

struct local_swarm {
    const struct job *job;
    const char *dir;
    uint32_t count;
    struct founder *founders;
    int *reservations;
    struct local_peer *peers;
    struct key *key;
    struct blob_ref model;
    struct invite *invite;
    struct peer_node *node;
    struct notices notices; /* Of exits. */

    uint32_t exits;
    uint64_t first_slot; /* The latest decision of earlier turns, */
    uint64_t slot;       /* and the latest that has been seen, */
    int64_t changed_ms;  /* and when that or `exits` changed. */
    int64_t look_ms;
};

/* A socket that is bound but does not listen keeps the port from everybody who asks for a free one,
 * and lets the peer bind it by number. */
static enum status reserve_port(struct endpoint *out, int *out_fd, struct error *err)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    int on = 1;
    *out_fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (*out_fd < 0 || bind(*out_fd, (struct sockaddr *)&address, size) != 0 ||
        setsockopt(*out_fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
        getsockname(*out_fd, (struct sockaddr *)&address, &size) != 0) {
        return FAIL_ERRNO(err, "cannot find a free port on 127.0.0.1");
    }
    *out = (struct endpoint){"127.0.0.1", ntohs(address.sin_port)};
    return STATUS_OK;
}

static enum status place_founders(struct local_swarm *swarm, struct error *err)
{
    uint32_t sites = swarm->job->rules.sites;
    swarm->founders = calloc(sites, sizeof *swarm->founders);
    swarm->reservations = calloc(sites, sizeof *swarm->reservations);
    swarm->peers = calloc(sites, sizeof *swarm->peers);
    if (swarm->founders == NULL || swarm->reservations == NULL || swarm->peers == NULL) {
        return FAIL_MEMORY(err);
    }
    while (swarm->count < sites) {
        uint32_t i = swarm->count++;
        site_name_of(i, swarm->founders[i].name);
        text_copy(swarm->peers[i].name, NAME_SIZE, swarm->founders[i].name);
        TRY(reserve_port(&swarm->founders[i].endpoint, &swarm->reservations[i], err));
    }
    return STATUS_OK;
}

static enum status peer_dir(const struct local_swarm *swarm, const char *name, char out[PATH_MAX],
                            struct error *err)
{
    TRY(path_join(out, swarm->dir, RUN_SITES, err));
    return path_join(out, out, name, err);
}

/* The observer may be behind; the peers' folders cannot be. */
static const struct decree *latest_decree(const struct local_swarm *swarm)
{
    const struct decree *latest = NULL;
    for (uint32_t i = 0; i < swarm->count; i++) {
        char dir[PATH_MAX];
        struct error ignored;
        struct votes votes;
        if (peer_dir(swarm, swarm->peers[i].name, dir, &ignored) != STATUS_OK ||
            swarm_folder_peek(dir, &votes, &ignored) != STATUS_OK) {
            continue;
        }
        if (votes.decided != NULL && (latest == NULL || votes.decided->slot > latest->slot)) {
            decree_release(latest);
            latest = decree_retain(votes.decided);
        }
        votes_release(&votes);
    }
    return latest;
}

static struct invitation invitation_for(const struct local_swarm *swarm, const char *name)
{
    return (struct invitation){.name = name,
                               .founders = swarm->founders,
                               .founder_count = swarm->count,
                               .model = swarm->model};
}

static enum status measure_model(struct local_swarm *swarm, struct error *err)
{
    struct blob *file;
    TRY(run_open_model_file(swarm->job, &file, err));
    swarm->model = *blob_ref(file);
    blob_release(file);
    return STATUS_OK;
}

/* Before anything is written, since new invites would shut a live run's peers out. */
static enum status check_free(const char *dir, struct error *err)
{
    int fd;
    uint32_t ticket;
    TRY(run_check_inviter(dir, err));
    TRY(lock_take(dir, &fd, &ticket, err));
    lock_release(fd);
    return STATUS_OK;
}

static enum status open_all(struct local_swarm *swarm, struct job *job, bool *out_made,
                            struct error *err)
{
    uint32_t rounds;
    enum status found = folder_check(swarm->dir, err);
    if (found == STATUS_NOT_FOUND) {
        TRY(measure_model(swarm, err));
        TRY(run_create(job, swarm->dir, out_made, err));
    } else {
        TRY(found);
    }
    TRY(check_free(swarm->dir, err));
    TRY(run_adopt_job(job, swarm->dir, &rounds, err));
    TRY(host_check_quorum(job, err));
    TRY(run_read_key(swarm->dir, &swarm->key, err));
    TRY(place_founders(swarm, err));
    const struct decree *decree = latest_decree(swarm);
    bool started = decree != NULL && decree->run.started;
    swarm->first_slot = swarm->slot = decree != NULL ? decree->slot : 0;
    decree_release(decree);
    if (!started && swarm->model.size == 0) {
        TRY(measure_model(swarm, err));
    }
    TRY(run_invite_observer(job, swarm->key, swarm->dir, invitation_for(swarm, NULL),
                            &swarm->invite, err));
    struct peer_node_options options = {
        .invite = swarm->invite, .dir = swarm->dir, .observer = true};
    return peer_node_open(&options, &swarm->node, err);
}

/* The invite lies beside the peer's folder, which takes no other files. */
static enum status invite(void *self, const char *name, uint32_t index, char out_path[PATH_MAX],
                          struct error *err)
{
    struct local_swarm *swarm = self;
    struct invitation invitation = invitation_for(swarm, name);
    char dir[PATH_MAX];
    char file[NAME_SIZE + 16] = "";
    char address[ADDRESS_SIZE];
    TRY(host_make_site_dir(swarm->dir, name, dir, err));
    folder_set_released(dir, false);
    text_append(file, sizeof file, "%s" LOCAL_INVITE_SUFFIX, name);
    path_parent(out_path, dir);
    TRY(path_join(out_path, out_path, file, err));
    TRY(run_next_serial(swarm->dir, name, false, &invitation.serial, err));
    invitation.address = run_first_address(&invitation, address);
    invitation.site_dir = dir;
    invitation.index = index;
    return run_write_invite(swarm->job, swarm->key, swarm->dir, &invitation, out_path, err);
}

static enum status start(void *self, struct error *err)
{
    const struct local_swarm *swarm = self;
    return peer_node_start(swarm->node, err);
}

static bool is_revoked(const struct local_swarm *swarm, const char *name)
{
    uint64_t bar;
    struct error ignored;
    return bars_find(swarm->dir, name, &bar, &ignored) == STATUS_OK && serial_is_revocation(bar);
}

static void site_exited(void *self, const struct site_exit *exit)
{
    struct local_swarm *swarm = self;
    struct local_peer *peer = &swarm->peers[exit->index];
    peer->exited = true;
    peer->failed = exit->failed;
    peer->revoked = is_revoked(swarm, exit->name);
    text_copy(peer->how, sizeof peer->how, exit->how);
    char dir[PATH_MAX];
    struct error ignored;
    if (peer_dir(swarm, exit->name, dir, &ignored) == STATUS_OK &&
        folder_check(dir, &ignored) == STATUS_NOT_FOUND) {
        text_append(peer->how, sizeof peer->how, " before joining");
    }
    swarm->exits++;
    swarm->changed_ms = clock_now_ms();
    if (peer->failed && !peer->revoked) {
        notices_log(&swarm->notices, LOG_WARNING, exit->name, peer->how);
        peer_node_record_output(swarm->node, exit->name, peer->how);
    }
}

static bool site_is_released(void *self, const char *name)
{
    char dir[PATH_MAX];
    struct error ignored;
    return peer_dir(self, name, dir, &ignored) == STATUS_OK && folder_is_released(dir);
}

static void record_output(void *self, const char *name, const char *line)
{
    const struct local_swarm *swarm = self;
    peer_node_record_output(swarm->node, name, line);
}

static void suspend(void *self)
{
    const struct local_swarm *swarm = self;
    peer_node_leave(swarm->node, RUN_STOPPED, "it was interrupted");
}

/* The ending of an earlier turn stands only if there is nothing more to do. */
static bool is_over(const struct local_swarm *swarm, const struct decree *decree)
{
    return decree != NULL && decree->kind == DECREE_ENDING &&
           (decree->slot > swarm->first_slot ||
            (decree->ending == RUN_FINISHED && decree->rounds == swarm->job->rules.rounds));
}

static void judge(struct local_swarm *swarm, int64_t now_ms)
{
    const struct decree *decree = latest_decree(swarm);
    if (decree != NULL && decree->slot != swarm->slot) {
        swarm->slot = decree->slot;
        swarm->changed_ms = now_ms;
    }
    int64_t quiet_ms = now_ms - swarm->changed_ms;
    struct error why;
    if (is_over(swarm, decree)) {
        if (swarm->exits == swarm->count && quiet_ms >= RECORD_MS) {
            peer_node_leave(
                swarm->node, RUN_FAILED,
                "the sites' processes ended before they had handed over the last model");
        }
    } else if (quiet_ms >= SETTLE_MS &&
               !local_swarm_can_go_on(&swarm->job->rules, swarm->peers, decree, &why)) {
        peer_node_leave(swarm->node, RUN_FAILED, why.message);
    }
    decree_release(decree);
}

static struct notice *next_notice(void *self, int64_t timeout_ms)
{
    struct local_swarm *swarm = self;
    int64_t now_ms = clock_now_ms();
    if (swarm->exits > 0 && now_ms >= swarm->look_ms) {
        judge(swarm, now_ms);
        /* Reading the votes of many peers must not become the main work. */
        swarm->look_ms = now_ms + LOOK_EVERY_MS + 20 * (clock_now_ms() - now_ms);
    }
    struct notice *notice = notices_take(&swarm->notices, 0);
    return notice != NULL ? notice : peer_node_next_notice(swarm->node, timeout_ms);
}

static void status(void *self, struct hub_status *out)
{
    const struct local_swarm *swarm = self;
    peer_node_status(swarm->node, out);
}

static void close_swarm(void *self)
{
    struct local_swarm *swarm = self;
    peer_node_close(swarm->node);
    invite_destroy(swarm->invite);
    key_destroy(swarm->key);
    for (uint32_t i = 0; i < swarm->count; i++) {
        if (swarm->reservations[i] >= 0) {
            close(swarm->reservations[i]);
        }
    }
    notices_clear(&swarm->notices);
    free(swarm->peers);
    free(swarm->reservations);
    free(swarm->founders);
    free(swarm);
}

enum status local_swarm_open(struct job *job, const char *dir, struct host *out, struct error *err)
{
    static const struct host_calls calls = {.invite = invite,
                                            .start = start,
                                            .site_exited = site_exited,
                                            .site_is_released = site_is_released,
                                            .record_output = record_output,
                                            .suspend = suspend,
                                            .next_notice = next_notice,
                                            .status = status,
                                            .close = close_swarm};
    struct local_swarm *swarm = calloc(1, sizeof *swarm);
    if (swarm == NULL) {
        return FAIL_MEMORY(err);
    }
    swarm->job = job;
    swarm->dir = dir;
    notices_init(&swarm->notices);
    *out = (struct host){.calls = &calls, .self = swarm, .where = "a swarm, with TLS on 127.0.0.1"};
    enum status outcome = open_all(swarm, job, &out->made_folder, err);
    if (outcome != STATUS_OK) {
        close_swarm(swarm);
        if (out->made_folder) {
            (void)folder_remove(dir, &(struct error){0});
        }
    }
    return outcome;
}
