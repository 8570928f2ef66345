/* device_probe SPEEDS AVAILABILITY SEED, each trace being a path, "synthetic" or "-". For each line
 * "CLIENT TIME_MS" of standard input, prints what data/devices.h says. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "data/devices.h"

static struct trace_spec trace_of(char *word)
{
    bool synthetic = strcmp(word, "synthetic") == 0;
    return (struct trace_spec){synthetic || strcmp(word, "-") == 0 ? NULL : word, synthetic};
}

static void print_line(void *context, enum log_level level, const char *site, const char *line)
{
    (void)context;
    (void)level;
    (void)site;
    (void)fprintf(stderr, "%s\n", line);
}

int main(int argc, char **argv)
{
    if (argc != 4) {
        return 2;
    }
    struct devices_spec spec = {trace_of(argv[1]), trace_of(argv[2])};
    struct devices *devices;
    struct error err;
    if (devices_create(&spec, strtoull(argv[3], NULL, 10), &(struct logger){print_line, NULL},
                       &devices, &err) != STATUS_OK) {
        (void)fprintf(stderr, "%s\n", err.message);
        return 2;
    }
    for (char line[64]; fgets(line, sizeof line, stdin) != NULL;) {
        char *rest;
        uint32_t client = (uint32_t)strtoul(line, &rest, 10);
        int64_t now_ms = strtoll(rest, NULL, 10);
        struct device_speed speed = devices_speed(devices, client);
        printf("%.17g %.17g %" PRId64 " %d %" PRId64 " %" PRId64 "\n", speed.compute_ms,
               speed.kbit_per_s, devices_work_ms(devices, client, 200, 1 << 20),
               devices_online(devices, client, now_ms),
               devices_next_online(devices, client, now_ms),
               devices_next_offline(devices, client, now_ms));
    }
    devices_destroy(devices);
    return 0;
}
