/* A simulation: a hub whose clock is virtual and whose sites are played by a few workers. What
 * happens depends on simulated time alone, so the order in which workers finish leaves no mark. The
 * calls belong to one thread. */
#ifndef ROUNDEL_SIM_SIMULATION_H
#define ROUNDEL_SIM_SIMULATION_H

#include "node/host.h"
#include "sim/desk.h"

struct simulation;

struct simulation_options {
    struct job *job; /* Must outlive the simulation; see job_resume. */
    const char *dir;
    struct workforce workforce; /* Taken over, also on failure. */
    struct logger logger;       /* Hears of the data and the traces while they are read. */
};

/* Refuses a job that cannot be simulated with that kind of worker. Opens no file. */
enum status simulation_check(const struct job *job, bool scripted, struct error *err);

/* Reads the data, makes the run if need be and takes it. Starts no thread. */
enum status simulation_open(const struct simulation_options *options, struct simulation **out,
                            struct error *err);
enum status simulation_start(struct simulation *simulation, struct error *err);
void simulation_close(struct simulation *simulation); /* NULL is fine. */

/* For its notices and status, and to suspend it. */
struct host simulation_host(struct simulation *simulation);

/* Once it has ended: whether it failed because the workers or their model cannot start a run. */
bool simulation_had_bad_input(const struct simulation *simulation);

#endif
