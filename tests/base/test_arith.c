#include "base/arith.h"
#include "tests/support.h"

static void parts_follow_the_formula_without_overflow(void **state) {
    (void)state;
    __extension__ typedef __int128 wide;
    uint64_t seed = 1;
    for (int trial = 0; trial < 10000; trial++) {
        const int64_t begin = draw(&seed, 0, 1000), length = draw(&seed, 0, trial % 2 ? 20 : INT64_MAX / 2);
        const int64_t n = draw(&seed, 1, trial % 3 ? 9 : INT32_MAX), i = draw(&seed, 0, n - 1);
        const lk_range part = lk_part((lk_range){begin, begin + length}, i, n);
        assert_int_equal(part.begin, begin + (int64_t)((wide)i * length / n));
        assert_int_equal(part.end, begin + (int64_t)((wide)(i + 1) * length / n));
    }
}

static void rounding_up_leaves_multiples_alone(void **state) {
    (void)state;
    assert_int_equal(lk_ceil_div(0, 4), 0);
    assert_int_equal(lk_ceil_div(8, 4), 2);
    assert_int_equal(lk_ceil_div(9, 4), 3);
    assert_int_equal(lk_ceil_div(INT64_MAX, 2), INT64_C(1) << 62);
    assert_int_equal(lk_round_up(8, 4), 8);
    assert_int_equal(lk_round_up(9, 4), 12);
}

static void an_overlap_is_never_negative(void **state) {
    (void)state;
    const lk_range both = lk_overlap((lk_range){2, 7}, (lk_range){5, 9});
    assert_int_equal(both.begin, 5);
    assert_int_equal(both.end, 7);
    assert_int_equal(lk_length(lk_overlap((lk_range){2, 4}, (lk_range){6, 9})), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(parts_follow_the_formula_without_overflow),
        cmocka_unit_test(rounding_up_leaves_multiples_alone),
        cmocka_unit_test(an_overlap_is_never_negative),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
