#include "track/usage.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "track/tracker_state.h"

/* The few calls of NVIDIA's management library that we need. It comes with the driver, so it is
 * looked for at run time. Each returns 0 on success. */
struct gpu_rates {
    unsigned processors;
    unsigned memory;
};

struct gpu_memory {
    unsigned long long total;
    unsigned long long free;
    unsigned long long used;
};

struct nvml {
    int (*init)(void);
    int (*shut_down)(void);
    int (*count)(unsigned *out);
    int (*device)(unsigned index, void **out);
    int (*rates)(void *device, struct gpu_rates *out);
    int (*memory)(void *device, struct gpu_memory *out);
};

struct reading {
    int64_t at_ms;
    double process_s;
    double machine_ticks;
    double idle_ticks;
};

struct usage {
    struct reading last;
    bool looked_for_gpus;
    bool has_gpus;
    struct nvml nvml;
};

/* Reads `count` numbers after the first word of a file of /proc. */
static bool read_numbers(const char *path, double *out, size_t count)
{
    char text[512] = "";
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) {
        return false;
    }
    bool good = read(fd, text, sizeof text - 1) > 0;
    close(fd);
    char *at = text + strcspn(text, " ");
    for (size_t i = 0; good && i < count; i++) {
        const char *start = at;
        out[i] = (double)strtoull(start, &at, 10);
        good = at != start;
    }
    return good;
}

static struct reading take_reading(void)
{
    enum { IDLE = 3, WAITING = 4, STATES = 8 };
    struct timespec spent = {0};
    (void)clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &spent);
    struct reading reading = {clock_now_ms(), (double)spent.tv_sec + (double)spent.tv_nsec / 1e9, 0,
                              0};
    double ticks[STATES];
    if (read_numbers("/proc/stat", ticks, STATES)) {
        for (size_t state = 0; state < STATES; state++) {
            reading.machine_ticks += ticks[state];
        }
        reading.idle_ticks = ticks[IDLE] + ticks[WAITING];
    }
    return reading;
}

struct usage *usage_create(void)
{
    struct usage *usage = calloc(1, sizeof *usage);
    if (usage != NULL) {
        usage->last = take_reading();
    }
    return usage;
}

void usage_destroy(struct usage *usage)
{
    if (usage != NULL && usage->has_gpus) {
        (void)usage->nvml.shut_down();
    }
    free(usage);
}

static bool find_call(void *library, const char *name, void *out)
{
    void *address = dlsym(library, name);
    memcpy(out, (const void *)&address, sizeof address);
    return address != NULL;
}

/* The library stays loaded, since the program's framework may be using it too. */
static bool load_nvml(struct nvml *nvml)
{
    void *library = dlopen("libnvidia-ml.so.1", RTLD_LAZY | RTLD_LOCAL);
    return library != NULL && find_call(library, "nvmlInit_v2", (void *)&nvml->init) &&
           find_call(library, "nvmlShutdown", (void *)&nvml->shut_down) &&
           find_call(library, "nvmlDeviceGetCount_v2", (void *)&nvml->count) &&
           find_call(library, "nvmlDeviceGetHandleByIndex_v2", (void *)&nvml->device) &&
           find_call(library, "nvmlDeviceGetUtilizationRates", (void *)&nvml->rates) &&
           find_call(library, "nvmlDeviceGetMemoryInfo", (void *)&nvml->memory) &&
           nvml->init() == 0;
}

/* Not by tracker_scalar, which would pass on warnings from this thread. */
static void keep(struct tracker *tracker, const char *name, double value)
{
    struct entry entry;
    if (tracker_stamp(tracker, &(struct mark){.name = name, .step = STEP_NEXT}, &entry)) {
        entry.point.value = value;
        tracker_append(tracker, &entry);
    }
}

static void sample_gpus(const struct nvml *nvml, struct tracker *tracker)
{
    unsigned count = 0;
    (void)nvml->count(&count);
    for (unsigned i = 0; i < count; i++) {
        void *device;
        struct gpu_rates rates;
        struct gpu_memory memory;
        char name[64];
        if (nvml->device(i, &device) != 0) {
            continue;
        }
        if (nvml->rates(device, &rates) == 0) {
            (void)snprintf(name, sizeof name, USAGE_PREFIX "gpu%u_percent", i);
            keep(tracker, name, rates.processors);
        }
        if (nvml->memory(device, &memory) == 0) {
            (void)snprintf(name, sizeof name, USAGE_PREFIX "gpu%u_memory_bytes", i);
            keep(tracker, name, (double)memory.used);
        }
    }
}

void usage_sample(struct usage *usage, struct tracker *tracker)
{
    struct reading now = take_reading();
    const struct reading *last = &usage->last;
    if (now.at_ms > last->at_ms) {
        keep(tracker, USAGE_PREFIX "cpu_percent",
             1e5 * (now.process_s - last->process_s) / (double)(now.at_ms - last->at_ms));
    }
    if (now.machine_ticks > last->machine_ticks) {
        keep(tracker, USAGE_PREFIX "machine_cpu_percent",
             100 - 100 * (now.idle_ticks - last->idle_ticks) /
                       (now.machine_ticks - last->machine_ticks));
    }
    usage->last = now;
    double resident_pages;
    if (read_numbers("/proc/self/statm", &resident_pages, 1)) {
        keep(tracker, USAGE_PREFIX "memory_bytes", resident_pages * (double)sysconf(_SC_PAGESIZE));
    }
    if (!usage->looked_for_gpus) {
        usage->looked_for_gpus = true;
        usage->has_gpus = load_nvml(&usage->nvml);
    }
    if (usage->has_gpus) {
        sample_gpus(&usage->nvml, tracker);
    }
}
