#include "support.h"

#include <float.h>
#include <math.h>

#include "base/random.h"
#include "tensor/kernels.h"

enum { LONGEST = 70, GUARD = 64, ROOM = 8 + LONGEST * 8 + GUARD };

/* The next set from `*index` on that this processor has, or NULL. */
static const struct float_kernels *next_set(size_t *index)
{
    const struct float_kernels *set;
    do {
        set = float_kernels_at((*index)++);
    } while (set != NULL && !set->is_supported());
    return set;
}

static void picks_the_last_supported_set(void **state)
{
    (void)state;
    const struct float_kernels *last = NULL;
    const struct float_kernels *set;
    for (size_t index = 0; (set = next_set(&index)) != NULL;) {
        print_message("kernels: %s\n", set->name);
        last = set;
    }
    assert_ptr_equal(float_kernels_fastest(), last);
}

/* Any finite bits, often with an extreme exponent or a fraction of all zeros or ones. */
static void fill_finite(struct rng *rng, enum dtype dtype, char *out, size_t count)
{
    size_t width = dtype_width(dtype);
    for (size_t i = 0; i < count;) {
        uint64_t bits = rng_next(rng);
        uint64_t mask = UINT64_MAX >> (64 - 8 * width) >> rng_below(rng, 8 * width);
        const uint64_t forms[] = {bits, bits & mask, bits | mask, bits & ~mask, ~bits | ~mask};
        memcpy(out + i * width, &forms[rng_below(rng, COUNT_OF(forms))], width);
        i += isfinite(float_load(dtype, out + i * width)) != 0;
    }
}

static void compare_with_plain(const struct float_kernels *set, enum dtype dtype, size_t count,
                               size_t skew, struct rng *rng)
{
    char values[ROOM];
    double sums[2][LONGEST + GUARD] = {{0}};
    char out[2][ROOM] = {{0}};
    double total = 0;
    for (uint64_t terms = 1 + rng_below(rng, 3); terms > 0; terms--) {
        double weight = (double)(1 + rng_below(rng, UINT64_C(1) << rng_below(rng, 41)));
        weight *= dtype == DTYPE_F64 ? 0x1p-44 : 1; /* NaN from overflows has no fixed bits. */
        total += weight;
        fill_finite(rng, dtype, values + skew, count);
        float_kernels_plain.accumulate(dtype, sums[0] + skew, values + skew, weight, count);
        set->accumulate(dtype, sums[1] + skew, values + skew, weight, count);
        assert_memory_equal(sums[0], sums[1], sizeof sums[0]);
    }
    float_kernels_plain.finish(dtype, out[0] + skew, sums[0] + skew, total, count);
    set->finish(dtype, out[1] + skew, sums[1] + skew, total, count);
    assert_memory_equal(out[0], out[1], sizeof out[0]);
}

static void compare_packing(const struct float_kernels *set, enum dtype dtype, size_t count,
                            size_t skew, struct rng *rng)
{
    const struct float_kernels *sets[] = {&float_kernels_plain, set};
    char values[ROOM];
    char base[ROOM];
    double halves[LONGEST]; /* Of a unit, so that every other one is a tie. */
    double scale = ldexp(3, (int)rng_below(rng, 240) - 125);
    struct {
        double largest;
        double changes[LONGEST + GUARD];
        int8_t units[LONGEST + GUARD];
        char out[ROOM];
    } made[2];
    memset(made, 0, sizeof made);
    fill_finite(rng, dtype, values + skew, count);
    fill_finite(rng, dtype, base + skew, count);
    for (size_t i = 0; i < count; i++) {
        halves[i] = ((double)rng_below(rng, 509) - 254) * scale / 2;
    }
    for (size_t i = 0; i < 2; i++) {
        made[i].largest =
            sets[i]->subtract(dtype, made[i].changes + skew, values + skew, base + skew, count);
        sets[i]->quantize(made[i].units + skew, halves, scale, count);
        sets[i]->add_units(dtype, made[i].out + skew, base + skew, made[i].units + skew, scale,
                           count);
    }
    assert_memory_equal(&made[0], &made[1], sizeof made[0]);
    if (count > 0) {
        size_t width = dtype_width(dtype);
        memset(values + skew + rng_below(rng, count) * width, 0xFF, width); /* A NaN. */
        for (size_t i = 0; i < 2; i++) {
            assert_true(isinf(sets[i]->subtract(dtype, halves, values + skew, base + skew, count)));
        }
    }
}

static void every_set_gives_the_plain_bytes(void **state)
{
    (void)state;
    struct rng rng = {1};
    const struct float_kernels *set;
    for (size_t index = 1; (set = next_set(&index)) != NULL;) {
        for (enum dtype dtype = 0; dtype_is_float(dtype); dtype++) {
            for (size_t count = 0; count <= LONGEST; count++) {
                for (size_t skew = 0; skew < 8; skew++) {
                    compare_with_plain(set, dtype, count, skew, &rng);
                    compare_packing(set, dtype, count, skew, &rng);
                }
            }
        }
    }
}

static void every_set_finds_each_non_finite_value(void **state)
{
    (void)state;
    static const uint64_t infinities[] = {[DTYPE_F64] = 0x7FF0000000000000,
                                          [DTYPE_F32] = 0x7F800000,
                                          [DTYPE_F16] = 0x7C00,
                                          [DTYPE_BF16] = 0x7F80};
    struct rng rng = {2};
    const struct float_kernels *set;
    for (size_t index = 0; (set = next_set(&index)) != NULL;) {
        for (enum dtype dtype = 0; dtype_is_float(dtype); dtype++) {
            size_t width = dtype_width(dtype);
            for (size_t count = 0; count <= LONGEST; count++) {
                char room[ROOM];
                char *values = (char *)memset(room, 0xFF, sizeof room) + count % 8;
                fill_finite(&rng, dtype, values, count);
                for (size_t i = 0; i < count; i++) {
                    uint64_t bad = infinities[dtype] | (i % 2 == 0 ? 0 : rng_next(&rng));
                    uint64_t largest = infinities[dtype] - 1;
                    assert_true(set->all_finite(dtype, values, count));
                    memcpy(values + i * width, &bad, width);
                    assert_false(set->all_finite(dtype, values, count));
                    memcpy(values + i * width, &largest, width);
                }
                assert_true(set->all_finite(dtype, values, count));
            }
        }
    }
}

/* For each value of a 16-bit format, which is found by stepping from zero: the value, the tie with
 * the next, and the closest doubles on either side of that tie, which rounding twice gets wrong. */
static void check_rounding(const struct float_kernels *set, enum dtype dtype, unsigned per_binade,
                           unsigned infinity, double step)
{
    double value = 0;
    for (unsigned bits = 0; bits < infinity; bits++) {
        step *= bits >= 2 * per_binade && bits % per_binade == 0 ? 2 : 1;
        double tie = value + step / 2;
        double sums[8] = {value, nextafter(tie, 0), tie, nextafter(tie, INFINITY)};
        uint16_t expected[8] = {bits, bits, bits + bits % 2, bits + 1};
        uint16_t same[8];
        for (int i = 0; i < 4; i++) {
            sums[i + 4] = -sums[i];
            expected[i + 4] = expected[i] | 0x8000;
            same[i] = expected[0];
            same[i + 4] = expected[4];
        }
        uint16_t rounded[8];
        set->finish(dtype, rounded, sums, 1, 8);
        REQUIRE(memcmp(rounded, expected, sizeof rounded) == 0, "%s rounds %s %04x wrongly",
                set->name, dtype_name(dtype), bits);
        double widened[8] = {0};
        set->accumulate(dtype, widened, same, 1, 8);
        REQUIRE(widened[3] == value && widened[7] == -value, "%s reads %s %04x wrongly", set->name,
                dtype_name(dtype), bits);
        value += step;
    }
    const double extremes[8] = {INFINITY,     -INFINITY, DBL_MAX, -1e39,
                                DBL_TRUE_MIN, -1e-300,   1e-46,   -0.0};
    const uint16_t expected[8] = {
        infinity, infinity | 0x8000, infinity, infinity | 0x8000, 0, 0x8000, 0, 0x8000};
    uint16_t rounded[8];
    set->finish(dtype, rounded, extremes, 1, 8);
    assert_memory_equal(rounded, expected, sizeof rounded);
    double widened[8] = {0};
    set->accumulate(dtype, widened, expected, 3, 8);
    assert_true(widened[0] == INFINITY && widened[1] == -INFINITY);
}

static void every_set_rounds_sixteen_bits_once(void **state)
{
    (void)state;
    const struct float_kernels *set;
    for (size_t index = 0; (set = next_set(&index)) != NULL;) {
        check_rounding(set, DTYPE_F16, 1024, 0x7C00, 0x1p-24);
        check_rounding(set, DTYPE_BF16, 128, 0x7F80, 0x1p-133);
    }
}

static void no_set_fuses_or_uses_a_reciprocal(void **state)
{
    (void)state;
    const struct float_kernels *set;
    for (size_t index = 0; (set = next_set(&index)) != NULL;) {
        const double tenths[8] = {0.1};
        double sums[8] = {-1, 49};
        double out[8];
        set->accumulate(DTYPE_F64, sums, tenths, 10, 8);
        set->finish(DTYPE_F64, out, sums, 49, 8);
        assert_true(out[0] == 0); /* Fused, the sum would be 2^-54. */
        assert_true(out[1] == 1); /* 49 * (1 / 49) is less. */
    }
}

__extension__ typedef __int128 wide;

static wide integer_of(enum dtype dtype, uint64_t bits)
{
    if (dtype == DTYPE_BOOL) {
        return (bits & 0xFF) != 0;
    }
    wide range = (wide)1 << (8 * dtype_width(dtype));
    wide value = (wide)bits % range;
    return dtype_name(dtype)[0] == 'I' && value >= range / 2 ? value - range : value;
}

/* By the definition: no integer is nearer than the mean, and it is even if one is as near. */
static void integer_means_are_exact(void **state)
{
    (void)state;
    struct rng rng = {3};
    for (enum dtype dtype = DTYPE_I64; dtype < DTYPE_COUNT; dtype++) {
        uint64_t top = UINT64_C(1) << (8 * dtype_width(dtype) - 1);
        for (int trial = 0; trial < 5000; trial++) {
            exact_sum sum = 0;
            wide expected = 0;
            uint64_t total = 0;
            for (uint64_t terms = 1 + rng_below(&rng, 4); terms > 0; terms--) {
                const uint64_t forms[] = {rng_next(&rng), 0, UINT64_MAX, top, top - 1};
                uint64_t bits = forms[rng_below(&rng, COUNT_OF(forms))];
                uint64_t weight = 1 + rng_below(&rng, trial % 2 == 0 ? 2 : LIMIT_EXAMPLES);
                integers_accumulate(dtype, &sum, &bits, weight, 1);
                expected += integer_of(dtype, bits) * weight;
                total += weight;
            }
            uint64_t bits = 0;
            integers_finish(dtype, &bits, &sum, total, 1);
            wide twice_error = 2 * (integer_of(dtype, bits) * total - expected);
            twice_error = twice_error < 0 ? -twice_error : twice_error;
            assert_true(twice_error < total || (twice_error == total && bits % 2 == 0));
            assert_true(dtype != DTYPE_BOOL || bits <= 1);
        }
    }
}

static void the_largest_round_does_not_overflow(void **state)
{
    (void)state;
    const uint64_t total = LIMIT_SITES * LIMIT_EXAMPLES;
    const uint64_t values[] = {UINT64_MAX, INT64_MAX, UINT64_C(1) << 63};
    const enum dtype dtypes[] = {DTYPE_U64, DTYPE_I64};
    for (size_t i = 0; i < COUNT_OF(dtypes); i++) {
        exact_sum sums[3] = {0};
        uint64_t means[3];
        integers_accumulate(dtypes[i], sums, values, total, 3);
        integers_finish(dtypes[i], means, sums, total, 3);
        assert_memory_equal(means, values, sizeof means);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(picks_the_last_supported_set),
        cmocka_unit_test(every_set_gives_the_plain_bytes),
        cmocka_unit_test(every_set_finds_each_non_finite_value),
        cmocka_unit_test(every_set_rounds_sixteen_bits_once),
        cmocka_unit_test(no_set_fuses_or_uses_a_reciprocal),
        cmocka_unit_test(integer_means_are_exact),
        cmocka_unit_test(the_largest_round_does_not_overflow),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
