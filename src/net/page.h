/* One read-only page over plain HTTP, on an address and a thread of its own, so that its readers
 * take nothing from the sites. */
#ifndef ROUNDEL_NET_PAGE_H
#define ROUNDEL_NET_PAGE_H

#include "base/address.h"

struct page;

/* Binds the port. `flag` is the option that errors tell the user to change. */
enum status page_open(const struct endpoint *listen, const char *flag, struct page **out,
                      struct error *err);

uint16_t page_port(const struct page *page);

/* The strings must outlive the page. */
struct page_content {
    const char *path;
    const char *type;
    /* On the page's thread. The page frees the text; NULL means that memory is short. */
    char *(*render)(void *context);
    void *context;
};

enum status page_start(struct page *page, const struct page_content *content, struct error *err);

/* Waits for a `render` that is under way. NULL is fine. */
void page_close(struct page *page);

#endif
