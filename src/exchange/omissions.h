/* Counts what an export or import leaves out, to say so once at the end. One thread at a time. */
#ifndef ROUNDEL_EXCHANGE_OMISSIONS_H
#define ROUNDEL_EXCHANGE_OMISSIONS_H

#include <stddef.h>
#include <stdint.h>

#include "base/log.h"

/* Zero it to start. It has room for every reason that one target or reader gives. */
struct omissions {
    struct omission {
        const char *noun;
        const char *why;
        char example[160];
        uint64_t count;
    } items[32];
    size_t count;
};

/* `noun`, whose plural ends in "s", and `why` are literals. `example` names the thing. */
void omissions_add(struct omissions *omissions, const char *noun, const char *example,
                   const char *why);

void omissions_tell(const struct omissions *omissions, const struct logger *notes);

#endif
