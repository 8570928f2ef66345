/* What the server does with each HTTP request: libmicrohttpd's callbacks. Their closure is the
 * worker that runs them. */
#ifndef ROUNDEL_NET_ROUTES_H
#define ROUNDEL_NET_ROUTES_H

#include <microhttpd.h>
#include <pthread.h>
#include <stdatomic.h>

#include "net/gate.h"
#include "net/roster.h"

/* What all workers share. */
struct routes {
    struct service service;
    struct logger logger;
    struct roster *roster;
    struct gate *gate;

    /* Only a peer has these. */
    char key[INVITE_ID_SIZE];
    char knock[KNOCK_TEXT_SIZE];
    char *credential;

    atomic_bool draining;
    pthread_rwlock_t serving;  /* Read-locked around each call into the service. */
    atomic_size_t in_progress; /* Requests with a good proof that have not been answered in full. */
    _Atomic int64_t quiet_until_ms;
};

enum MHD_Result routes_handle(void *worker, struct MHD_Connection *connection, const char *path,
                              const char *method, const char *version, const char *upload,
                              size_t *upload_size, void **state);
void routes_complete(void *worker, struct MHD_Connection *connection, void **state,
                     enum MHD_RequestTerminationCode how);

/* Waits for the service's calls to return, and makes no more. */
void routes_drain(struct routes *routes);

#endif
