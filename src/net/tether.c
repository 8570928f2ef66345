#include "net/tether.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/array.h"

static pthread_once_t once = PTHREAD_ONCE_INIT;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

/* The inode of the socket at each descriptor, or 0. By the time of a fork the socket may be closed,
 * and its number the host program's. */
static ino_t *inodes;
static size_t count;
static size_t capacity;

static void lock(void)
{
    pthread_mutex_lock(&mutex);
}

static void unlock(void)
{
    pthread_mutex_unlock(&mutex);
}

static ino_t inode_of(int fd)
{
    struct stat facts;
    return fstat(fd, &facts) == 0 && S_ISSOCK(facts.st_mode) ? facts.st_ino : 0;
}

/* The numbers stay taken, so that whatever the child cleans up closes nothing of its own. */
static void cut_in_child(void)
{
    int nowhere = count > 0 ? socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0) : -1;
    for (size_t fd = 0; fd < count; fd++) {
        if (inodes[fd] != 0 && inodes[fd] == inode_of((int)fd) &&
            dup3(nowhere, (int)fd, O_CLOEXEC) < 0) {
            close((int)fd);
        }
    }
    if (nowhere >= 0) {
        close(nowhere);
    }
    count = 0;
    unlock();
}

static void watch_forks(void)
{
    (void)pthread_atfork(lock, unlock, cut_in_child);
}

static void enter(void)
{
    pthread_once(&once, watch_forks);
    lock();
}

static bool note(int fd)
{
    if (!array_reserve(&inodes, &capacity, (size_t)fd + 1, sizeof *inodes)) {
        return false;
    }
    for (; count <= (size_t)fd; count++) {
        inodes[count] = 0;
    }
    inodes[fd] = inode_of(fd);
    return true;
}

static int note_and_leave(int fd)
{
    int number = errno;
    if (fd >= 0 && !note(fd)) {
        close(fd);
        fd = -1;
        number = ENOMEM;
    }
    unlock();
    errno = number;
    return fd;
}

int tether_socket(int family, int type, int protocol)
{
    enter();
    return note_and_leave(socket(family, type | SOCK_CLOEXEC, protocol));
}

int tether_accept(int listen_fd, struct sockaddr *address, socklen_t *size)
{
    enter();
    return note_and_leave(accept4(listen_fd, address, size, SOCK_CLOEXEC | SOCK_NONBLOCK));
}

bool tether_pair(int out[2])
{
    enter();
    bool made = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, out) == 0;
    if (made && !(note(out[0]) && note(out[1]))) {
        close(out[0]);
        close(out[1]);
        made = false;
    }
    unlock();
    return made;
}

bool tether_add(int fd)
{
    enter();
    bool noted = note(fd);
    unlock();
    return noted;
}
