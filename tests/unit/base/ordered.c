#include "support.h"

#include "base/clock.h"
#include "base/ordered.h"

static const char letters[] = "abcdefghijkl";

/* Every third piece is slow, so that later ones are ready first. `context` names the first of those
 * that fail. */
static enum status write_letter(void *context, size_t index, const struct sink *sink,
                                struct error *err)
{
    clock_sleep_ms(index % 3 == 0 ? 3 : 0);
    if (index >= *(size_t *)context) {
        return FAIL(err, STATUS_DAMAGED, "piece %zu", index);
    }
    return sink->write(sink->context, letters + index, 1, err);
}

static enum status take_four(void *buffer, const void *bytes, size_t size, struct error *err)
{
    return ((struct buffer *)buffer)->size == 4
               ? FAIL(err, STATUS_NO_SPACE, "full at %c", *(const char *)bytes)
               : buffer_sink(buffer).write(buffer, bytes, size, err);
}

static void assert_letters(struct buffer *written, size_t count)
{
    assert_int_equal(written->size, count);
    assert_memory_equal(written->bytes, letters, count);
    written->size = 0;
}

static void writes_in_order_up_to_the_first_failure(void **state)
{
    (void)state;
    struct error err;
    struct buffer written = {0};
    struct sink sink = buffer_sink(&written);
    for (unsigned threads = 1; threads <= 16; threads *= 2) {
        size_t failing = SIZE_MAX;
        struct ordered_source source = {strlen(letters), write_letter, &failing};
        ASSERT_OK(ordered_write(&source, threads, &sink, &err));
        assert_letters(&written, strlen(letters));
        ASSERT_FAILS(ordered_write(&source, threads, &(struct sink){take_four, &written}, &err),
                     STATUS_NO_SPACE, "full at e");
        assert_letters(&written, 4);
        failing = 6;
        ASSERT_FAILS(ordered_write(&source, threads, &sink, &err), STATUS_DAMAGED, "piece 6");
        assert_letters(&written, 6);
    }
    free(written.bytes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(writes_in_order_up_to_the_first_failure)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
