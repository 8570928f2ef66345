/* The server behind `roundel ui`: the embedded page, and read-only answers about the runs below
 * some folders. It has a thread for each connection. */
#ifndef ROUNDEL_UI_DASHBOARD_H
#define ROUNDEL_UI_DASHBOARD_H

#include <stddef.h>

#include "base/address.h"

struct dashboard;

/* Serves from now on. `roots` must outlive it; they need not exist yet. */
enum status dashboard_open(const struct endpoint *listen, const char *const *roots,
                           size_t root_count, struct dashboard **out, struct error *err);

/* What to open in a browser. Off loopback it holds the token. */
const char *dashboard_url(const struct dashboard *dashboard);

/* Reads the runs now, so that the first visitor need not wait. Returns how many there are. */
size_t dashboard_survey(struct dashboard *dashboard);

/* Waits for the answers that are being made. NULL is fine. */
void dashboard_close(struct dashboard *dashboard);

#endif
