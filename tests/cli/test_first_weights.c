// Starting from weights, and freezing some.
#include "tests/cli/cli.h"

#define PARITY_GPT "cases/parity/gpt-adamw/"

static void init_from_a_checkpoint_takes_its_weights_and_nothing_else(void **state) {
    (void)state;
    lockstep("train cnn.ini --out teacher");
    lockstep("train --data images --init-from teacher/last.safetensors --out run --stop-at 0");
    assert_int_equal(step_of(LAST), 0);
    assert_near(number(stored(LAST, "recipe"), "lr"), 1e-3, 0);

    const tensor_file ours = read_tensor_file(LAST), theirs = read_tensor_file("teacher/last.safetensors");
    const char *name;
    json_t *entry;
    json_object_foreach(ours.header, name, entry) {
        if (strcmp(name, "__metadata__") == 0) continue;
        const tensor a = tensor_in(&ours, name), b = tensor_in(&theirs, name);
        const bool weight = strncmp(name, "model.", 6) == 0;
        for (size_t i = 0; i < a.count; i++) assert_near(a.values[i], weight ? b.values[i] : 0, 0);
    }
}

static void a_resume_does_not_need_the_file_of_first_weights(void **state) {
    (void)state;
    const char *train = "train " PARITY_GPT "recipe.ini --threads 1 --init-from weights.safetensors";
    copy_file("weights.safetensors", PARITY_GPT "first.safetensors");
    lockstep("%s --out whole", train);
    assert_contains(lockstep("%s --out run --stop-at 3", train).err,
                    "from the weights in weights.safetensors");
    assert_int_equal(remove("weights.safetensors"), 0);
    lockstep("%s --out run --resume --stop-at 6", train);
    lockstep("train run/recipe.ini --resume");
    assert_same_run("whole", "run");
}

static void frozen_weights_stay_as_they_were_despite_decay(void **state) {
    (void)state;
    lockstep("train " PARITY_GPT "recipe.ini --freeze wte,h.0 --out run --ranks 2 --stop-at 3");
    lockstep("train --out run --resume");
    assert_near(largest_difference(LAST, PARITY_GPT "first.safetensors", "wte."), 0, 0);
    assert_near(largest_difference(LAST, PARITY_GPT "first.safetensors", "h.0."), 0, 0);
    assert_true(largest_difference(LAST, PARITY_GPT "first.safetensors", "wpe.") > 0);
    assert_true(largest_difference(LAST, PARITY_GPT "first.safetensors", "h.1.") > 0);
}

static void freezing_h_1_leaves_h_10_free(void **state) {
    (void)state;
    lockstep("train gpt.ini --layers 11 --freeze h.1 --stop-at 1");
    const tensor_file file = read_tensor_file(LAST);
    assert_true(tensor_in(&file, "model.h.1.ln_1.weight").values[0] == 1);
    assert_true(tensor_in(&file, "model.h.10.ln_1.weight").values[0] != 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        with_inputs(init_from_a_checkpoint_takes_its_weights_and_nothing_else),
        with_inputs(a_resume_does_not_need_the_file_of_first_weights),
        with_inputs(frozen_weights_stay_as_they_were_despite_decay),
        with_inputs(freezing_h_1_leaves_h_10_free),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
