#include "node/host.h"

#include <errno.h>
#include <stdlib.h>

#include "node/hub_state.h"
#include "node/run_setup.h"
#include "store/names.h"

enum status host_check_quorum(const struct job *job, struct error *err)
{
    const struct rules *rules = &job->rules;
    return rules->quorum <= rules->sites
               ? STATUS_OK
               : FAIL(err, STATUS_INVALID,
                      "\"quorum\" is %u, but this run has %u site%s; lower it, or start a new run "
                      "with --dir",
                      rules->quorum, rules->sites, rules->sites == 1 ? "" : "s");
}

enum status host_make_site_dir(const char *dir, const char *name, char out[PATH_MAX],
                               struct error *err)
{
    char path[PATH_MAX];
    TRY(path_join(path, dir, RUN_SITES, err));
    TRY(path_join(path, path, name, err));
    TRY(dir_create(path, err));
    return realpath(path, out) != NULL ? STATUS_OK : FAIL_ERRNO(err, "cannot find %s", path);
}

static enum status invite(void *self, const char *name, uint32_t index, char out_path[PATH_MAX],
                          struct error *err)
{
    struct hub *hub = self;
    char dir[PATH_MAX];
    char address[32] = "";
    TRY(host_make_site_dir(hub->dir, name, dir, err));
    TRY(path_join(out_path, dir, "site.invite", err));
    text_append(address, sizeof address, "https://127.0.0.1:%u", hub_port(hub));
    struct invitation invitation = {
        .name = name, .address = address, .site_dir = dir, .index = index};
    TRY(run_write_invite(hub->job, hub->key, hub->dir, &invitation, out_path, err));
    return hub_expect_site(hub, name, err);
}

static enum status start(void *hub, struct error *err)
{
    return hub_start(hub, err);
}

static void site_exited(void *hub, const struct site_exit *exit)
{
    hub_site_exited(hub, exit->name, exit->how);
}

static bool site_is_released(void *hub, const char *name)
{
    return hub_site_is_released(hub, name);
}

static void record_output(void *hub, const char *name, const char *line)
{
    hub_record_output(hub, name, line);
}

static void suspend(void *hub)
{
    hub_suspend(hub);
}

static struct notice *next_notice(void *hub, int64_t timeout_ms)
{
    return hub_next_notice(hub, timeout_ms);
}

static void status(void *hub, struct hub_status *out)
{
    hub_status(hub, out);
}

static void close_hub(void *hub)
{
    hub_close(hub);
}

struct host host_from_hub(struct hub *hub)
{
    static const struct host_calls calls = {.invite = invite,
                                            .start = start,
                                            .site_exited = site_exited,
                                            .site_is_released = site_is_released,
                                            .record_output = record_output,
                                            .suspend = suspend,
                                            .next_notice = next_notice,
                                            .status = status,
                                            .close = close_hub};
    struct host host = {.calls = &calls, .self = hub, .made_folder = hub_made_folder(hub)};
    if (hub->driver != NULL) {
        return host;
    }
    text_append(host.where, sizeof host.where, "TLS on 127.0.0.1:%u", hub_port(hub));
    if (address_is_broker(hub->job->address)) {
        text_append(host.where, sizeof host.where, ", without the job's broker");
    }
    return host;
}
