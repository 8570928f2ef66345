#include "tensor/models.h"

#include "base/random.h"

#define ENTRY(name, dtype, shape, range)                                                           \
    "\"" name "\":{\"dtype\":\"" dtype "\",\"shape\":" shape ",\"data_offsets\":" range "}"

/* What the safetensors package writes for these tensors. */
static const char reference[] =
    "{\"__metadata__\":{\"k\":\"v\"},"
    "\"z\":{\"dtype\":\"I64\",\"shape\":[0,4],\"data_offsets\":[0,0]},"
    "\"a\\u001f\\\"\\n\\\\/\xc3\xa9\":{\"dtype\":\"F32\",\"shape\":[],\"data_offsets\":[0,4]},"
    "\"b\":{\"dtype\":\"F32\",\"shape\":[2,3],\"data_offsets\":[4,28]},"
    "\"h\":{\"dtype\":\"F16\",\"shape\":[1],\"data_offsets\":[28,30]},"
    "\"m\":{\"dtype\":\"BOOL\",\"shape\":[3],\"data_offsets\":[30,33]}}     ";
static const struct spec reference_specs[] = {
    {VECTOR("m", DTYPE_BOOL, 3)},
    {.name = "b", .dtype = DTYPE_F32, .rank = 2, .shape = {2, 3}},
    {VECTOR("h", DTYPE_F16, 1)},
    {.name = "a\x1f\"\n\\/\xc3\xa9", .dtype = DTYPE_F32},
    {.name = "z", .dtype = DTYPE_I64, .rank = 2, .shape = {0, 4}},
    {0}};

static struct manifest *reference_manifest(void)
{
    struct error err;
    struct manifest *manifest = unsealed_manifest_of(reference_specs);
    ASSERT_OK(manifest_add_note(manifest, "k", "v", &err));
    ASSERT_OK(manifest_seal(manifest, &err));
    return manifest;
}

static void writes_the_reference_bytes(void **state)
{
    (void)state;
    struct manifest *manifest = reference_manifest();
    size_t size;
    const char *header = manifest_header(manifest, &size);
    assert_int_equal(size, 8 + strlen(reference));
    assert_memory_equal(header, "\x40\x01\0\0\0\0\0\0", 8);
    assert_memory_equal(header + 8, reference, size - 8);
    assert_int_equal(manifest_blob_bytes(manifest), size + 33);
    manifest_destroy(manifest);
}

static void orders_dtypes_and_notes(void **state)
{
    (void)state;
    struct error err;
    struct manifest *manifest;
    ASSERT_OK(manifest_create(&manifest, &err));
    for (enum dtype dtype = 0; dtype < DTYPE_COUNT; dtype++) {
        ASSERT_OK(manifest_add(manifest, dtype_name(dtype), dtype, NULL, 0, &err));
    }
    ASSERT_OK(manifest_add_note(manifest, "b", "2", &err));
    ASSERT_OK(manifest_add_note(manifest, "a", "1", &err));
    ASSERT_OK(manifest_seal(manifest, &err));
    char order[100] = "";
    for (size_t i = 0; i < manifest_count(manifest); i++) {
        const struct tensor *tensor = manifest_at(manifest, i);
        text_append(order, sizeof order, "%s ", tensor->name);
        assert_int_equal(tensor->offset % dtype_width(tensor->dtype), 0);
    }
    assert_string_equal(order, "U64 I64 F64 F32 U32 I32 BF16 F16 U16 I16 I8 U8 BOOL ");
    size_t size;
    const char *start = "{\"__metadata__\":{\"a\":\"1\",\"b\":\"2\"},";
    assert_memory_equal((const char *)manifest_header(manifest, &size) + 8, start, strlen(start));
    manifest_destroy(manifest);
}

static void reads_the_reference_bytes(void **state)
{
    (void)state;
    struct error err;
    struct manifest *built = reference_manifest();
    struct blob *blob = blob_of_json(reference, NULL, 33);
    struct manifest *read;
    ASSERT_OK(manifest_read(blob, &read, &err));
    assert_int_equal(manifest_count(read), 5);
    for (size_t i = 0; i < 5; i++) {
        char texts[2][TENSOR_TEXT_SIZE];
        assert_string_equal(manifest_at(read, i)->name, manifest_at(built, i)->name);
        assert_int_equal(manifest_at(read, i)->offset, manifest_at(built, i)->offset);
        assert_string_equal(tensor_describe(manifest_at(read, i), texts[0]),
                            tensor_describe(manifest_at(built, i), texts[1]));
    }
    assert_string_equal(manifest_note(read, "k"), "v");
    assert_null(manifest_note(read, "other"));
    assert_null(manifest_find(read, "other"));
    manifest_destroy(read);
    manifest_destroy(built);
    blob_release(blob);
}

static void reads_other_writers(void **state)
{
    (void)state;
    struct error err;
    const char *json =
        "{\n \"w\" : {\"data_offsets\": [1, 9], \"x\": 1, \"shape\": [2], "
        "\"dtype\": \"F32\"},\t\"__metadata__\": null, " ENTRY("u", "U8", "[]", "[0,1]") "}";
    struct blob *blob = blob_of_json(json, NULL, 9);
    struct manifest *manifest;
    ASSERT_OK(manifest_read(blob, &manifest, &err));
    assert_string_equal(manifest_at(manifest, 0)->name, "u");
    assert_int_equal(manifest_find(manifest, "w")->offset, 8 + strlen(json) + 1);
    manifest_destroy(manifest);
    blob_release(blob);
}

static void assert_refused(struct blob *blob, const char *words)
{
    struct error err;
    struct manifest *manifest;
    ASSERT_FAILS(manifest_read(blob, &manifest, &err), STATUS_INVALID, words);
    assert_ptr_equal(strstr(err.message, "start.safetensors"), err.message);
    assert_non_null(strstr(err.message, "; "));
    blob_release(blob);
}

static void refuses_flawed_headers(void **state)
{
    (void)state;
#define ONE(dtype, shape, range) "{" ENTRY("a", dtype, shape, range) "}"
#define TWO(name, range)                                                                           \
    "{" ENTRY("a", "U8", "[4]", "[0,4]") "," ENTRY(name, "U8", "[4]", range) "}"
    static const struct {
        const char *json;
        size_t data_bytes;
        const char *words;
    } cases[] = {
        {TWO("a", "[4,8]"), 8, "tensor a is given twice"},
        {TWO("b", "[5,9]"), 9, "gap before tensor b"},
        {TWO("b", "[3,7]"), 7, "tensors a and b overlap"},
        {TWO("b", "[4,8]"), 7, "cut short"},
        {TWO("b", "[4,8]"), 11, "3 stray bytes"},
        {TWO("", "[4,8]"), 8, "unusable name"},
        {TWO("b\\u0000", "[4,8]"), 8, "not valid JSON"},
        {TWO("\xff", "[4,8]"), 8, "not valid JSON"},
        {ONE("F8_E4M3", "[1]", "[0,1]"), 1, "dtype F8_E4M3, which is not supported; convert"},
        {ONE("C64", "[1]", "[0,8]"), 8, "tensor a has the dtype C64"},
        {ONE("F32", "[2]", "[0,4]"), 4, "F32[2], which takes 8 bytes, but has 4"},
        {ONE("F32", "[4294967296,4294967296]", "[0,0]"), 0, "larger than the limit"},
        {ONE("F32", "[0,4611686018427387904]", "[0,0]"), 0, "larger than the limit"},
        {ONE("U8", "[1]", "[9223372036854775806,9223372036854775807]"), 1, "gap"},
        {ONE("F32", "[18446744073709551616]", "[0,0]"), 0, "not valid JSON"},
        {ONE("F32", "[-1]", "[0,4]"), 4, "shape of tensor a"},
        {ONE("F32", "[1.0]", "[0,4]"), 4, "shape of tensor a"},
        {ONE("F32", "1", "[0,4]"), 4, "shape of tensor a"},
        {ONE("F32", "[1]", "[4,0]"), 4, "data_offsets of tensor a"},
        {ONE("F32", "[1]", "[4]"), 4, "data_offsets of tensor a"},
        {ONE("F32", "[1],\"shape\":[1]", "[0,4]"), 4, "duplicate"},
        {ONE("F32", "[1]", "[0,4]") "x", 4, "goes on after"},
        {"{\"a\":{}}", 0, "tensor a has no dtype"},
        {"{\"a\":[]}", 0, "lacks a tensor's description"},
        {"{\"a\"{}}", 0, "':' is missing"},
        {"{\"__metadata__\":{},}", 0, "lacks a string"},
        {"{\"__metadata__\":{\"k\":1}}", 0, "lacks a string"},
        {"{\"__metadata__\":{\"k\":\"1\",\"k\":\"1\"}}", 0, "note \"k\" is given twice"},
        {"{\"__metadata__\":{},\"__metadata__\":{}}", 0, "__metadata__ twice"},
        {"{\"__metadata__\":{}", 0, "'}' is missing"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_refused(blob_of_json(cases[i].json, NULL, cases[i].data_bytes), cases[i].words);
    }
}

static void recognises_other_files(void **state)
{
    (void)state;
#define FILE_OF(text) blob_of_bytes(text, sizeof(text) - 1)
    assert_refused(FILE_OF(""), "is empty");
    assert_refused(FILE_OF("\x40\x01\0"), "cut short");
    assert_refused(FILE_OF("\x40\x01\0\0\0\0\0\0{\"a\""), "header is cut short");
    assert_refused(FILE_OF("\x01\xe1\xf5\x05\0\0\0\0{"), "more than the limit of 100000000");
    assert_refused(FILE_OF("PK\3\4\0\0\x08\x08\0\0 model/data.pkl"), "torch.save");
    assert_refused(FILE_OF("PK\3\4\0\0\x08\x08\0\0 arr_0.npy"), ".npz");
    assert_refused(FILE_OF("PK\3\4\0\0\x08\x08\0\0 config.json"), "zip archive");
    assert_refused(FILE_OF("\x80\x02\x8a\nl\xfc\x9c\x46\xf9 j"), "pickle");
    assert_refused(FILE_OF("\x93NUMPY\1\0v\0{'descr'"), ".npy");
    assert_refused(FILE_OF("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull");
    assert_refused(FILE_OF("<!DOCTYPE html><html>"), "web page");
    assert_refused(FILE_OF("name: chest-xray\n"), "is not a safetensors file");

    /* A header of 640 bytes starts just like a pickle. */
    struct error err;
    char json[641];
    (void)snprintf(json, sizeof json, "%-640s", "{}");
    struct blob *blob = blob_of_json(json, NULL, 0);
    struct manifest *manifest;
    ASSERT_OK(manifest_read(blob, &manifest, &err));
    manifest_destroy(manifest);
    blob_release(blob);
}

static void bounds_one_entry(void **state)
{
    (void)state;
    struct buffer json = {0};
    struct sink sink = buffer_sink(&json);
    struct error err;
    const char *start = "{\"a\":{\"dtype\":\"U8\",\"shape\":[],\"data_offsets\":[0,1],\"x\":[";
    ASSERT_OK(sink.write(sink.context, start, strlen(start), &err));
    for (int i = 0; i < 100000; i++) {
        ASSERT_OK(sink.write(sink.context, "[],", 3, &err));
    }
    ASSERT_OK(sink.write(sink.context, "0]}}", 5, &err));
    assert_refused(blob_of_json(json.bytes, NULL, 1), "longer than the limit");
    free(json.bytes);
}

static void survives_damage(void **state)
{
    (void)state;
    struct rng rng = {1};
    size_t accepted = 0;
    for (int trial = 0; trial < 3000; trial++) {
        struct error err;
        char json[sizeof reference];
        memcpy(json, reference, sizeof json);
        json[rng_below(&rng, sizeof json - 1)] = "{}[]\",:0189 \\\0"[rng_below(&rng, 14)];
        struct blob *blob = blob_of_json(json, NULL, 33);
        struct manifest *manifest;
        enum status status = manifest_read(blob, &manifest, &err);
        if (status == STATUS_OK) {
            uint64_t end = manifest_data_offset(manifest);
            for (size_t i = 0; i < manifest_count(manifest); i++) {
                assert_int_equal(manifest_at(manifest, i)->offset, end);
                end += manifest_at(manifest, i)->bytes;
            }
            assert_int_equal(end, blob_ref(blob)->size);
            manifest_destroy(manifest);
            accepted++;
        } else {
            assert_int_equal(status, STATUS_INVALID);
        }
        blob_release(blob);
    }
    assert_true(accepted > 0 && accepted < 1000);
}

static void refuses_bad_tensors(void **state)
{
    (void)state;
    struct error err;
    struct manifest *manifest =
        unsealed_manifest_of(SPECS({.name = "a"}, {VECTOR("a", DTYPE_U8, 1)}));
    uint64_t shape[LIMIT_TENSOR_RANK + 1] = {LIMIT_MODEL_BYTES};
    char name[LIMIT_TENSOR_NAME_BYTES + 2] = "";
    memset(name, 'x', sizeof name - 1);
    ASSERT_FAILS(manifest_add(manifest, name, DTYPE_U8, NULL, 0, &err), STATUS_INVALID, "name");
    ASSERT_FAILS(manifest_add(manifest, "__metadata__", DTYPE_U8, NULL, 0, &err), STATUS_INVALID,
                 "name");
    ASSERT_FAILS(manifest_add(manifest, "b", DTYPE_COUNT, NULL, 0, &err), STATUS_INVALID, "dtype");
    ASSERT_FAILS(manifest_add(manifest, "b", DTYPE_U8, shape, COUNT_OF(shape), &err),
                 STATUS_INVALID, "dimensions");
    ASSERT_FAILS(manifest_add(manifest, "b", DTYPE_F16, shape, 1, &err), STATUS_INVALID, "larger");
    ASSERT_FAILS(manifest_add_note(manifest, "k", "\xff", &err), STATUS_INVALID, "UTF-8");
    ASSERT_FAILS(manifest_seal(manifest, &err), STATUS_INVALID, "tensor a is given twice");
    manifest_destroy(manifest);

    manifest =
        unsealed_manifest_of(SPECS({.name = "a"}, {VECTOR("b", DTYPE_U8, LIMIT_MODEL_BYTES)}));
    ASSERT_FAILS(manifest_seal(manifest, &err), STATUS_INVALID, "larger than the limit");
    manifest_destroy(manifest);
}

static void blocks_join_tensors_of_one_dtype(void **state)
{
    (void)state;
    struct error err;
    struct manifest *manifest = unsealed_manifest_of(SPECS(
        {VECTOR("a", DTYPE_F32, 2)}, {VECTOR("b", DTYPE_F32, 0)}, {VECTOR("c", DTYPE_F32, 9)},
        {VECTOR("d", DTYPE_I32, 0)}, {VECTOR("e", DTYPE_U8, 3)}, {VECTOR("f", DTYPE_BOOL, 0)}));
    ASSERT_OK(manifest_seal(manifest, &err));
    char trace[100] = "";
    uint64_t start = manifest_data_offset(manifest);
    uint64_t end = manifest_blob_bytes(manifest);
    for (uint64_t offset = start; offset < end;) {
        struct block block = manifest_block(manifest, offset, end, 8);
        text_append(trace, sizeof trace, "%s:%s*%zu ", manifest_holder(manifest, offset)->name,
                    dtype_name(block.dtype), block.elements);
        offset += block.bytes;
    }
    assert_string_equal(trace, "a:F32*8 c:F32*3 e:U8*3 ");
    assert_string_equal(manifest_holder(manifest, start + 8)->name, "c");
    assert_int_equal(manifest_block(manifest, start + 4, start + 16, 8).elements, 3);
    manifest_destroy(manifest);
}

static void describes_any_shape(void **state)
{
    (void)state;
    char text[TENSOR_TEXT_SIZE];
    uint64_t shape[LIMIT_TENSOR_RANK] = {10, 784};
    struct tensor tensor = {.dtype = DTYPE_F32, .rank = 2, .shape = shape};
    assert_string_equal(tensor_describe(&tensor, text), "F32[10, 784]");
    memset(shape, 0xFF, sizeof shape);
    tensor.rank = COUNT_OF(shape);
    assert_non_null(strstr(tensor_describe(&tensor, text), "615, ...]"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(writes_the_reference_bytes),
        cmocka_unit_test(orders_dtypes_and_notes),
        cmocka_unit_test(reads_the_reference_bytes),
        cmocka_unit_test(reads_other_writers),
        cmocka_unit_test(refuses_flawed_headers),
        cmocka_unit_test(recognises_other_files),
        cmocka_unit_test(bounds_one_entry),
        cmocka_unit_test(survives_damage),
        cmocka_unit_test(refuses_bad_tensors),
        cmocka_unit_test(blocks_join_tensors_of_one_dtype),
        cmocka_unit_test(describes_any_shape),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
