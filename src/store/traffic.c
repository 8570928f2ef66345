/* The file is an array of entries, by round. One whose check fails, such as a hole, is unknown. */
#include "store/traffic.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/digest.h"
#include "base/file.h"
#include "store/listing.h"
#include "store/names.h"

struct entry {
    struct traffic traffic;
    uint64_t check;
};

static uint64_t check_of(const struct traffic *traffic)
{
    uint64_t check;
    struct digest digest = digest_of(traffic, sizeof *traffic);
    memcpy(&check, digest.bytes, sizeof check);
    return check;
}

static int open_file(const char *dir, int flags)
{
    char path[PATH_MAX];
    struct error ignored;
    return path_join(path, dir, RUN_TRAFFIC, &ignored) == STATUS_OK
               ? open(path, flags | O_CLOEXEC | O_NONBLOCK, 0600)
               : -1;
}

static off_t offset_of(uint32_t round)
{
    return (off_t)round * (off_t)sizeof(struct entry);
}

static bool add_entry(int fd, uint32_t round, struct traffic *sum)
{
    struct entry entry;
    bool sound = pread(fd, &entry, sizeof entry, offset_of(round)) == sizeof entry &&
                 entry.check == check_of(&entry.traffic);
    if (sound) {
        sum->up_bytes += entry.traffic.up_bytes;
        sum->down_bytes += entry.traffic.down_bytes;
    }
    return sound;
}

struct reading {
    char sites[PATH_MAX];
    uint32_t round;
    struct traffic sum;
    bool has_file;
    bool found;
};

static void read_folder(struct reading *reading, const char *dir)
{
    int fd = open_file(dir, O_RDONLY);
    if (fd >= 0) {
        reading->has_file = true;
        reading->found |= add_entry(fd, reading->round, &reading->sum);
        close(fd);
    }
}

static enum status read_peer(void *context, const char *name, struct error *err)
{
    struct reading *reading = context;
    char dir[PATH_MAX];
    TRY(path_join(dir, reading->sites, name, err));
    read_folder(reading, dir);
    return STATUS_OK;
}

bool traffic_read(const char *dir, uint32_t round, struct traffic *out)
{
    struct error ignored;
    struct reading reading = {.round = round};
    read_folder(&reading, dir);
    if (!reading.has_file && path_join(reading.sites, dir, RUN_SITES, &ignored) == STATUS_OK) {
        (void)listing_each(reading.sites, read_peer, &reading, &ignored);
    }
    *out = reading.sum;
    return reading.found;
}

void traffic_log_init(struct traffic_log *log)
{
    *log = (struct traffic_log){.lock = PTHREAD_MUTEX_INITIALIZER};
}

static void raise_entry(int fd, uint32_t round, struct traffic more)
{
    struct error ignored;
    struct entry entry = {.traffic = more};
    (void)add_entry(fd, round, &entry.traffic);
    entry.check = check_of(&entry.traffic);
    (void)file_write_at(fd, RUN_TRAFFIC, (uint64_t)offset_of(round), &entry, sizeof entry,
                        &ignored);
}

static void flush(struct traffic_log *log, const char *dir)
{
    int fd = log->up_bytes > 0 || log->down_bytes > 0 ? open_file(dir, O_RDWR | O_CREAT) : -1;
    if (fd < 0) {
        return;
    }
    struct traffic more = {atomic_exchange(&log->up_bytes, 0),
                           atomic_exchange(&log->down_bytes, 0)};
    raise_entry(fd, TRAFFIC_WHOLE_RUN, more);
    if (log->open_round > 0) {
        raise_entry(fd, log->open_round, more);
    }
    close(fd);
}

void traffic_log_flush(struct traffic_log *log, const char *dir)
{
    pthread_mutex_lock(&log->lock);
    flush(log, dir);
    pthread_mutex_unlock(&log->lock);
}

void traffic_log_open_round(struct traffic_log *log, const char *dir, uint32_t round)
{
    pthread_mutex_lock(&log->lock);
    flush(log, dir);
    log->open_round = round;
    pthread_mutex_unlock(&log->lock);
}
