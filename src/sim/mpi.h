/* The little of MPI that a simulation needs. Open MPI's library is loaded only once a launcher has
 * started several copies of the command, so Roundel needs it neither to be built nor to run. No
 * call spins, and a wait ends when another thread breaks off. Any thread. */
#ifndef ROUNDEL_SIM_MPI_H
#define ROUNDEL_SIM_MPI_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

struct mpi;

/* Gives NULL if this process was started alone. Refuses to be one of several that cannot reach each
 * other, since each would then run the whole simulation. Once in a process. */
enum status mpi_open(struct mpi **out, struct error *err);

/* Unless it has been broken off, waits for the other ranks to close too. NULL is fine. */
void mpi_close(struct mpi *mpi);

uint32_t mpi_rank(const struct mpi *mpi);
uint32_t mpi_size(const struct mpi *mpi);

/* Messages on one route arrive in order. One thread at a time sends on it, and one receives. */
struct route {
    struct mpi *mpi;
    uint32_t rank;
    uint32_t tag;
    /* Optional, and called while a send waits. One end must listen, in case both send at once. */
    void (*meanwhile)(void *context);
    void *context;
};

/* Longer runs of bytes go as several messages. So the two ends must name the same sizes, or else
 * cut the bytes at multiples of this. */
enum { MPI_PIECE_BYTES = 4 << 20 };

enum status mpi_send(const struct route *route, const void *bytes, size_t size, struct error *err);
enum status mpi_receive(const struct route *route, void *bytes, size_t size, struct error *err);

/* Whether a message has come, or comes in time. True also once broken off. `since_ms` is when the
 * caller began to wait: the longer ago, the less often it looks. */
bool mpi_await(const struct route *route, int64_t since_ms, int64_t timeout_ms);

/* From now on every call fails with the first such reason. */
void mpi_break_off(struct mpi *mpi, const char *reason);
enum status mpi_check(struct mpi *mpi, struct error *err);

#endif
