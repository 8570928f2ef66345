/* An invite as it is, and signed anew, as anybody can do with a key of their own. No edit may pass
 * the old signature, and no refusal show the secret. */
#include "net/invite.h"
#include "base/address.h"
#include "fuzz.h"
#include "job/job.h"
#include "net/document.h"

/* The start of FUZZ_SITE_KEY's seed, which is the secret in the corpus. */
#define SECRET "0202020202020202"

static void check_terms(const struct invite *invite)
{
    struct error err;
    const struct invite_terms *terms = invite_terms(invite);
    CHECK(name_is_valid(terms->name) && terms->tag_count <= LIMIT_TAGS);
    for (size_t i = 0; i < terms->tag_count; i++) {
        CHECK(fuzz_is_inert(terms->tags[i]));
    }
    char address[ADDRESS_SIZE];
    struct endpoint endpoint;
    MUST(address_parse(terms->address, address, &endpoint, &err));
    CHECK_THAT(fuzz_is_inert(address) && strcmp(address, terms->address) == 0, address);
    CHECK(terms->ca == NULL || text_is_utf8(terms->ca, strlen(terms->ca)));

    struct job *job;
    json_t *view = json_object_get(terms->details, "job");
    if (view != NULL && ACCEPTS(job_from_site_view(view, "input", &job, &err), STATUS_INVALID)) {
        CHECK(job->model_path == NULL && job->data_path_count == 0 && job->test_path_count == 0);
        job_destroy(job);
    }
}

static bool try_invite(const char *text, size_t size)
{
    struct error err;
    struct invite *invite;
    if (!ACCEPTS(invite_parse(text, size, "input", &invite, &err), STATUS_INVALID)) {
        CHECK_THAT(strstr(err.message, SECRET) == NULL, err.message);
        return false;
    }
    check_terms(invite);
    invite_destroy(invite);
    return true;
}

static bool try_signed(json_t *document)
{
    struct error err;
    const struct key *key = fuzz_key(FUZZ_RUN_KEY);
    json_t *credential = json_object_get(document, "credential");
    if (json_is_object(credential)) {
        MUST(document_sign(credential, "roundel credential 1", key, &err));
    }
    MUST(document_sign(document, "roundel invite 1", key, &err));
    char *text = json_dumps(document, 0);
    CHECK(text != NULL);
    bool accepted = try_invite(text, strlen(text));
    free(text);
    return accepted;
}

bool fuzz_one(const uint8_t *bytes, size_t size)
{
    json_t *document = json_loadb((const char *)bytes, size, JSON_REJECT_DUPLICATES, NULL);
    json_t *before = json_deep_copy(document);
    bool accepted = try_invite((const char *)bytes, size);
    if (json_is_object(document)) {
        bool signed_accepted = try_signed(document);
        /* Signatures are deterministic, so what passed as it was has not changed, but for the case
         * of their digits. */
        const char *was = json_string_value(json_object_get(before, "signature"));
        const char *now = json_string_value(json_object_get(document, "signature"));
        CHECK(!accepted || (signed_accepted && was != NULL && strcasecmp(was, now) == 0));
        accepted = signed_accepted;
    }
    json_decref(before);
    json_decref(document);
    return accepted;
}
