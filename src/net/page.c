#include "net/page.h"

#include <microhttpd.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "net/gate.h"

struct page {
    int listen_fd; /* The daemon's, once there is one. */
    uint16_t port;
    struct page_content content;
    struct MHD_Daemon *daemon;
};

enum status page_open(const struct endpoint *listen, const char *flag, struct page **out,
                      struct error *err)
{
    struct page *page = calloc(1, sizeof *page);
    if (page == NULL) {
        return FAIL_MEMORY(err);
    }
    enum status status = gate_listen(listen, flag, &page->listen_fd, &page->port, err);
    if (status != STATUS_OK) {
        free(page);
        return status;
    }
    *out = page;
    return STATUS_OK;
}

uint16_t page_port(const struct page *page)
{
    return page->port;
}

static enum MHD_Result respond(struct MHD_Connection *connection, unsigned code, const char *type,
                               const char *text)
{
    struct MHD_Response *response =
        MHD_create_response_from_buffer(strlen(text), (void *)text, MHD_RESPMEM_MUST_COPY);
    if (response == NULL) {
        return MHD_NO;
    }
    enum MHD_Result result = MHD_add_response_header(response, "Content-Type", type);
    if (result == MHD_YES) {
        result = MHD_queue_response(connection, code, response);
    }
    MHD_destroy_response(response);
    return result;
}

/* Answering at the first call makes libmicrohttpd close the connection afterwards, unread body and
 * all, so no reader keeps one of the few places. */
static enum MHD_Result handle(void *context, struct MHD_Connection *connection, const char *path,
                              const char *method, const char *version, const char *body,
                              size_t *body_size, // NOLINT(readability-non-const-parameter)
                              void **request)
{
    const struct page_content *content = &((struct page *)context)->content;
    (void)version, (void)body, (void)body_size, (void)request;
    bool reads = strcmp(method, "GET") == 0 || strcmp(method, "HEAD") == 0;
    if (!reads || strcmp(path, content->path) != 0) {
        char hint[128] = "";
        text_append(hint, sizeof hint, "only GET %s is served here\n", content->path);
        return respond(connection, MHD_HTTP_NOT_FOUND, "text/plain", hint);
    }
    char *text = content->render(content->context);
    enum MHD_Result result =
        text != NULL ? respond(connection, MHD_HTTP_OK, content->type, text) : MHD_NO;
    free(text);
    return result;
}

enum status page_start(struct page *page, const struct page_content *content, struct error *err)
{
    struct MHD_OptionItem options[] = {{MHD_OPTION_LISTEN_SOCKET, page->listen_fd, NULL},
                                       {MHD_OPTION_CONNECTION_LIMIT, LIMIT_PAGE_CONNECTIONS, NULL},
                                       {MHD_OPTION_CONNECTION_TIMEOUT, LIMIT_PAGE_IDLE_S, NULL},
                                       {MHD_OPTION_END, 0, NULL}};
    page->content = *content;
    page->daemon = MHD_start_daemon(MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL, NULL,
                                    handle, page, MHD_OPTION_ARRAY, options, MHD_OPTION_END);
    if (page->daemon == NULL) {
        page->listen_fd = -1; /* Some failures close it, and closing it twice would be worse. */
        return FAIL(err, STATUS_FAILED,
                    "cannot serve %s: out of memory, threads or open files; raise the limits",
                    content->path);
    }
    return STATUS_OK;
}

void page_close(struct page *page)
{
    if (page == NULL) {
        return;
    }
    if (page->daemon != NULL) {
        MHD_stop_daemon(page->daemon);
    } else if (page->listen_fd >= 0) {
        close(page->listen_fd);
    }
    free(page);
}
