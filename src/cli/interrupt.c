#include "cli/interrupt.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>

#include "base/text.h"

static atomic_int noted;

static void note_signal(int number)
{
    noted = number;
}

void interrupt_watch(void)
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP};
    struct sigaction action = {.sa_handler = note_signal, .sa_flags = SA_RESETHAND | SA_RESTART};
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
        (void)raise(noted); /* SA_RESETHAND has restored the default. */
    }
}
