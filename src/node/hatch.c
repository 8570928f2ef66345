#include "node/hatch.h"

#include <errno.h>
#include <fcntl.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/array.h"

enum { PATIENCE_S = 10, ALIGNMENT = 64, BACKLOG = 8, MOST_ENCLOSED = 2 };

#define MOST_INLINE_BYTES (2 * LIMIT_TRACK_ITEM_BYTES)
#define MOST_CARGO_BYTES (4 * LIMIT_MODEL_BYTES)

struct hatch {
    int socket;
    int tray_fd;
    char *tray;
    size_t tray_bytes; /* That are mapped. */
    struct buffer inbox;
};

/* The first bytes on a connection, whose layout never changes. The tray comes with them. */
struct greeting {
    char version[24];
    uint64_t note_bytes;
};

static const struct greeting our_greeting = {ROUNDEL_VERSION, sizeof(struct parcel_note)};

struct frame {
    struct parcel_note note;
    uint32_t has_frozen;
    uint32_t has_weights;
};

union control {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(MOST_ENCLOSED * sizeof(int))];
};

static enum status fail_gone(struct error *err)
{
    return FAIL(err, STATUS_UNREACHABLE, "the simulation and its worker have lost each other");
}

static enum status send_all(int socket, const void *bytes, size_t size, const int *fds,
                            size_t fd_count, struct error *err)
{
    for (struct iovec rest = {(void *)bytes, size}; rest.iov_len > 0;) {
        union control control;
        struct msghdr message = {.msg_iov = &rest, .msg_iovlen = 1};
        if (fd_count > 0) {
            memset(&control, 0, sizeof control);
            control.header = (struct cmsghdr){.cmsg_len = CMSG_LEN(fd_count * sizeof *fds),
                                              .cmsg_level = SOL_SOCKET,
                                              .cmsg_type = SCM_RIGHTS};
            memcpy(CMSG_DATA(&control.header), fds, fd_count * sizeof *fds);
            message.msg_control = &control;
            message.msg_controllen = CMSG_SPACE(fd_count * sizeof *fds);
        }
        ssize_t sent = sendmsg(socket, &message, MSG_NOSIGNAL);
        if (sent < 0 && errno != EINTR) {
            return fail_gone(err);
        }
        if (sent > 0) {
            rest = (struct iovec){(char *)rest.iov_base + sent, rest.iov_len - (size_t)sent};
            fd_count = 0;
        }
    }
    return STATUS_OK;
}

/* Descriptors come with the first byte. They go to `fds`, also if it fails; without it, nowhere. */
static enum status receive_all(int socket, void *bytes, size_t size, int fds[MOST_ENCLOSED],
                               struct error *err)
{
    for (struct iovec rest = {bytes, size}; rest.iov_len > 0;) {
        union control control;
        struct msghdr message = {.msg_iov = &rest,
                                 .msg_iovlen = 1,
                                 .msg_control = fds != NULL ? &control : NULL,
                                 .msg_controllen = fds != NULL ? sizeof control : 0};
        ssize_t got = recvmsg(socket, &message, MSG_CMSG_CLOEXEC);
        if (got < 0 && errno == EINTR) {
            continue;
        }
        if (got <= 0) {
            return fail_gone(err);
        }
        const struct cmsghdr *header = fds != NULL ? CMSG_FIRSTHDR(&message) : NULL;
        if (header != NULL && header->cmsg_type == SCM_RIGHTS) {
            memcpy(fds, CMSG_DATA(header), header->cmsg_len - CMSG_LEN(0));
        }
        rest = (struct iovec){(char *)rest.iov_base + got, rest.iov_len - (size_t)got};
        fds = NULL;
    }
    return STATUS_OK;
}

/* In Linux's abstract namespace. */
static socklen_t locate(const char *address, struct sockaddr_un *out)
{
    *out = (struct sockaddr_un){.sun_family = AF_UNIX};
    text_append(out->sun_path + 1, sizeof out->sun_path - 1, "roundel-%s", address);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + strlen(out->sun_path + 1));
}

enum status hatch_listen(char out_address[HATCH_ADDRESS_SIZE], int *out_fd, struct error *err)
{
    uint8_t random[16];
    struct sockaddr_un place;
    if (getrandom(random, sizeof random, 0) != (ssize_t)sizeof random) {
        return FAIL_ERRNO(err, "cannot draw a random number");
    }
    hex_format(random, sizeof random, stpcpy(out_address, HATCH_SCHEME));
    socklen_t size = locate(out_address, &place);
    *out_fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (*out_fd >= 0 && bind(*out_fd, (struct sockaddr *)&place, size) == 0 &&
        listen(*out_fd, BACKLOG) == 0) {
        return STATUS_OK;
    }
    enum status status = FAIL_ERRNO(err, "cannot listen for a worker");
    if (*out_fd >= 0) {
        close(*out_fd);
        *out_fd = -1;
    }
    return status;
}

/* An abstract socket has no permissions of its own. */
static bool is_same_user(int socket)
{
    struct ucred other;
    socklen_t size = sizeof other;
    return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &other, &size) == 0 &&
           other.uid == geteuid();
}

static enum status greet(struct hatch *hatch, struct error *err)
{
    const struct timeval patience = {.tv_sec = PATIENCE_S};
    setsockopt(hatch->socket, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    setsockopt(hatch->socket, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    /* If it could shrink, a script could make the simulation touch memory that is gone. */
    hatch->tray_fd = memfd_create("roundel-tray", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (hatch->tray_fd < 0 || fcntl(hatch->tray_fd, F_ADD_SEALS, F_SEAL_SHRINK) != 0) {
        return FAIL_ERRNO(err, "cannot share memory with a worker");
    }
    return send_all(hatch->socket, &our_greeting, sizeof our_greeting, &hatch->tray_fd, 1, err);
}

static enum status hear_greeting(struct hatch *hatch, struct error *err)
{
    struct greeting theirs;
    int fds[MOST_ENCLOSED] = {-1, -1};
    enum status status = receive_all(hatch->socket, &theirs, sizeof theirs, fds, err);
    hatch->tray_fd = fds[0];
    if (status == STATUS_OK && memcmp(&theirs, &our_greeting, sizeof theirs) != 0) {
        return FAIL(err, STATUS_INVALID,
                    "this program has Roundel %s, and the simulation another build, %.23s; "
                    "install the same for both",
                    ROUNDEL_VERSION, theirs.version);
    }
    return status;
}

/* Takes over `socket`. */
static enum status open_hatch(int socket, enum status (*begin)(struct hatch *, struct error *),
                              struct hatch **out, struct error *err)
{
    struct hatch *hatch = malloc(sizeof *hatch);
    if (hatch == NULL) {
        close(socket);
        return FAIL_MEMORY(err);
    }
    *hatch = (struct hatch){.socket = socket, .tray_fd = -1};
    enum status status =
        is_same_user(socket)
            ? begin(hatch, err)
            : FAIL(err, STATUS_REFUSED,
                   "the simulation and its worker belong to different users; run both as one");
    if (status != STATUS_OK) {
        hatch_close(hatch);
        return status;
    }
    *out = hatch;
    return STATUS_OK;
}

enum status hatch_accept(int listener, struct hatch **out, struct error *err)
{
    int socket = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    if (socket < 0 && (errno == EAGAIN || errno == ECONNABORTED)) {
        return FAIL(err, STATUS_NOT_FOUND, "no worker has dialled");
    }
    return socket >= 0 ? open_hatch(socket, greet, out, err)
                       : FAIL_ERRNO(err, "cannot take a worker's connection");
}

enum status hatch_dial(const char *address, struct hatch **out, struct error *err)
{
    struct sockaddr_un place;
    socklen_t size = locate(address, &place);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0) {
        return FAIL_ERRNO(err, "cannot reach the simulation");
    }
    if (connect(fd, (struct sockaddr *)&place, size) != 0) {
        close(fd);
        return FAIL(err, STATUS_FAILED,
                    "the simulation that ROUNDEL_INVITE names has ended, or is in another network "
                    "namespace; let `roundel simulate` start this program, in its own container");
    }
    return open_hatch(fd, hear_greeting, out, err);
}

void hatch_close(struct hatch *hatch)
{
    if (hatch == NULL) {
        return;
    }
    if (hatch->tray != NULL) {
        munmap(hatch->tray, hatch->tray_bytes);
    }
    if (hatch->tray_fd >= 0) {
        close(hatch->tray_fd);
    }
    shutdown(hatch->socket, SHUT_RDWR); /* A forked child may hold it too. */
    close(hatch->socket);
    free(hatch->inbox.bytes);
    free(hatch);
}

int hatch_fd(const struct hatch *hatch)
{
    return hatch->socket;
}

static enum status map(int fd, size_t size, int protection, void **out, struct error *err)
{
    *out = mmap(NULL, size, protection, MAP_SHARED | MAP_POPULATE, fd, 0);
    if (*out == MAP_FAILED) {
        *out = NULL;
        return FAIL_ERRNO(err, "cannot map the memory that is shared with a worker");
    }
    madvise(*out, size, MADV_DONTFORK);
    return STATUS_OK;
}

static enum status refuse(struct error *err)
{
    return FAIL(err, STATUS_DAMAGED,
                "a message between the simulation and a worker makes no sense; keep the program "
                "from writing to descriptors that it has not opened");
}

static bool holds(int fd, uint64_t size)
{
    struct stat info;
    return fstat(fd, &info) == 0 && (uint64_t)info.st_size >= size;
}

/* Only the sender makes the tray larger. Allocating at once turns a shortage into an error. */
static enum status reach(struct hatch *hatch, size_t size, bool sending, struct error *err)
{
    if (size <= hatch->tray_bytes) {
        return STATUS_OK;
    }
    while (sending && fallocate(hatch->tray_fd, 0, 0, (off_t)size) != 0) {
        if (errno != EINTR) {
            return FAIL_ERRNO(err, "cannot share more memory with a worker");
        }
    }
    void *tray;
    TRY(holds(hatch->tray_fd, size) ? STATUS_OK : refuse(err));
    TRY(map(hatch->tray_fd, size, PROT_READ | PROT_WRITE, &tray, err));
    if (hatch->tray != NULL) {
        munmap(hatch->tray, hatch->tray_bytes);
    }
    hatch->tray = tray;
    hatch->tray_bytes = size;
    return STATUS_OK;
}

static bool uses_tray(const struct parcel_note *note)
{
    return note->kind == NOTE_TASK || note->kind == NOTE_RESULT;
}

/* Says where each piece of cargo lies. */
static enum status lay_out(struct hatch *hatch, const struct parcel_note *note, bool sending,
                           char *out_places[CARGO_COUNT], struct error *err)
{
    uint64_t offsets[CARGO_COUNT + 1] = {0};
    for (size_t i = 0; i < CARGO_COUNT; i++) {
        uint64_t size = note->cargo[i].size;
        TRY(size <= MOST_CARGO_BYTES ? STATUS_OK : refuse(err));
        offsets[i + 1] = offsets[i] + (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    }
    TRY(reach(hatch, offsets[CARGO_COUNT], sending, err));
    for (size_t i = 0; i < CARGO_COUNT; i++) {
        out_places[i] = note->cargo[i].size > 0 ? hatch->tray + offsets[i] : NULL;
    }
    return STATUS_OK;
}

enum status hatch_send(struct hatch *hatch, const struct parcel *parcel,
                       struct enclosures enclosures, struct error *err)
{
    const struct parcel_note *note = &parcel->note;
    struct frame frame = {*note, enclosures.frozen >= 0, enclosures.weights >= 0};
    int fds[] = {frame.has_frozen ? enclosures.frozen : enclosures.weights, enclosures.weights};
    char *places[CARGO_COUNT] = {0};
    if (uses_tray(note)) {
        TRY(lay_out(hatch, note, true, places, err));
    }
    for (size_t i = 0; i < CARGO_COUNT; i++) {
        if (places[i] != NULL) {
            memcpy(places[i], parcel->cargo[i], note->cargo[i].size);
        }
    }
    TRY(send_all(hatch->socket, &frame, sizeof frame, fds, frame.has_frozen + frame.has_weights,
                 err));
    return uses_tray(note) ? STATUS_OK
                           : send_all(hatch->socket, parcel->cargo[CARGO_BODY],
                                      note->cargo[CARGO_BODY].size, NULL, 0, err);
}

static enum status receive_cargo(struct hatch *hatch, struct parcel *parcel, struct error *err)
{
    if (uses_tray(&parcel->note)) {
        char *places[CARGO_COUNT];
        TRY(lay_out(hatch, &parcel->note, false, places, err));
        for (size_t i = 0; i < CARGO_COUNT; i++) {
            parcel->cargo[i] = places[i];
        }
        return STATUS_OK;
    }
    uint64_t size = parcel->note.cargo[CARGO_BODY].size;
    TRY(size <= MOST_INLINE_BYTES ? STATUS_OK : refuse(err));
    if (!array_reserve(&hatch->inbox.bytes, &hatch->inbox.capacity, size + 1, 1)) {
        return FAIL_MEMORY(err);
    }
    parcel->cargo[CARGO_BODY] = hatch->inbox.bytes;
    return receive_all(hatch->socket, hatch->inbox.bytes, size, NULL, err);
}

enum status hatch_receive(struct hatch *hatch, struct parcel *out,
                          struct enclosures *out_enclosures, struct error *err)
{
    struct frame frame = {0};
    int fds[MOST_ENCLOSED] = {-1, -1};
    enum status status = receive_all(hatch->socket, &frame, sizeof frame, fds, err);
    *out_enclosures = frame.has_frozen ? (struct enclosures){fds[0], fds[1]}
                                       : (struct enclosures){fds[1], fds[0]};
    *out = (struct parcel){.note = frame.note};
    if (status == STATUS_OK) {
        status = frame.note.kind >= NOTE_BRIEFING && frame.note.kind <= NOTE_LEFT
                     ? receive_cargo(hatch, out, err)
                     : refuse(err);
    }
    if (status != STATUS_OK) {
        enclosures_close(out_enclosures);
    }
    return status;
}

void enclosures_close(struct enclosures *enclosures)
{
    if (enclosures->frozen >= 0) {
        close(enclosures->frozen);
    }
    if (enclosures->weights >= 0) {
        close(enclosures->weights);
    }
    *enclosures = NO_ENCLOSURES;
}

static enum status write_shared(void *fd, const void *bytes, size_t size, struct error *err)
{
    for (const char *rest = bytes; size > 0;) {
        ssize_t written = write(*(int *)fd, rest, size);
        if (written < 0 && errno != EINTR) {
            return FAIL_ERRNO(err, "cannot share the model with the workers");
        }
        rest += written > 0 ? written : 0;
        size -= written > 0 ? (size_t)written : 0;
    }
    return STATUS_OK;
}

enum status hatch_share(const struct blob *blob, int *out_fd, struct error *err)
{
    int fd = memfd_create("roundel-model", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0) {
        return FAIL_ERRNO(err, "cannot share the model with the workers");
    }
    enum status status =
        blob_copy(blob, 0, blob_ref(blob)->size, &(struct sink){write_shared, &fd}, err);
    if (status != STATUS_OK) {
        close(fd);
        return status;
    }
    fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_FUTURE_WRITE);
    *out_fd = fd;
    return STATUS_OK;
}

struct mapping {
    void *memory;
    size_t size;
};

static void unmap(void *context)
{
    struct mapping *mapping = context;
    munmap(mapping->memory, mapping->size);
    free(mapping);
}

enum status hatch_map(int fd, const struct blob_ref *ref, struct blob **out, struct error *err)
{
    TRY(holds(fd, ref->size) ? STATUS_OK : refuse(err));
    struct mapping *mapping = malloc(sizeof *mapping);
    enum status status =
        mapping != NULL ? map(fd, ref->size, PROT_READ, &mapping->memory, err) : FAIL_MEMORY(err);
    if (status != STATUS_OK) {
        free(mapping);
        return status;
    }
    mapping->size = ref->size;
    return blob_create(
        &(struct blob_parts){*ref, "the run's model", mapping->memory, -1, unmap, mapping}, out,
        err);
}
