/* Stored runs depend on these sequences. The pinned values come from a separate implementation. */
#include "support.h"

#include <math.h>

#include "base/random.h"

static void sequences_are_pinned(void **state)
{
    (void)state;
    struct rng rng = {0};
    assert_int_equal(rng_next(&rng), 0xE220A8397B1DCDAF);
    assert_int_equal(rng_below(&rng, 1000), 700);
    assert_true(rng_uniform(&rng) == 0.026433771592597743);
    assert_true(fabs(rng_normal(&(struct rng){0}) + 1.8839083333524405) < 1e-14);
    assert_int_equal(rng_derive(1, "shuffle", 3).state, 0xB969835883C174AC);
    uint32_t items[] = {0, 1, 2, 3, 4, 5, 6, 7};
    rng_shuffle(&(struct rng){0}, items, COUNT_OF(items));
    assert_memory_equal(items, ((uint32_t[]){2, 5, 0, 3, 4, 6, 1, 7}), sizeof items);
}

/* A plain remainder would give the lowest third of this range half of the draws. */
static void large_bounds_have_no_bias(void **state)
{
    (void)state;
    struct rng rng = {1};
    int low = 0;
    for (int i = 0; i < 9000; i++) {
        low += rng_below(&rng, UINT64_C(3) << 62) < UINT64_C(1) << 62;
    }
    assert_true(low > 2800 && low < 3200);
}

static void normal_draws_have_unit_variance(void **state)
{
    (void)state;
    enum { DRAWS = 40000 };
    struct rng rng = {2};
    double sum = 0;
    double squares = 0;
    for (int i = 0; i < DRAWS; i++) {
        double value = rng_normal(&rng);
        sum += value;
        squares += value * value;
    }
    assert_true(fabs(sum / DRAWS) < 0.02 && fabs(squares / DRAWS - 1) < 0.03);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sequences_are_pinned),
        cmocka_unit_test(large_bounds_have_no_bias),
        cmocka_unit_test(normal_draws_have_unit_variance),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
