#include "sim/staff.h"

#include <stdlib.h>

#include "base/thread.h"
#include "sim/script.h"
#include "sim/threads.h"

struct member {
    struct staff *staff;
    pthread_t thread;
    struct local_counter counter;
};

struct staff {
    struct office office;
    struct script *script;
    uint32_t count;
    uint32_t running;
    struct member members[];
};

static void *member_main(void *context)
{
    struct member *member = context;
    struct staff *staff = member->staff;
    struct counter counter = counter_at_desk(&member->counter);
    script_play(staff->script, (uint32_t)(member - staff->members), &counter);
    return NULL;
}

static enum status start(void *self, struct desk *desk, const struct site_pool *pool,
                         struct error *err)
{
    (void)pool;
    struct staff *staff = self;
    staff->office.desk = desk;
    for (; staff->running < staff->count; staff->running++) {
        struct member *member = &staff->members[staff->running];
        *member = (struct member){.staff = staff, .counter.office = &staff->office};
        TRY(thread_start(&member->thread, member_main, member, err));
    }
    return STATUS_OK;
}

static void close_staff(void *self)
{
    struct staff *staff = self;
    for (uint32_t i = 0; i < staff->running; i++) {
        pthread_join(staff->members[i].thread, NULL);
    }
    script_destroy(staff->script);
    free(staff);
}

enum status staff_create(const struct staff_options *options, struct workforce *out,
                         struct error *err)
{
    uint32_t count = options->count;
    if (options->command == NULL) {
        return threads_create(options->job, count, out, err);
    }
    struct staff *staff = calloc(1, sizeof *staff + count * sizeof *staff->members);
    enum status status = staff != NULL
                             ? script_create(options->job, options->command, &staff->script, err)
                             : FAIL_MEMORY(err);
    if (status != STATUS_OK) {
        free(staff);
        return status;
    }
    staff->count = count;
    staff->office.terminal = options->terminal;
    watchdog_init(&staff->office.watchdog, options->job, options->watchdog_ms);
    *out =
        (struct workforce){.start = start, .close = close_staff, .self = staff, .scripted = true};
    text_append(out->where, sizeof out->where, "%u process%s", count, count == 1 ? "" : "es");
    return STATUS_OK;
}
