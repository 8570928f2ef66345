/* Carries parcels between a simulation and a script on the same machine. Notes go through a local
 * socket. The cargo of tasks and results, which alternate, lies on a tray of shared memory; models
 * are shared memory too, and only their descriptors are passed. None of it has a name in the file
 * system, so nothing outlives the two processes. One thread at a time may send, and one receive. */
#ifndef ROUNDEL_NODE_HATCH_H
#define ROUNDEL_NODE_HATCH_H

#include "node/parcel.h"

/* What ROUNDEL_INVITE starts with for a worker. The rest names the socket. */
#define HATCH_SCHEME "simulation:"

enum { HATCH_ADDRESS_SIZE = 64 };

/* The descriptors that go with a parcel; -1 for none. */
struct enclosures {
    int frozen;
    int weights;
};

#define NO_ENCLOSURES ((struct enclosures){-1, -1})

struct hatch;

/* A socket that does not block, at a new address. */
enum status hatch_listen(char out_address[HATCH_ADDRESS_SIZE], int *out_fd, struct error *err);

/* Both refuse a process of another user, and dialling one of another release. The side that accepts
 * waits for the other a few seconds at most, in any call. STATUS_NOT_FOUND if nobody has dialled.
 */
enum status hatch_accept(int listener, struct hatch **out, struct error *err);
enum status hatch_dial(const char *address, struct hatch **out, struct error *err);
void hatch_close(struct hatch *hatch); /* NULL is fine. */

/* To poll. */
int hatch_fd(const struct hatch *hatch);

/* Both give STATUS_UNREACHABLE once the other side has gone. What is received is valid until the
 * next call of either kind, and the caller closes its enclosures. */
enum status hatch_send(struct hatch *hatch, const struct parcel *parcel,
                       struct enclosures enclosures, struct error *err);
enum status hatch_receive(struct hatch *hatch, struct parcel *out,
                          struct enclosures *out_enclosures, struct error *err);

void enclosures_close(struct enclosures *enclosures);

/* Copies a blob to shared memory that cannot be changed, and maps such memory as a blob. */
enum status hatch_share(const struct blob *blob, int *out_fd, struct error *err);
enum status hatch_map(int fd, const struct blob_ref *ref, struct blob **out, struct error *err);

#endif
