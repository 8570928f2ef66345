#include "support.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/blob_cache.h"

static void digests_are_xxh3_128(void **state)
{
    (void)state;
    char text[DIGEST_TEXT_SIZE];
    struct digest empty = digest_of("", 0);
    struct digest parsed;
    assert_string_equal(digest_format(&empty, text), "99aa06d3014798d86001c324468d497f");
    assert_true(digest_parse(text, &parsed) && digest_equal(&parsed, &empty));
    assert_false(digest_parse(text + 1, &parsed));
    assert_false(digest_parse("99aa06d3014798d86001c324468d497f0", &parsed));
    assert_false(digest_parse("99AA06D3014798D86001C324468D497F", &parsed));
}

static void a_file_reads_like_memory(void **state)
{
    enum { SIZE = 700001 };
    struct error err;
    char path[PATH_MAX];
    unsigned char *bytes = malloc(SIZE);
    REQUIRE(bytes != NULL, "out of memory");
    for (size_t i = 0; i < SIZE; i++) {
        bytes[i] = (unsigned char)(i % 251);
    }
    ASSERT_OK(path_join(path, *state, "blob", &err));
    ASSERT_OK(file_replace(path, bytes, SIZE, 0600, FILE_ATOMIC, &err));
    struct blob *blobs[2];
    ASSERT_OK(blob_adopt(bytes, SIZE, "memory", &blobs[0], &err));
    ASSERT_OK(blob_open(path, &blobs[1], &err));
    assert_true(blob_ref_equal(blob_ref(blobs[0]), blob_ref(blobs[1])));
    for (size_t i = 0; i < COUNT_OF(blobs); i++) {
        char scratch[3];
        const void *view;
        assert_false(blob_is_evicted(blobs[i], SIZE - 3));
        blob_evict(blobs[i], 0, SIZE);
        ASSERT_OK(blob_view(blobs[i], SIZE - 3, 3, scratch, &view, &err));
        assert_ptr_equal(view, i == 0 ? (void *)(bytes + SIZE - 3) : scratch);
        assert_memory_equal(view, bytes + SIZE - 3, 3);
        struct buffer copy = {0};
        struct sink sink = buffer_sink(&copy);
        ASSERT_OK(blob_copy(blobs[i], 5, SIZE - 6, &sink, &err));
        assert_int_equal(copy.size, SIZE - 6);
        assert_memory_equal(copy.bytes, bytes + 5, SIZE - 6);
        free(copy.bytes);
    }
    char byte;
    assert_int_equal(truncate(path, 10), 0);
    ASSERT_FAILS(blob_read(blobs[1], 10, &byte, 1, &err), STATUS_DAMAGED, "blob is cut short");
    blob_release(blobs[0]);
    blob_release(blobs[1]);
}

static void opens_only_regular_files(void **state)
{
    struct error err;
    struct blob *blob;
    char path[PATH_MAX];
    ASSERT_OK(path_join(path, *state, "pipe", &err));
    ASSERT_FAILS(blob_open(path, &blob, &err), STATUS_NOT_FOUND, "check the path");
    assert_int_equal(mkfifo(path, 0600), 0);
    ASSERT_FAILS(blob_open(path, &blob, &err), STATUS_INVALID, "is not a file");
    ASSERT_FAILS(blob_open(*state, &blob, &err), STATUS_INVALID, "is not a file");
}

static void count_release(void *context)
{
    ++*(int *)context;
}

static void the_last_reference_releases(void **state)
{
    (void)state;
    struct error err;
    int released = 0;
    struct blob_parts parts = {
        .name = "b", .memory = "", .release = count_release, .context = &released};
    struct blob *blob;
    ASSERT_OK(blob_create(&parts, &blob, &err));
    blob_release(blob_retain(blob));
    assert_int_equal(released, 0);
    blob_release(blob);
    assert_int_equal(released, 1);
    assert_int_equal(blob_ref(blob_retain(NULL))->size, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(digests_are_xxh3_128),
        SCRATCH_TEST(a_file_reads_like_memory),
        SCRATCH_TEST(opens_only_regular_files),
        cmocka_unit_test(the_last_reference_releases),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
