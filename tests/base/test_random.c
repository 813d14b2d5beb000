#include <math.h>

#include "base/arith.h"
#include "base/random.h"
#include "tests/support.h"

static void random_gives_splitmix64s_published_outputs(void **state) {
    (void)state;
    const uint64_t outputs[] = {6457827717110365317U, 3203168211198807973U, 9817491932198370423U,
                                4593380528125082431U, 16408922859458223821U};
    for (int i = 0; i < LK_COUNT(outputs); i++) assert_int_equal(lk_random(1234567, i), outputs[i]);
    assert_int_equal(lk_random(0, 0), 0xE220A8397B1DCDAF);
}

static void random32_keeps_its_golden_values(void **state) {
    (void)state;
    const uint64_t key = 0x0123456789ABCDEF;
    assert_int_equal(lk_random32(key, 0), 0xBEC153AD);
    assert_int_equal(lk_random32(key, 1), 0x02067497);
    assert_int_equal(lk_random32(key, UINT32_MAX), 0xFF4B5099);
}

static void keys_keep_their_golden_values(void **state) {
    (void)state;
    assert_int_equal(lk_key(0, ""), 0xE220A8397B1DCDAF);
    assert_int_equal(lk_key(0, "fc.weight"), 0x6E8B4CCAF138003D);
    assert_int_equal(lk_key(7, "fc.weight"), 0x1B92D545F324CEDE);
    assert_int_equal(lk_key(0, "é"), 0x83B1C6A9464ADDC2);  // whether char is signed or not
}

static void uniform_covers_zero_but_not_one(void **state) {
    (void)state;
    assert_near(lk_uniform(0), 0, 0);
    assert_near(lk_uniform(UINT64_C(1) << 63), 0.5, 0);
    assert_near(lk_uniform(UINT64_MAX), 1 - 0x1p-53, 0);
}

static void normal_keeps_its_golden_values(void **state) {
    (void)state;
    assert_near(lk_normal(lk_random(1, 0)), -0x1.bfaf135ac8c32p-1, 0);
    assert_near(lk_normal(lk_random(1, 1)), -0x1.9e981da3870f5p+0, 0);
    assert_near(lk_normal(lk_random(1, 2)), -0x1.8b49a3c2019a5p+0, 0);
    assert_true(isfinite(lk_normal(0)) && isfinite(lk_normal(UINT64_MAX)));
}

static void normal_has_a_normals_moments(void **state) {
    (void)state;
    enum { DRAWS = 200000 };
    const double moments[] = {0, 1, 0, 3}, variances[] = {1, 2, 15, 96};  // of x, x², x³ and x⁴
    double sums[4] = {0};
    for (int i = 0; i < DRAWS; i++) {
        const double x = lk_normal(lk_random(2, i));
        for (int k = 0; k < 4; k++) sums[k] += pow(x, k + 1);
    }
    for (int k = 0; k < 4; k++) assert_near(sums[k] / DRAWS, moments[k], 4 * sqrt(variances[k] / DRAWS));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_gives_splitmix64s_published_outputs),
        cmocka_unit_test(random32_keeps_its_golden_values),
        cmocka_unit_test(keys_keep_their_golden_values),
        cmocka_unit_test(uniform_covers_zero_but_not_one),
        cmocka_unit_test(normal_keeps_its_golden_values),
        cmocka_unit_test(normal_has_a_normals_moments),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
