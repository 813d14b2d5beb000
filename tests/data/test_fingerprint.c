#include <stdlib.h>

#include "data/fingerprint.h"
#include "tests/support.h"

static void fingerprints_keep_their_golden_values(void **state) {
    (void)state;
    assert_int_equal(lk_fingerprint(0, "", 0), 0xA706DD2F4D197E6F);
    assert_int_equal(lk_fingerprint(0, "lockstep", 8), 0xAB4048D7783A03C2);
    assert_int_equal(lk_fingerprint(lk_fingerprint(0, "lock", 4), "step", 4), 0xC6D529614FE4ADED);
}

static void large_data_is_covered_whole_and_then_by_a_sample(void **state) {
    (void)state;
    enum { WHOLE = 256 << 20, SAMPLED = 300 << 20, AFTER_FIRST_BLOCK = 64 << 10 };
    uint8_t *bytes = calloc(SAMPLED, 1);
    if (!bytes) abort();
    bytes[0] = 1;
    bytes[SAMPLED - 1] = 2;
    const uint64_t whole = lk_fingerprint(0, bytes, WHOLE);
    bytes[AFTER_FIRST_BLOCK] = 3;
    assert_int_not_equal(lk_fingerprint(0, bytes, WHOLE), whole);
    assert_int_equal(lk_fingerprint(0, bytes, SAMPLED), 0x7FF9DD9C97F1EF32);
    free(bytes);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(fingerprints_keep_their_golden_values),
        cmocka_unit_test(large_data_is_covered_whole_and_then_by_a_sample),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
