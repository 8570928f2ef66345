/* A run's row in the dashboard's table. Any thread. */
#ifndef ROUNDEL_UI_CARD_H
#define ROUNDEL_UI_CARD_H

#include <stdbool.h>
#include <stdint.h>

/* A JSON object, which the caller frees; NULL if memory is short. A run that cannot be read has the
 * state "damaged", and the cause as its reason. Only one that has ended is settled: the death of a
 * process changes no file. */
char *card_print(const char *id, const char *dir, uint64_t stamp, bool *out_settled);

#endif
