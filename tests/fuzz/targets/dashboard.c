/* What the dashboard parses: a run's timeline, and a request's Host header. Sites must have valid
 * names, and on loopback no host may pass but `localhost` and numbers. */
#include <strings.h>

#include "fuzz.h"
#include "track/timeline.h"
#include "ui/guard.h"

static enum status check_moment(void *seen, const struct moment *moment, struct error *err)
{
    (void)err;
    CHECK(moment->at_ms >= 0 && moment->kind <= MOMENT_END && moment->round <= LIMIT_ROUNDS);
    /* Names go into JSON as they are. */
    CHECK(moment->kind != MOMENT_SITE ||
          (name_is_valid(moment->site) && moment->state < SITE_STATE_COUNT));
    *(bool *)seen = true;
    return STATUS_OK;
}

bool fuzz_one(const uint8_t *bytes, size_t size)
{
    struct error err;
    struct guard guard;
    char *text = fuzz_text(bytes, size);
    MUST(guard_init(&guard, &(struct endpoint){"127.0.0.1", 1}, &err));
    bool accepted = guard_knows_host(&guard, text);
    if (accepted) {
        const char *host = strncasecmp(text, "localhost", 9) == 0 ? text + 9 : text;
        CHECK_THAT(host[strspn(host, "0123456789.:[]")] == '\0', text);
    }
    MUST(timeline_parse(text, size, check_moment, &accepted, &err));
    free(text);
    return accepted;
}
