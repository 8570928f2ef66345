/* The page's files, which cmake/embed.cmake compiles in. */
#ifndef ROUNDEL_UI_ASSETS_H
#define ROUNDEL_UI_ASSETS_H

#include <stddef.h>

struct asset {
    const char *name;
    const unsigned char *bytes;
    size_t size;
};

/* The last has a NULL name. */
extern const struct asset assets[];

#endif
