#include "support.h"

#include "base/bulk.h"
#include "base/limits.h"

static unsigned char *patterned(size_t size)
{
    unsigned char *bytes = malloc(size);
    REQUIRE(bytes != NULL, "out of memory");
    for (size_t i = 0; i < size; i++) {
        bytes[i] = (unsigned char)(1 + i % 251);
    }
    return bytes;
}

static void copies_just_its_bytes_at_any_alignment(void **state)
{
    (void)state;
    enum { ROOM = 64 * KIB };
    static const size_t sizes[] = {0, 1, 4095, 4096, 4159, 16383, 16384, 16447, 32768, 50001};
    static unsigned char got[ROOM];
    static unsigned char expected[ROOM];
    unsigned char *from = patterned(ROOM);
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        for (size_t shift = 0; shift < 130; shift++) {
            memset(got, 0, ROOM);
            memset(expected, 0, ROOM);
            memcpy(expected + shift / 2, from + shift % 7, sizes[i]);
            (shift % 2 == 0 ? bulk_store : bulk_fetch)(got + shift / 2, from + shift % 7, sizes[i],
                                                       GIB);
            assert_true(memcmp(got, expected, ROOM) == 0);
        }
    }
    free(from);
}

static void gives_the_usual_digest(void **state)
{
    (void)state;
    enum { SIZE = 5 * MIB + 12345 };
    unsigned char *bytes = patterned(SIZE + 1);
    struct digest got = bulk_digest(bytes + 1, SIZE);
    struct digest expected = digest_of(bytes + 1, SIZE);
    assert_true(digest_equal(&got, &expected));
    free(bytes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(copies_just_its_bytes_at_any_alignment),
        cmocka_unit_test(gives_the_usual_digest),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
