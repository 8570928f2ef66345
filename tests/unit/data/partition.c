#include "support.h"

#include <math.h>

#include "data/partition.h"

enum { CLASSES = 10, COUNT = 5000, PARTS_MAX = 20 };

/* How many examples of each class each part holds. */
struct census {
    size_t held[PARTS_MAX][CLASSES];
    size_t sizes[PARTS_MAX];
    size_t total;
    uint64_t fingerprint;
};

static enum status split(struct partition_spec spec, uint32_t parts, uint64_t seed,
                         struct partition **out, struct error *err)
{
    uint32_t labels[COUNT];
    for (uint32_t i = 0; i < COUNT; i++) {
        labels[i] = i % CLASSES;
    }
    return partition_create(&spec, labels, COUNT, parts, seed, out, err);
}

/* Also checks that parts ascend, and that no example is used twice. */
static struct census take_census(struct partition_spec spec, uint32_t parts, uint64_t seed)
{
    struct partition *partition;
    struct error err;
    ASSERT_OK(split(spec, parts, seed, &partition, &err));
    struct census census = {0};
    bool used[COUNT] = {false};
    for (uint32_t part = 0; part < parts; part++) {
        for (size_t at = partition->starts[part]; at < partition->starts[part + 1]; at++) {
            uint32_t index = partition->indices[at];
            REQUIRE(index < COUNT && !used[index], "example %u", index);
            assert_true(at == partition->starts[part] || partition->indices[at - 1] < index);
            used[index] = true;
            census.held[part][index % CLASSES]++;
            census.sizes[part]++;
            census.total++;
            census.fingerprint = census.fingerprint * 31 + index;
        }
    }
    partition_destroy(partition);
    return census;
}

static void test_the_seed_decides(void **state)
{
    (void)state;
    for (enum partition_kind kind = PARTITION_IID; kind <= PARTITION_QUANTITY; kind++) {
        struct partition_spec spec = {.kind = kind, .alpha = 0.5, .labels = 2};
        uint64_t first = take_census(spec, 4, 1).fingerprint;
        assert_int_equal(first, take_census(spec, 4, 1).fingerprint);
        assert_int_not_equal(first, take_census(spec, 4, 2).fingerprint);
    }
}

static void test_iid_is_even(void **state)
{
    (void)state;
    struct census census = take_census((struct partition_spec){.kind = PARTITION_IID}, 7, 1);
    assert_int_equal(census.total, COUNT);
    for (size_t part = 0; part < 7; part++) {
        assert_in_range(census.sizes[part], 714, 715);
        for (size_t label = 0; label < CLASSES; label++) {
            assert_in_range(census.held[part][label], 40, 103); /* Four deviations. */
        }
    }
}

/* Over N parts, the squares of Dirichlet shares sum on average to (alpha + 1) / (N alpha + 1). */
static void test_shares_follow_the_dirichlet_distribution(void **state)
{
    (void)state;
    enum { SEEDS = 200, PARTS = 4 };
    static const struct partition_spec specs[] = {
        {.kind = PARTITION_DIRICHLET, .alpha = 1e-6}, {.kind = PARTITION_DIRICHLET, .alpha = 0.1},
        {.kind = PARTITION_DIRICHLET, .alpha = 0.5},  {.kind = PARTITION_DIRICHLET, .alpha = 100},
        {.kind = PARTITION_QUANTITY, .alpha = 1},     {.kind = PARTITION_QUANTITY, .alpha = 5},
    };
    for (size_t i = 0; i < COUNT_OF(specs); i++) {
        double mean = 0;
        for (uint64_t seed = 0; seed < SEEDS; seed++) {
            struct census census = take_census(specs[i], PARTS, seed);
            assert_int_equal(census.total, COUNT);
            for (size_t part = 0; part < PARTS; part++) {
                assert_true(census.sizes[part] >= 10);
                /* When the first class is dealt, no part is full yet. */
                double share = specs[i].kind == PARTITION_QUANTITY
                                   ? (double)census.sizes[part] / COUNT
                                   : (double)census.held[part][0] * CLASSES / COUNT;
                mean += share * share / SEEDS;
            }
        }
        double expected = (specs[i].alpha + 1) / (PARTS * specs[i].alpha + 1);
        REQUIRE(fabs(mean - expected) < 0.2 * (expected - 1.0 / PARTS), "alpha %g: %g, not %g",
                specs[i].alpha, mean, expected);
    }
}

static void test_a_full_part_gets_no_further_class(void **state)
{
    (void)state;
    struct census census =
        take_census((struct partition_spec){.kind = PARTITION_DIRICHLET, .alpha = 0.3}, 10, 1);
    size_t refusals = 0;
    for (size_t part = 0; part < 10; part++) {
        size_t size = 0;
        for (size_t label = 0; label < CLASSES; size += census.held[part][label++]) {
            if (size >= COUNT / 10) {
                assert_int_equal(census.held[part][label], 0);
                refusals++;
            }
        }
    }
    assert_true(refusals > 0);
}

static void test_labels_are_split_evenly_among_their_holders(void **state)
{
    (void)state;
    struct census census =
        take_census((struct partition_spec){.kind = PARTITION_LABELS, .labels = 3}, 20, 1);
    assert_int_equal(census.total, COUNT);
    size_t holders[CLASSES] = {0};
    for (size_t part = 0; part < 20; part++) {
        size_t classes = 0;
        for (size_t label = 0; label < CLASSES; label++) {
            classes += census.held[part][label] > 0;
            holders[label] += census.held[part][label] > 0;
        }
        assert_int_equal(classes, 3);
        assert_true(census.held[part][part % CLASSES] > 0);
    }
    for (size_t i = 0; i < 20 * CLASSES; i++) {
        size_t held = census.held[i / CLASSES][i % CLASSES];
        size_t even = COUNT / CLASSES / holders[i % CLASSES];
        assert_true(held == 0 || held == even || held == even + 1);
    }
    census = take_census((struct partition_spec){.kind = PARTITION_LABELS, .labels = 1}, 4, 1);
    assert_int_equal(census.total, 4 * COUNT / CLASSES);
}

static void test_impossible_requests_end_with_a_reason(void **state)
{
    (void)state;
    static const struct {
        struct partition_spec spec;
        uint32_t parts;
        const char *words;
    } cases[] = {
        {{.kind = PARTITION_QUANTITY}, 2, "alpha must be above 0"},
        {{.kind = PARTITION_LABELS, .labels = 11}, 2, "the data has 10 classes"},
    };
    struct partition *partition;
    struct error err;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        ASSERT_FAILS(split(cases[i].spec, cases[i].parts, 1, &partition, &err), STATUS_INVALID,
                     cases[i].words);
    }
    ASSERT_FAILS(partition_create(&cases[1].spec, NULL, COUNT, 2, 1, &partition, &err),
                 STATUS_INVALID, "needs class labels");
}

static void test_too_many_parts_leave_some_empty(void **state)
{
    (void)state;
    static const struct {
        struct partition_spec spec;
        uint32_t parts;
    } cases[] = {
        {{.kind = PARTITION_IID}, COUNT + 1},
        {{.kind = PARTITION_QUANTITY, .alpha = 1}, 2 * COUNT},
        {{.kind = PARTITION_DIRICHLET, .alpha = 1e-320}, 11},
        {{.kind = PARTITION_LABELS, .labels = 10}, 501},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct partition *partition;
        struct error err;
        ASSERT_OK(split(cases[i].spec, cases[i].parts, 1, &partition, &err));
        size_t empty = 0;
        for (uint32_t part = 0; part < cases[i].parts; part++) {
            empty += partition->starts[part] == partition->starts[part + 1];
        }
        assert_true(empty > 0);
        assert_int_equal(partition->starts[cases[i].parts], COUNT);
        partition_destroy(partition);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_seed_decides),
        cmocka_unit_test(test_iid_is_even),
        cmocka_unit_test(test_shares_follow_the_dirichlet_distribution),
        cmocka_unit_test(test_a_full_part_gets_no_further_class),
        cmocka_unit_test(test_labels_are_split_evenly_among_their_holders),
        cmocka_unit_test(test_too_many_parts_leave_some_empty),
        cmocka_unit_test(test_impossible_requests_end_with_a_reason),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
