#include "base/arith.h"
#include "base/error.h"
#include "sched/duration.h"
#include "tests/support.h"

static const lk_time_scale TEXT_RUN = {
    .steps_per_epoch = 7, .samples_per_step = 48, .tokens_per_sample = 64, .total_steps = 100};

static lk_status convert(int64_t *steps, const char *text, const lk_time_scale *scale, lk_error *err) {
    lk_duration duration;
    LK_TRY(lk_duration_parse(&duration, text, err));
    return lk_duration_steps(steps, duration, scale, err);
}

static int64_t steps_of(const char *text, const lk_time_scale *scale) {
    int64_t steps = -1;
    lk_error err;
    assert_ok(convert(&steps, text, scale, &err), &err);
    return steps;
}

static const char *refusal_of(const char *text, const lk_time_scale *scale) {
    int64_t steps;
    lk_error err;
    assert_int_equal(convert(&steps, text, scale, &err), LK_ERR_USAGE);
    return text_of("%s", err.message);
}

static void every_form_becomes_whole_steps(void **state) {
    (void)state;
    const struct {
        const char *text;
        int64_t steps;
    } cases[] = {
        {"100", 100},
        {"100steps", 100},
        {"1step", 1},
        {"0", 0},
        {"0epochs", 0},
        {"007", 7},
        {"1.5", 2},
        {"5 epochs", 35},
        {"1epoch", 7},
        {"0.5epochs", 4},
        {".5epochs", 4},
        {"2.epochs", 14},
        {" 2 EPOCHS ", 14},
        {"1e1epochs", 70},
        {"48000samples", 1000},
        {"48001samples", 1001},
        {"1e10tokens", 3255209},
        {"3072Tokens", 1},
        {"10%", 10},
        {"0.1%", 1},
        {"250%", 250},
        {"2.5E+2", 250},
        {"1e-99", 1},
        {"0e99", 0},
        {"1e12", LK_MAX_STEPS},
    };
    for (int i = 0; i < LK_COUNT(cases); i++)
        assert_int_equal(steps_of(cases[i].text, &TEXT_RUN), cases[i].steps);
}

// In binary floating point, 0.07 · 100 is above 7 and would round up to 8.
static void decimals_are_exact(void **state) {
    (void)state;
    const lk_time_scale hundreds = {.steps_per_epoch = 100, .total_steps = 100};
    for (int n = 0; n < 1000; n++) {
        assert_int_equal(steps_of(text_of("%d%%", n), &hundreds), n);
        assert_int_equal(steps_of(text_of("%d.%02depochs", n / 100, n % 100), &hundreds), n);
    }
    assert_int_equal(steps_of("7.00000000000000001%", &hundreds), 8);
    const lk_time_scale longest = {.total_steps = LK_MAX_STEPS};
    assert_int_equal(steps_of("33.3333333333333333%", &longest), 333333333334);
}

static void a_duration_keeps_its_unit_and_amount(void **state) {
    (void)state;
    const struct {
        const char *text;
        lk_unit unit;
        double amount;
    } cases[] = {
        {"12", LK_NO_UNIT, 12},          {"12steps", LK_STEPS, 12}, {"0.3epochs", LK_EPOCHS, 0.3},
        {"1e10tokens", LK_TOKENS, 1e10}, {"30s", LK_SECONDS, 30},   {"10min", LK_SECONDS, 600},
        {"1.5H", LK_SECONDS, 5400},
    };
    for (int i = 0; i < LK_COUNT(cases); i++) {
        lk_duration duration;
        lk_error err;
        assert_ok(lk_duration_parse(&duration, cases[i].text, &err), &err);
        assert_int_equal(duration.unit, cases[i].unit);
        assert_near(lk_duration_amount(duration), cases[i].amount, 0);
    }
}

static void junk_is_refused(void **state) {
    (void)state;
    const char *junk[] = {"",    ".",    "epochs", "1e", "1e+", "1..2", "1,000", "5 epochs long",
                          "5ep", "0x10", "nan"};
    for (int i = 0; i < LK_COUNT(junk); i++)
        assert_contains(refusal_of(junk[i], &TEXT_RUN), text_of("\"%s\" is not a duration; write", junk[i]));
    assert_contains(refusal_of("-1epochs", &TEXT_RUN), "is negative; give 0 or more");
}

static void too_much_is_refused(void **state) {
    (void)state;
    const char *too_long[] = {"1234567890123456789", "1e100", "1e-100", "1e99999999999999999999",
                              "999999999999999999h"};
    for (int i = 0; i < LK_COUNT(too_long); i++)
        assert_contains(refusal_of(too_long[i], &TEXT_RUN), "too many digits");
    assert_contains(refusal_of("1000000000001", &TEXT_RUN),
                    "1000000000001 steps, but a run has at most 1000000000000");
    assert_contains(refusal_of("1e99epochs", &TEXT_RUN), "7e+99 steps");
}

static void a_unit_without_meaning_is_refused(void **state) {
    (void)state;
    const lk_time_scale images = {.steps_per_epoch = 7, .samples_per_step = 48};
    assert_contains(refusal_of("1e6tokens", &images), "only text has tokens; give steps");
    assert_contains(refusal_of("10%", &images), "share of the run's length");
    assert_contains(refusal_of("10min", &TEXT_RUN), "a time");
    assert_contains(refusal_of("1epoch", &(lk_time_scale){0}), "an epoch has no length");
    assert_contains(refusal_of("1sample", &(lk_time_scale){0}), "samples have no meaning");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_form_becomes_whole_steps),
        cmocka_unit_test(decimals_are_exact),
        cmocka_unit_test(a_duration_keeps_its_unit_and_amount),
        cmocka_unit_test(junk_is_refused),
        cmocka_unit_test(too_much_is_refused),
        cmocka_unit_test(a_unit_without_meaning_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
