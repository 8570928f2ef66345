/* Growing a malloc'd array. */
#ifndef ROUNDEL_BASE_ARRAY_H
#define ROUNDEL_BASE_ARRAY_H

#include <stdbool.h>
#include <stddef.h>

/* Makes room for `wanted` items, doubling as it goes. `items` is the address of the array's
 * pointer. New items are not cleared. False, with nothing changed, if memory is short. */
bool array_reserve(void *items, size_t *capacity, size_t wanted, size_t item_bytes);

#endif
