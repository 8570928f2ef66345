#include "node/notices.h"

#include <stdlib.h>
#include <string.h>

#include "base/thread.h"

enum { WAITING_AT_MOST = 10000 };

struct notice *notice_create(enum notice_kind kind, const char *text)
{
    size_t size = strlen(text) + 1;
    struct notice *notice = calloc(1, sizeof *notice + size);
    if (notice != NULL) {
        notice->kind = kind;
        memcpy(notice->text, text, size);
    }
    return notice;
}

void notice_destroy(struct notice *notice)
{
    if (notice != NULL) {
        metrics_clear(&notice->means);
        free(notice);
    }
}

void notices_init(struct notices *notices)
{
    *notices =
        (struct notices){.lock = PTHREAD_MUTEX_INITIALIZER, .arrived = PTHREAD_COND_INITIALIZER};
}

void notices_clear(struct notices *notices)
{
    for (struct notice *notice; (notice = notices_take(notices, 0)) != NULL;) {
        notice_destroy(notice);
    }
}

void notices_add(struct notices *notices, struct notice *notice)
{
    pthread_mutex_lock(&notices->lock);
    if (notice != NULL && notices->count < WAITING_AT_MOST) {
        *(notices->first == NULL ? &notices->first : &notices->last->next) = notice;
        notices->last = notice;
        notices->count++;
        notice = NULL;
        pthread_cond_signal(&notices->arrived);
    }
    pthread_mutex_unlock(&notices->lock);
    notice_destroy(notice);
}

void notices_log(void *context, enum log_level level, const char *site, const char *line)
{
    struct notice *notice = notice_create(NOTICE_LOG, line);
    if (notice != NULL) {
        notice->level = level;
        text_copy(notice->site, sizeof notice->site, site != NULL ? site : "");
    }
    notices_add(context, notice);
}

void notices_close(struct notices *notices)
{
    pthread_mutex_lock(&notices->lock);
    notices->closed = true;
    pthread_cond_signal(&notices->arrived);
    pthread_mutex_unlock(&notices->lock);
}

struct notice *notices_take(struct notices *notices, int64_t timeout_ms)
{
    pthread_mutex_lock(&notices->lock);
    if (notices->first == NULL && !notices->closed) {
        thread_wait_ms(&notices->arrived, &notices->lock, timeout_ms);
    }
    struct notice *notice = notices->first;
    if (notice != NULL) {
        notices->first = notice->next;
        notices->count--;
    }
    pthread_mutex_unlock(&notices->lock);
    return notice;
}
