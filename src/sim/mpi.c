#include "sim/mpi.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/clock.h"
#include "base/limits.h"
#include "base/text.h"

/* Open MPI has kept this binary interface since version 3: a handle is a pointer, a predefined one
 * is the address of a symbol, and NULL asks for no status. */
#define LIBRARY "libmpi.so.40"

enum {
    THREAD_SERIALIZED = 2,
    SHORTEST_PAUSE_US = 20,
    LONGEST_PAUSE_US = 10000,
    PAUSES_A_WAIT = 32
};

struct library {
    int (*init_thread)(int *argc, char ***argv, int required, int *provided);
    int (*finalize)(void);
    int (*comm_rank)(void *comm, int *rank);
    int (*comm_size)(void *comm, int *size);
    int (*comm_set_errhandler)(void *comm, void *handler);
    int (*isend)(const void *bytes, int count, void *type, int rank, int tag, void *comm,
                 void **request);
    int (*irecv)(void *bytes, int count, void *type, int rank, int tag, void *comm, void **request);
    int (*iprobe)(int rank, int tag, void *comm, int *found, void *status);
    int (*test)(void **request, int *done, void *status);
    void *world;
    void *byte;
    void *errors_return;
};

struct mpi {
    struct library calls;
    int rank;
    int size;
    pthread_mutex_t mutex; /* For every call of the library, and the two below. */
    bool broken;
    struct error why;
};

struct launch {
    const char *variable; /* That tells of it. */
    uint64_t copies;      /* 0 if it does not say. */
};

/* The innermost launcher comes first: mpirun itself may have been started by srun. */
static struct launch find_launch(void)
{
    static const char *const counts[] = {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE",
                                         "SLURM_STEP_NUM_TASKS"};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        const char *text = getenv(counts[i]);
        uint64_t copies;
        if (text != NULL && text_to_u64(text, &copies) && copies > 0) {
            return (struct launch){counts[i], copies};
        }
    }
    return (struct launch){"PMIX_RANK", getenv("PMIX_RANK") != NULL ? 0 : 1};
}

static enum status load(struct library *calls, const struct launch *launch, struct error *err)
{
    const struct {
        const char *name;
        void *to;
    } symbols[] = {{"MPI_Init_thread", (void *)&calls->init_thread},
                   {"MPI_Finalize", (void *)&calls->finalize},
                   {"MPI_Comm_rank", (void *)&calls->comm_rank},
                   {"MPI_Comm_size", (void *)&calls->comm_size},
                   {"MPI_Comm_set_errhandler", (void *)&calls->comm_set_errhandler},
                   {"MPI_Isend", (void *)&calls->isend},
                   {"MPI_Irecv", (void *)&calls->irecv},
                   {"MPI_Iprobe", (void *)&calls->iprobe},
                   {"MPI_Test", (void *)&calls->test},
                   {"ompi_mpi_comm_world", (void *)&calls->world},
                   {"ompi_mpi_byte", (void *)&calls->byte},
                   {"ompi_mpi_errors_return", (void *)&calls->errors_return}};
    void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_GLOBAL); /* Its plugins need its symbols. */
    for (size_t i = 0; i < COUNT_OF(symbols); i++) {
        void *address = library != NULL ? dlsym(library, symbols[i].name) : NULL;
        if (address == NULL) {
            return FAIL(err, STATUS_INVALID,
                        "%s says that this is one of several copies, which need Open MPI to share "
                        "one simulation: %.300s; install it (openmpi-bin), put it on "
                        "LD_LIBRARY_PATH, or start one copy",
                        launch->variable, dlerror());
        }
        memcpy(symbols[i].to, (const void *)&address, sizeof address);
    }
    return STATUS_OK;
}

static enum status start(struct mpi *mpi, const struct launch *launch, struct error *err)
{
    const struct library *calls = &mpi->calls;
    int provided = 0;
    TRY(load(&mpi->calls, launch, err));
    if (calls->init_thread(NULL, NULL, THREAD_SERIALIZED, &provided) != 0 ||
        provided < THREAD_SERIALIZED ||
        calls->comm_set_errhandler(calls->world, calls->errors_return) != 0 ||
        calls->comm_rank(calls->world, &mpi->rank) != 0 ||
        calls->comm_size(calls->world, &mpi->size) != 0) {
        return FAIL(err, STATUS_FAILED,
                    "Open MPI cannot start with threads; check its installation with ompi_info");
    }
    if (launch->copies != 0 && launch->copies != (uint64_t)mpi->size) {
        (void)calls->finalize();
        return FAIL(err, STATUS_INVALID,
                    "%s says that this is one of %llu copies, but Open MPI finds %d; start them "
                    "with Open MPI's mpirun or `srun --mpi=pmix`, or unset that variable if each "
                    "is a simulation of its own",
                    launch->variable, (unsigned long long)launch->copies, mpi->size);
    }
    return STATUS_OK;
}

enum status mpi_open(struct mpi **out, struct error *err)
{
    struct launch launch = find_launch();
    *out = NULL;
    if (launch.copies == 1) {
        return STATUS_OK;
    }
    struct mpi *mpi = malloc(sizeof *mpi);
    if (mpi == NULL) {
        return FAIL_MEMORY(err);
    }
    *mpi = (struct mpi){.mutex = PTHREAD_MUTEX_INITIALIZER};
    enum status status = start(mpi, &launch, err);
    if (status != STATUS_OK) {
        free(mpi);
    } else if (mpi->size == 1) {
        mpi_close(mpi);
    } else {
        *out = mpi;
    }
    return status;
}

void mpi_close(struct mpi *mpi)
{
    if (mpi != NULL && !mpi->broken) {
        (void)mpi->calls.finalize();
    }
    free(mpi);
}

uint32_t mpi_rank(const struct mpi *mpi)
{
    return (uint32_t)mpi->rank;
}

uint32_t mpi_size(const struct mpi *mpi)
{
    return (uint32_t)mpi->size;
}

void mpi_break_off(struct mpi *mpi, const char *reason)
{
    pthread_mutex_lock(&mpi->mutex);
    if (!mpi->broken) {
        mpi->broken = true;
        error_format(&mpi->why, "%s", reason);
    }
    pthread_mutex_unlock(&mpi->mutex);
}

enum status mpi_check(struct mpi *mpi, struct error *err)
{
    pthread_mutex_lock(&mpi->mutex);
    enum status status = mpi->broken ? FAIL(err, STATUS_FAILED, "%s", mpi->why.message) : STATUS_OK;
    pthread_mutex_unlock(&mpi->mutex);
    return status;
}

/* Once broken off, the library is never entered again. So it cannot touch the memory of a request
 * that was given up. */
static bool enter(struct mpi *mpi)
{
    pthread_mutex_lock(&mpi->mutex);
    bool open = !mpi->broken;
    if (!open) {
        pthread_mutex_unlock(&mpi->mutex);
    }
    return open;
}

static bool leave(const struct route *route, int code)
{
    struct mpi *mpi = route->mpi;
    if (code != 0) {
        mpi->broken = true;
        error_format(&mpi->why, "rank %u is lost: MPI gives error %d", route->rank, code);
    }
    pthread_mutex_unlock(&mpi->mutex);
    return code == 0;
}

/* The library's own waits keep a processor busy, which a worker needs. A pause in proportion to the
 * wait so far lengthens it by a few percent. */
static void pause_after(int64_t waited_us)
{
    int64_t pause_us = waited_us / PAUSES_A_WAIT + SHORTEST_PAUSE_US;
    pause_us = pause_us < LONGEST_PAUSE_US ? pause_us : LONGEST_PAUSE_US;
    nanosleep(&(struct timespec){.tv_nsec = pause_us * 1000}, NULL);
}

static bool move_piece(const struct route *route, bool sending, void *bytes, int count)
{
    struct mpi *mpi = route->mpi;
    const struct library *calls = &mpi->calls;
    int rank = (int)route->rank;
    int tag = (int)route->tag;
    void *request;
    if (!enter(mpi) || !leave(route, sending ? calls->isend(bytes, count, calls->byte, rank, tag,
                                                            calls->world, &request)
                                             : calls->irecv(bytes, count, calls->byte, rank, tag,
                                                            calls->world, &request))) {
        return false;
    }
    for (int64_t since_ms = clock_now_ms();; pause_after((clock_now_ms() - since_ms) * 1000)) {
        int done = 0;
        if (!enter(mpi) || !leave(route, calls->test(&request, &done, NULL))) {
            return false;
        }
        if (done) {
            return true;
        }
        if (sending && route->meanwhile != NULL) {
            route->meanwhile(route->context);
        }
    }
}

static enum status move(const struct route *route, bool sending, char *bytes, size_t size,
                        struct error *err)
{
    for (size_t at = 0; at < size; at += MPI_PIECE_BYTES) {
        size_t count = size - at < MPI_PIECE_BYTES ? size - at : MPI_PIECE_BYTES;
        if (!move_piece(route, sending, bytes + at, (int)count)) {
            return status_failure(mpi_check(route->mpi, err));
        }
    }
    return STATUS_OK;
}

enum status mpi_send(const struct route *route, const void *bytes, size_t size, struct error *err)
{
    return move(route, true, (char *)bytes, size, err);
}

enum status mpi_receive(const struct route *route, void *bytes, size_t size, struct error *err)
{
    return move(route, false, bytes, size, err);
}

bool mpi_await(const struct route *route, int64_t since_ms, int64_t timeout_ms)
{
    struct mpi *mpi = route->mpi;
    for (int64_t until_ms = clock_now_ms() + timeout_ms;;) {
        int found = 0;
        /* A probe looks first and reads the network afterwards, so it takes two. */
        for (int look = 0; look < 2; look++) {
            if (!enter(mpi) ||
                !leave(route, mpi->calls.iprobe((int)route->rank, (int)route->tag, mpi->calls.world,
                                                &found, NULL)) ||
                found) {
                return true;
            }
        }
        int64_t now_ms = clock_now_ms();
        if (now_ms >= until_ms) {
            return false;
        }
        pause_after((now_ms - since_ms) * 1000);
    }
}
