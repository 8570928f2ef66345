#include "net/service.h"

#include <string.h>

void reply_send(struct reply *reply, const char *body, size_t size)
{
    if (size > LIMIT_MESSAGE_BYTES) {
        struct error why;
        char limit[BYTES_TEXT_SIZE];
        error_format(&why, "the answer is larger than the limit of %s for a message",
                     text_from_bytes(LIMIT_MESSAGE_BYTES, limit));
        reply_fail(reply, STATUS_FAILED, &why);
        return;
    }
    reply->finish(reply, STATUS_OK, body, size);
}

void reply_fail(struct reply *reply, enum status status, const struct error *why)
{
    reply->finish(reply, status_failure(status), why->message, strlen(why->message));
}
