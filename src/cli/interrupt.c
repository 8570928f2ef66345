#include "cli/interrupt.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/text.h"

enum { REPEAT_MS = 500 };

static atomic_int noted;
static _Atomic int64_t noted_ms;

static void end_by(int number)
{
    (void)signal(number, SIG_DFL);
    (void)raise(number);
}

/* One request can arrive twice: timeout(1) signals its child and then the whole group. */
static void note_signal(int number)
{
    if (noted == 0) {
        noted_ms = clock_now_ms();
        noted = number;
    } else if (clock_now_ms() - noted_ms > REPEAT_MS) {
        end_by(number);
    }
}

void interrupt_watch(void)
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP};
    struct sigaction action = {.sa_handler = note_signal, .sa_flags = SA_RESTART};
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        struct sigaction previous;
        sigaction(numbers[i], &action, &previous);
        if (numbers[i] == SIGHUP && previous.sa_handler == SIG_IGN) {
            sigaction(SIGHUP, &previous, NULL); /* Started by nohup. */
        }
    }
}

bool interrupt_pending(void)
{
    return noted != 0;
}

void interrupt_deliver(void)
{
    if (noted != 0) {
        (void)fflush(NULL);
        end_by(noted);
    }
}
