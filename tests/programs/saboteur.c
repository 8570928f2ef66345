/* A library for LD_PRELOAD that makes one call go wrong. SABOTAGE is "WHAT N DEED":
 *
 *   WHAT  write       to a file other than the standard streams, or reserving room in one
 *         sync, rename (or link), and disk, which is any of these three
 *         allocation  by anybody but SQLite and the libraries of TLS, whose own are
 *         sqlite, tls
 *         sent, received  bytes on sockets, rather than calls
 *   N     which of these, counted from 1 over all threads; 0 only counts
 *   DEED  an errno with which the call fails, or a negated signal that comes just before it
 *
 * It writes "saboteur: struck" to standard error as it does so, and "saboteur: counted N" at exit.
 * Counting starts with main: a program cannot help what libraries do while they are loaded. */
#undef _FILE_OFFSET_BITS /* It would give two of the functions below the names of two others. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum calls {
    WRITE = 1,
    SYNC = 2,
    RENAME = 4,
    ALLOCATION = 8,
    SQLITE = 16,
    TLS = 32,
    SENT = 64,
    RECEIVED = 128
};

static unsigned watched;
static long target;
static int deed;
static atomic_long count;

static void say(const char *line)
{
    (void)syscall(SYS_write, STDERR_FILENO, line, strlen(line));
}

static bool strikes(enum calls call, long amount)
{
    if ((watched & call) == 0 || amount <= 0) {
        return false;
    }
    long before = atomic_fetch_add(&count, amount);
    if (target <= before || target > before + amount) {
        return false;
    }
    say("saboteur: struck\n");
    if (deed < 0) {
        /* Sent to the process, a stop lets this thread run on; sent to it, others may be blocked.
         */
        (void)(deed == -SIGSTOP ? raise(SIGSTOP) : kill(getpid(), -deed));
        return false;
    }
    errno = deed;
    return true;
}

static bool fails(enum calls call)
{
    return strikes(call, 1);
}

static ssize_t moved(enum calls direction, ssize_t bytes)
{
    return strikes(direction, bytes) ? -1 : bytes;
}

/* Where the code of the libraries lies whose allocations are counted apart. */
static struct code {
    uintptr_t start;
    uintptr_t size;
    enum calls call;
} libraries[32];
static size_t library_count;

static int note_library(struct dl_phdr_info *info, size_t size, void *unused)
{
    static const char *const names[] = {"/libsqlite", "/libcrypto", "/libssl",     "/libgnutls",
                                        "/libnettle", "/libtasn1",  "/libhogweed", "/libgmp"};
    (void)size;
    (void)unused;
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        for (size_t h = 0; strstr(info->dlpi_name, names[i]) != NULL && h < info->dlpi_phnum; h++) {
            const ElfW(Phdr) *part = &info->dlpi_phdr[h];
            if (part->p_type == PT_LOAD && (part->p_flags & PF_X) != 0) {
                libraries[library_count++] = (struct code){info->dlpi_addr + part->p_vaddr,
                                                           part->p_memsz, i == 0 ? SQLITE : TLS};
            }
        }
    }
    return 0;
}

static bool allocation_fails(const void *caller)
{
    for (size_t i = 0; i < library_count; i++) {
        if ((uintptr_t)caller - libraries[i].start < libraries[i].size) {
            return fails(libraries[i].call);
        }
    }
    return fails(ALLOCATION);
}

static bool write_fails(int fd)
{
    struct stat info;
    return (watched & WRITE) != 0 && fd > STDERR_FILENO && fstat(fd, &info) == 0 &&
           S_ISREG(info.st_mode) && fails(WRITE);
}

static void report(void)
{
    char line[64];
    watched = 0;
    (void)snprintf(line, sizeof line, "saboteur: counted %ld\n", count);
    say(line);
}

static unsigned read_calls(const char *orders)
{
    static const struct {
        const char *name;
        unsigned calls;
    } kinds[] = {{"write ", WRITE},
                 {"sync ", SYNC},
                 {"rename ", RENAME},
                 {"disk ", WRITE | SYNC | RENAME},
                 {"allocation ", ALLOCATION},
                 {"sqlite ", SQLITE},
                 {"tls ", TLS},
                 {"sent ", SENT},
                 {"received ", RECEIVED}};
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) {
        if (strncmp(orders, kinds[i].name, strlen(kinds[i].name)) == 0) {
            return kinds[i].calls;
        }
    }
    abort();
}

typedef int main_function(int, char **, char **);
static main_function *real_main;

static int arm_and_run(int argc, char **argv, char **environment)
{
    const char *orders = getenv("SABOTAGE");
    if (orders != NULL && atexit(report) == 0) {
        unsigned calls = read_calls(orders);
        char *rest = strchr(orders, ' ');
        target = strtol(rest, &rest, 10);
        deed = (int)strtol(rest, NULL, 10);
        dl_iterate_phdr(note_library, NULL);
        watched = calls;
    }
    return real_main(argc, argv, environment);
}

#define NEXT(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))

/* These take the C library's place, and so its names. */
// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-inconsistent-declaration-parameter-name)
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t items, size_t size);
void *__libc_realloc(void *memory, size_t size);
void *__libc_memalign(size_t alignment, size_t size);
int __libc_start_main(main_function *start, int argc, char **argv, void *init, void *fini,
                      void *loader_fini, void *stack);

int __libc_start_main(main_function *start, int argc, char **argv, void *init, void *fini,
                      void *loader_fini, void *stack)
{
    real_main = start;
    return NEXT(__libc_start_main)(arm_and_run, argc, argv, init, fini, loader_fini, stack);
}

void *malloc(size_t size)
{
    return allocation_fails(__builtin_return_address(0)) ? NULL : __libc_malloc(size);
}

void *calloc(size_t items, size_t size)
{
    return allocation_fails(__builtin_return_address(0)) ? NULL : __libc_calloc(items, size);
}

void *realloc(void *memory, size_t size)
{
    return size > 0 && allocation_fails(__builtin_return_address(0)) ? NULL
                                                                     : __libc_realloc(memory, size);
}

void *aligned_alloc(size_t alignment, size_t size)
{
    return allocation_fails(__builtin_return_address(0)) ? NULL : __libc_memalign(alignment, size);
}

ssize_t write(int fd, const void *bytes, size_t size)
{
    return write_fails(fd) ? -1 : syscall(SYS_write, fd, bytes, size);
}

ssize_t pwrite64(int fd, const void *bytes, size_t size, off64_t offset)
{
    return write_fails(fd) ? -1 : syscall(SYS_pwrite64, fd, bytes, size, offset);
}

int ftruncate64(int fd, off64_t size)
{
    return write_fails(fd) ? -1 : NEXT(ftruncate64)(fd, size);
}

int fallocate64(int fd, int mode, off64_t offset, off64_t size)
{
    return write_fails(fd) ? -1 : NEXT(fallocate64)(fd, mode, offset, size);
}

ssize_t send(int fd, const void *bytes, size_t size, int flags)
{
    return moved(SENT, sendto(fd, bytes, size, flags, NULL, 0));
}

ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
    return moved(SENT, syscall(SYS_sendmsg, fd, message, flags));
}

ssize_t recv(int fd, void *bytes, size_t size, int flags)
{
    return moved(RECEIVED, syscall(SYS_recvfrom, fd, bytes, size, flags, NULL, NULL));
}

int fsync(int fd)
{
    (void)fd;
    return fails(SYNC) ? -1 : 0; /* No test cuts the power, and thousands of runs would wait. */
}

int fdatasync(int fd)
{
    return fsync(fd);
}

int rename(const char *from, const char *to)
{
    return fails(RENAME) ? -1 : NEXT(rename)(from, to);
}

int link(const char *from, const char *to)
{
    return fails(RENAME) ? -1 : NEXT(link)(from, to);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-inconsistent-declaration-parameter-name)
