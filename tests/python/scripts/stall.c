/* For LD_PRELOAD: a disk that stalls. While the file $STALL exists, writes and syncs wait. */
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static void await_disk(void)
{
    const char *flag = getenv("STALL");
    while (flag != NULL && access(flag, F_OK) == 0) {
        usleep(20000);
    }
}

ssize_t pwrite64(int fd, const void *buf, size_t n, off64_t offset)
{
    await_disk();
    return syscall(SYS_pwrite64, fd, buf, n, offset);
}

int fdatasync(int fildes)
{
    await_disk();
    return (int)syscall(SYS_fdatasync, fildes);
}
