// Amending a run.
#include "tests/cli/cli.h"

static void an_amendment_is_saved_at_once_with_its_step_and_old_value(void **state) {
    (void)state;
    lockstep("train mlp.ini --stop-at 4");
    const char *amend = "train mlp.ini --resume --amend --lr 0.002 --stop-at 4 --ranks 2";
    assert_contains(lockstep("%s", amend).err, "rate was 0.01 and is now 0.002");
    assert_true(json_equal(field(json_of(lockstep("inspect " LAST " --json").out), "amendments"),
                           json_of("[{\"step\": 4, \"key\": \"lr\", \"old\": 0.01, \"new\": 0.002}]")));

    const char *before = snapshot("run");
    lockstep("%s", amend);
    assert_string_equal(snapshot("run"), before);

    lockstep("train run/recipe.ini --resume --stop-at 6");
    assert_string_equal(column(training_lines("run"), "lr"), "0.01 0.01 0.01 0.01 0.002 0.002");
}

static void a_finished_run_made_longer_follows_the_longer_schedule(void **state) {
    (void)state;
    lockstep("train mlp.ini --schedule linear --steps 4");
    lockstep("train --out run --resume --amend --epochs 2");
    assert_string_equal(column(training_lines("run"), "lr"),
                        "0.01 0.0075 0.005 0.0025 0.006 0.005 0.004 0.003 0.002 0.001");
}

static void an_amendment_keeps_the_old_value_of_a_key_that_it_drops(void **state) {
    (void)state;
    lockstep("train mlp.ini --schedule step --period 4steps --stop-at 3");
    lockstep("train --out run --resume --amend --schedule constant --stop-at 3");
    assert_contains(lockstep("inspect " LAST).out, "# period was 4 until step 3");
}

static void each_amendable_key_needs_amend_and_then_holds(void **state) {
    (void)state;
    static const struct {
        const char *key, *value;
    } changes[] = {{"steps", "20"},     {"lr", "0.5"},        {"schedule", "cosine"},  {"warmup", "2"},
                   {"min-lr", "0.25"},  {"clip", "1.5"},      {"weight-decay", "0.5"}, {"eval-every", "2"},
                   {"early-stop", "9"}, {"micro-batch", "6"}, {"precision", "tf32"}};
    lockstep("train mlp.ini --stop-at 3");
    for (int i = 0; i < LK_COUNT(changes); i++) {
        const char *key = changes[i].key, *value = changes[i].value;
        const char *resume = text_of("train --out run --resume --stop-at 3 --%s %s", key, value);
        assert_refused(resume, text_of("%s: ", key), "--amend");
        lockstep("%s --amend", resume);
        assert_contains(lockstep("inspect " LAST).out, text_of(" %s = %s\n", key, value));
    }
    // The schedule also brought in min-lr, and the warm-up warmup-from.
    assert_int_equal(count_of(stored(LAST, "amendments")), LK_COUNT(changes) + 2);
}

static void an_amendment_is_the_same_with_or_without_its_defaults(void **state) {
    (void)state;
    for (int spelt_out = 0; spelt_out < 2; spelt_out++) {
        lockstep("train mlp.ini --schedule constant --stop-at 3 --out run%d", spelt_out);
        lockstep("train --out run%d --resume --amend --schedule step --period 2 %s", spelt_out,
                 spelt_out ? "--gamma 0.1" : "");
    }
    assert_same_run("run0", "run1");
}

static void a_run_cut_down_to_its_step_gets_its_last_validation_once(void **state) {
    (void)state;
    lockstep("train mlp.ini --stop-at 3");
    lockstep("train --out run --resume --amend --steps 3 --ranks 2");
    lockstep("train --out run --resume --amend --lr 0.5");
    assert_string_equal(column(validation_lines("run"), "step"), "3");
    assert_int_equal(step_of(BEST), 3);
}

static void a_run_made_longer_meets_the_plateaus_of_a_longer_run(void **state) {
    (void)state;
    const char *recipe = "train gpt.ini --lr 0.3 --schedule plateau --patience 0 --gamma 0.8 --eval-every 4";
    lockstep("%s --steps 30 --out straight", recipe);
    assert_true(number(item(training_lines("straight"), -1), "lr") < 0.3);
    for (int steps = 9; steps < 24; steps += 2) {
        lockstep("%s --steps %d --out run%d", recipe, steps, steps);
        lockstep("train --out run%d --resume --amend --steps 30", steps);
        assert_string_equal(column(training_lines(text_of("run%d", steps)), "lr"),
                            column(training_lines("straight"), "lr"));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        with_inputs(an_amendment_is_saved_at_once_with_its_step_and_old_value),
        with_inputs(a_finished_run_made_longer_follows_the_longer_schedule),
        with_inputs(an_amendment_keeps_the_old_value_of_a_key_that_it_drops),
        with_inputs(each_amendable_key_needs_amend_and_then_holds),
        with_inputs(an_amendment_is_the_same_with_or_without_its_defaults),
        with_inputs(a_run_cut_down_to_its_step_gets_its_last_validation_once),
        with_inputs(a_run_made_longer_meets_the_plateaus_of_a_longer_run),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
