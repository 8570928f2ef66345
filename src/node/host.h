/* A run as the command that watches it sees it: kept by a hub, or by the observer of a swarm on
 * this machine. The calls belong to one thread, and mean what they do in node/hub.h. */
#ifndef ROUNDEL_NODE_HOST_H
#define ROUNDEL_NODE_HOST_H

#include "base/file.h"
#include "node/hub.h"

struct site_exit {
    const char *name;
    uint32_t index;
    bool failed;
    const char *how;
};

struct host_calls {
    /* Before `start`: the caller starts this site's process, with the invite at `out_path`. */
    enum status (*invite)(void *self, const char *name, uint32_t index, char out_path[PATH_MAX],
                          struct error *err);
    enum status (*start)(void *self, struct error *err);
    void (*site_exited)(void *self, const struct site_exit *exit);
    bool (*site_is_released)(void *self, const char *name);
    void (*record_output)(void *self, const char *name, const char *line);
    void (*suspend)(void *self);
    struct notice *(*next_notice)(void *self, int64_t timeout_ms);
    void (*status)(void *self, struct hub_status *out);
    void (*close)(void *self);
};

struct host {
    const struct host_calls *calls;
    void *self;
    bool made_folder;
    char where[64]; /* How its sites reach it, for people. */
};

/* The host takes over `hub`. */
struct host host_from_hub(struct hub *hub);

/* For a job that the run has adopted: one that leaves `sites` out may ask for more than it has. */
enum status host_check_quorum(const struct job *job, struct error *err);

/* Makes the folder of a local site, and gives its absolute path. */
enum status host_make_site_dir(const char *dir, const char *name, char out[PATH_MAX],
                               struct error *err);

#endif
