#include "support.h"

#include "base/digest.h"
#include "net/document.h"
#include "net/invite.h"

struct issued {
    struct key *key;
    json_t *details;
    char *certificate;
    char *text;
    char id[INVITE_ID_SIZE];
    char secret[2 * KEY_BYTES + 1];
};

static int issued_setup(void **state)
{
    struct error err;
    struct issued *issued = calloc(1, sizeof *issued);
    REQUIRE(issued != NULL, "out of memory");
    ASSERT_OK(key_generate(&issued->key, &err));
    ASSERT_OK(key_certificate(issued->key, &issued->certificate, &err));
    issued->details = json_pack("{s:s, s:[f,f,i,b,n], s:s}", "job", "x-ray", "values", 0.1, 1e22,
                                -3, 1, "signature", "Z\xc3\xbcrich \xf0\x9f\x8f\xa5");
    const char *const tags[] = {"region=eu", "gpu"};
    struct invite_terms terms = {.name = "clinic-b",
                                 .tags = tags,
                                 .tag_count = 2,
                                 .serial = 1790000000123,
                                 .address = "fl.example.org:7443",
                                 .ca = issued->certificate,
                                 .details = issued->details};
    ASSERT_OK(invite_issue(issued->key, &terms, &issued->text, issued->id, &err));
    const char *secret = strstr(issued->text, "\"secret\": \"");
    REQUIRE(secret != NULL, "no secret");
    memcpy(issued->secret, secret + 11, 2 * KEY_BYTES);
    *state = issued;
    return 0;
}

static int issued_teardown(void **state)
{
    struct issued *issued = *state;
    key_destroy(issued->key);
    json_decref(issued->details);
    free(issued->certificate);
    free(issued->text);
    free(issued);
    return 0;
}

static void assert_reads_back(const struct issued *issued, const char *bytes, size_t size)
{
    struct error err;
    struct invite *invite;
    char hex[INVITE_ID_SIZE];
    ASSERT_OK(invite_parse(bytes, size, "b.invite", &invite, &err));
    const struct invite_terms *terms = invite_terms(invite);
    assert_string_equal(terms->name, "clinic-b");
    assert_string_equal(terms->address, "https://fl.example.org:7443");
    assert_int_equal(terms->tag_count, 2);
    assert_int_equal(terms->serial, 1790000000123);
    assert_string_equal(terms->tags[0], "region=eu");
    assert_string_equal(terms->ca, issued->certificate);
    assert_true(json_equal(terms->details, issued->details));
    hex_format(key_public(issued->key), KEY_BYTES, hex);
    assert_string_equal(invite_run_id(invite), hex);
    hex_format(key_public(invite_site_key(invite)), KEY_BYTES, hex);
    assert_string_equal(issued->id, hex);
    char *shown = json_dumps(invite_credential(invite), 0);
    assert_null(strstr(shown, issued->secret));
    free(shown);
    invite_destroy(invite);
}

static void assert_refused(const struct issued *issued, const char *bytes, size_t size,
                           const char *words)
{
    struct error err;
    struct invite *invite;
    char start[9];
    ASSERT_FAILS(invite_parse(bytes, size, "b.invite", &invite, &err), STATUS_INVALID, words);
    text_copy(start, sizeof start, issued->secret);
    assert_non_null(strstr(err.message, "b.invite"));
    assert_null(strstr(err.message, start));
}

static void it_survives_editors(void **state)
{
    const struct issued *issued = *state;
    size_t size = strlen(issued->text);
    assert_reads_back(issued, issued->text, size);

    char *windows = malloc(4 * size + 8);
    char *wide = calloc(1, 8 * size + 8);
    REQUIRE(windows != NULL && wide != NULL, "out of memory");
    size_t length = (size_t)sprintf(windows, "\xef\xbb\xbf");
    for (size_t i = 0; i < size; i++) {
        assert_in_range(issued->text[i], 1, 127);
        length += (size_t)sprintf(windows + length, issued->text[i] == '\n' ? "\r%c\t" : "%c",
                                  issued->text[i]);
    }
    assert_reads_back(issued, windows, length);

    for (size_t big_endian = 0; big_endian < 2; big_endian++) {
        wide[big_endian] = '\xff';
        wide[1 - big_endian] = '\xfe';
        for (size_t i = 3; i < length; i++) {
            wide[2 * i - 4 + big_endian] = windows[i];
            wide[2 * i - 3 - big_endian] = '\0';
        }
        assert_reads_back(issued, wide, 2 * length - 4);
        assert_reads_back(issued, wide + 2, 2 * length - 6);
    }

    json_t *document = json_loads(issued->text, 0, NULL);
    char *sorted = json_dumps(document, JSON_SORT_KEYS | JSON_COMPACT);
    assert_reads_back(issued, sorted, strlen(sorted));
    free(sorted);
    json_decref(document);
    free(wide);
    free(windows);
}

static void every_value_is_signed(void **state)
{
    const struct issued *issued = *state;
    const char *const values[] = {"example", "clinic", "gpu", "x-ray",        "rich",
                                  "BEGIN",   "true",   "-3",  issued->secret, issued->id};
    const char *const edits[] = {"exemple", "clinik", "cpu", "y-ray",    "rick",
                                 "BEGUN",   "null",   "-4",  "00000000", "00000000"};
    for (size_t i = 0; i < COUNT_OF(values); i++) {
        char *text = strdup(issued->text);
        REQUIRE(text != NULL, "out of memory");
        char *at = strstr(text, values[i]);
        REQUIRE(at != NULL, "no %s", values[i]);
        for (size_t j = 0; edits[i][j] != '\0'; j++) {
            at[j] = edits[i][j];
        }
        assert_refused(issued, text, strlen(text), "has been edited");
        free(text);
    }
}

static void a_credential_cannot_move_to_another_run(void **state)
{
    const struct issued *issued = *state;
    struct error err;
    struct key *other;
    ASSERT_OK(key_generate(&other, &err));
    json_t *document = json_loads(issued->text, 0, NULL);
    json_object_set_new(document, "run", document_hex(key_public(other), KEY_BYTES));
    ASSERT_OK(document_sign(document, "roundel invite 1", other, &err));
    char *text = json_dumps(document, 0);
    assert_refused(issued, text, strlen(text), "has been edited");
    free(text);
    json_decref(document);
    key_destroy(other);
}

static void other_files_are_told_apart(void **state)
{
    const struct issued *issued = *state;
    const char *const cases[][2] = {
        {"", "is empty, so `roundel invite` probably failed"},
        {"\xff\xfe", "is empty"},
        {"\xef\xbb\xbf \r\n", "is empty"},
        {"name: chest-xray\nrounds: 3\n", "is not an invite"},
        {"{\"name\": \"chest-xray\"}", "is not an invite"},
        {"{\"roundel\": \"invite\", \"format\": 2}", "format 2, and this Roundel reads format 1"},
        {"{\"roundel\": \"invite\", \"format\": 1}", "damaged"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_refused(issued, cases[i][0], strlen(cases[i][0]), cases[i][1]);
    }
    for (size_t size = 1; size < strlen(issued->text) - 1; size++) {
        assert_refused(issued, issued->text, size, "cut short");
    }
    struct error err;
    struct invite *invite;
    ASSERT_FAILS(invite_read(issued->text, &invite, &err), STATUS_INVALID, "in place of its path");
    ASSERT_FAILS(invite_read("missing.invite", &invite, &err), STATUS_NOT_FOUND, "missing.invite");
}

static enum status issue(const struct issued *issued, struct invite_terms terms, struct error *err)
{
    char *text;
    char id[INVITE_ID_SIZE];
    TRY(invite_issue(issued->key, &terms, &text, id, err));
    assert_null(strstr(text, "PRIVATE"));
    assert_string_not_equal(id, issued->id);
    free(text);
    return STATUS_OK;
}

static void bad_terms_are_refused_and_a_stray_key_stays_out(void **state)
{
    const struct issued *issued = *state;
    struct error err;
    const char *const tags[LIMIT_TAGS + 1] = {"two\nlines"};
    char *key;
    char both[2048];
    ASSERT_OK(key_to_pem(issued->key, &key, &err));
    (void)snprintf(both, sizeof both, "%s%s", key, issued->certificate);
    struct invite_terms terms = {.name = "a b", .address = "host:1", .tags = tags, .ca = both};
    ASSERT_FAILS(issue(issued, terms, &err), STATUS_INVALID, "\"a b\" cannot name a site");
    terms.name = "a";
    ASSERT_OK(issue(issued, terms, &err));
    terms.tag_count = 1;
    ASSERT_FAILS(issue(issued, terms, &err), STATUS_INVALID, "cannot be a tag");
    terms.tag_count = LIMIT_TAGS + 1;
    ASSERT_FAILS(issue(issued, terms, &err), STATUS_INVALID, "33 tags are too many");
    terms.tag_count = 0;
    terms.ca = key;
    ASSERT_FAILS(issue(issued, terms, &err), STATUS_INVALID, "holds no certificate");
    free(key);
}

/* RFC 8032, section 7.1, test 1. */
static void keys_are_ed25519(void **state)
{
    (void)state;
    struct error err;
    struct key *key;
    struct key *copy;
    char *pem;
    uint8_t bytes[SIGNATURE_BYTES];
    char hex[2 * SIGNATURE_BYTES + 1];
    assert_true(hex_parse("9d61b19deffd5a60ba844af492ec2cc44449c5697b326919703bac031cae7f60", bytes,
                          KEY_BYTES));
    ASSERT_OK(key_from_seed(bytes, &key, &err));
    ASSERT_OK(key_to_pem(key, &pem, &err));
    ASSERT_OK(key_from_pem(pem, "run.key", &copy, &err));
    ASSERT_OK(key_sign(copy, "", 0, bytes, &err));
    hex_format(bytes, sizeof bytes, hex);
    assert_string_equal(hex, "e5564300c360ac729086e2cc806e828a84877f1eb8e5d974d873e06522490155"
                             "5fb8821590a33bacc61e39701cf9b46bd25bf5f0595bbe24655141438e7a100b");
    key_destroy(copy);
    pem[strlen(pem) / 2] = '\0';
    ASSERT_FAILS(key_from_pem(pem, "run.key", &copy, &err), STATUS_DAMAGED, "run.key holds no");
    free(pem);
    key_destroy(key);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_survives_editors),
        cmocka_unit_test(every_value_is_signed),
        cmocka_unit_test(a_credential_cannot_move_to_another_run),
        cmocka_unit_test(other_files_are_told_apart),
        cmocka_unit_test(bad_terms_are_refused_and_a_stray_key_stays_out),
        cmocka_unit_test(keys_are_ed25519),
    };
    return cmocka_run_group_tests(tests, issued_setup, issued_teardown);
}
