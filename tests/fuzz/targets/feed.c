/* A message with a site's scalars, as a relay gets it; and the same bytes as text with URLs. What a
 * relay takes, it must be able to pass on whole; scrubbing must keep UTF-8. */
#include "track/feed.h"
#include "fuzz.h"
#include "track/scrub.h"

static bool anybody(void *context, const char *site)
{
    (void)context;
    CHECK(name_is_valid(site));
    return true;
}

static void check_scrubbing(const uint8_t *bytes, size_t size)
{
    char *text = fuzz_text(bytes, size);
    bool has_url = memmem(text, size, "://", 3) != NULL;
    size_t left = scrub_text(text, size);
    CHECK(has_url ? left <= size : left == size);
    CHECK(!text_is_utf8((const char *)bytes, size) || text_is_utf8(text, left));
    free(text);
    size_t (*const scrubbers[])(char *, size_t) = {scrub_line, scrub_diff};
    for (size_t i = 0; i < COUNT_OF(scrubbers); i++) {
        text = fuzz_text(bytes, size);
        left = scrubbers[i](text, size);
        CHECK(left <= size);
        CHECK(!text_is_utf8((const char *)bytes, size) || text_is_utf8(text, left));
        free(text);
    }
}

bool fuzz_one(const uint8_t *bytes, size_t size)
{
    static const struct tracker_options options = {.home = HOME_NONE, .feeds = true};
    static const struct feed_sender sender = {anybody, NULL};
    struct error err;
    struct tracker *lower;
    struct tracker *upper;
    struct feed_answer answer;
    check_scrubbing(bytes, size);
    MUST(tracker_open(&options, &lower, &err));
    MUST(tracker_open(&options, &upper, &err));
    bool good = ACCEPTS(feed_accept(lower, &sender, bytes, size, &answer, &err), STATUS_INVALID);
    uint64_t taken_bytes = good ? answer.ticket : 0;
    answer.ticket = 0;
    while (feed_need(lower) == FEED_SENDING) {
        struct feed_message message;
        MUST(feed_compose(lower, "relay", 100, FEED_STEADY, &message, &err));
        MUST(feed_accept(upper, &sender, message.bytes, message.size, &answer, &err));
        MUST(feed_hear(lower, &message, &answer, sizeof answer, &err));
        free(message.bytes);
    }
    CHECK(answer.ticket == taken_bytes);
    (void)tracker_close(lower, NULL);
    (void)tracker_close(upper, NULL);
    return good;
}
