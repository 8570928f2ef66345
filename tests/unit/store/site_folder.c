#include "store/fixture.h"

#include "store/site_folder.h"

static struct site_folder folder_of(const char *dir, const char *run_id)
{
    return (struct site_folder){dir, run_id, "a", json_null(), 2};
}

static struct blob *blob_of(const char *text)
{
    struct error err;
    struct blob *blob;
    ASSERT_OK(blob_adopt(strdup(text), strlen(text), "text", &blob, &err));
    return blob;
}

static struct receipt receipt_of(uint32_t round, uint8_t update)
{
    return (struct receipt){round, {{update}}};
}

static void save(const struct site_folder *folder, struct receipt receipt, const char *text)
{
    struct error err;
    struct blob *state = blob_of(text);
    ASSERT_OK(site_folder_save_state(folder, &receipt, state, &err));
    blob_release(state);
}

/* NULL stands for no state. */
static void assert_state(const struct site_folder *folder, struct receipt receipt, const char *text)
{
    struct error err;
    struct blob *state;
    ASSERT_OK(site_folder_load_state(folder, &receipt, &state, &err));
    assert_int_equal(blob_ref(state)->size, text != NULL ? strlen(text) : 0);
    if (text != NULL) {
        assert_memory_equal(blob_memory(state), text, strlen(text));
    }
    blob_release(state);
}

static void keeps_the_states_of_the_last_included_updates(void **state)
{
    struct error err;
    struct site_folder folder = folder_of(*state, "run1");
    struct receipt included = {0};
    ASSERT_OK(site_folder_prepare(&folder, &err));
    for (uint32_t round = 1; round <= 12; round++) {
        char text[16];
        (void)snprintf(text, sizeof text, "state %u", round);
        ASSERT_OK(site_folder_tidy_states(&folder, &included, round - 1, &err));
        save(&folder, receipt_of(round, 1), "replaced");
        save(&folder, receipt_of(round, 2), "of an update that was left out");
        save(&folder, receipt_of(round, 1), text);
        included = round % 3 == 0 ? receipt_of(round, 1) : included;
    }
    save(&folder, receipt_of(13, 1), "still open");
    ASSERT_OK(site_folder_tidy_states(&folder, &included, 12, &err));
    assert_int_equal(count_entries(*state, "state-run1-a"), 3);
    assert_state(&folder, receipt_of(9, 1), "state 9");
    assert_state(&folder, receipt_of(12, 1), "state 12");
    assert_state(&folder, receipt_of(13, 1), "still open");
    assert_state(&folder, receipt_of(12, 2), NULL);
}

static void another_run_sees_neither_state_nor_model_of_the_first(void **state)
{
    struct error err;
    struct site_folder first = folder_of(*state, "run1");
    struct site_folder second = folder_of(*state, "run2");
    struct blob *weights = blob_of("weights");
    struct model_refs model = {.weights = *blob_ref(weights)};
    ASSERT_OK(site_folder_prepare(&first, &err));
    save(&first, receipt_of(1, 1), "state");
    ASSERT_OK(site_folder_save_final(&first, &model, weights, true, &err));
    blob_release(weights);
    assert_true(site_folder_has_final(&first, &model));
    assert_false(site_folder_has_final(&second, &model));

    ASSERT_OK(site_folder_prepare(&second, &err));
    assert_state(&second, receipt_of(1, 1), NULL);
    assert_false(exists(*state, "model.safetensors"));
    assert_file(*state, "model-of-run1.safetensors", "weights");
}

static void a_changed_final_model_is_not_loaded(void **state)
{
    struct error err;
    struct site_folder folder = folder_of(*state, "run1");
    struct blob *weights = blob_of("weights");
    struct model_refs model = {.weights = *blob_ref(weights)};
    ASSERT_OK(site_folder_prepare(&folder, &err));
    ASSERT_OK(site_folder_save_final(&folder, &model, weights, true, &err));
    blob_release(weights);
    put_file(*state, "model.safetensors", "weightz");
    ASSERT_FAILS(site_folder_load_final(&folder, &model.weights, &weights, &err), STATUS_DAMAGED,
                 "model.safetensors");
    ASSERT_FAILS(site_folder_open_model(*state, &weights, &err), STATUS_DAMAGED, "fetch it anew");
}

static void refuses_a_folder_that_is_not_its_own(void **state)
{
    struct error err;
    struct path run = path_of(*state, "run");
    struct site_folder folder = folder_of(run.text, "run1");
    make_run(run.text);
    ASSERT_FAILS(site_folder_prepare(&folder, &err), STATUS_INVALID, "a folder of its own");
    folder.dir = *state;
    put_file(*state, "model.safetensors", "somebody's");
    ASSERT_FAILS(site_folder_prepare(&folder, &err), STATUS_INVALID, "a folder of its own");
    put_file(*state, "site.json", "{\"roundel_si");
    ASSERT_FAILS(site_folder_prepare(&folder, &err), STATUS_INVALID, "site.json is damaged");
    assert_file(*state, "model.safetensors", "somebody's");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(keeps_the_states_of_the_last_included_updates),
        SCRATCH_TEST(another_run_sees_neither_state_nor_model_of_the_first),
        SCRATCH_TEST(a_changed_final_model_is_not_loaded),
        SCRATCH_TEST(refuses_a_folder_that_is_not_its_own),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
