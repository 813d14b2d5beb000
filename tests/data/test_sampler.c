#include <math.h>

#include "base/random.h"
#include "data/sampler.h"
#include "tests/support.h"

enum { TRIALS = 300, MAX_SIZE = 300 };

static const int64_t TRILLION = INT64_C(1000000000000);

static lk_sampler random_sampler(uint64_t *seed) {
    lk_sampler sampler = {.seed = *seed};
    sampler.dataset_size = draw(seed, 1, MAX_SIZE);
    sampler.epoch_size = draw(seed, 0, 2) ? draw(seed, 1, 3 * sampler.dataset_size) : sampler.dataset_size;
    sampler.shuffle = draw(seed, 0, 3);
    sampler.drop_last = draw(seed, 0, 1);
    sampler.batch = draw(seed, 1, sampler.epoch_size + (sampler.drop_last ? 0 : 5));
    return sampler;
}

static void the_permutation_keeps_its_golden_values(void **state) {
    (void)state;
    const int64_t ten[] = {8, 6, 4, 9, 3, 0, 1, 2, 7, 5}, first_of_60000[] = {35925, 55944, 36810};
    for (int i = 0; i < LK_COUNT(ten); i++) assert_int_equal(lk_permute(1, 10, i), ten[i]);
    for (int i = 0; i < LK_COUNT(first_of_60000); i++)
        assert_int_equal(lk_permute(2, 60000, i), first_of_60000[i]);
    assert_int_equal(lk_permute(3, TRILLION, TRILLION - 1), 758278403546);
}

static void the_stream_keeps_its_golden_values(void **state) {
    (void)state;
    const lk_sampler sampler = {.dataset_size = 7, .epoch_size = 5, .batch = 2, .shuffle = true, .seed = 42};
    const int64_t two_passes[] = {3, 4, 5, 2, 6, 0, 1, 3, 5, 0, 1, 6, 4, 2};
    for (int position = 0; position < LK_COUNT(two_passes); position++) {
        const lk_sample sample = lk_sample_at(&sampler, position);
        assert_int_equal(sample.index, two_passes[position]);
        assert_int_equal(sample.position, position);
        assert_true(sample.training);
    }
    assert_int_equal(lk_sample_at(&sampler, 0).noise, 0xEE50CEECFECF802C);
    assert_int_equal(lk_sample_at(&sampler, 13).noise, 0x162F2B10D023070A);
}

static void every_order_of_four_is_equally_likely(void **state) {
    (void)state;
    enum { ORDERS = 24, EACH = 500 };
    int tally[4 * 4 * 4 * 4] = {0}, seen = 0;
    for (int trial = 0; trial < ORDERS * EACH; trial++) {
        int64_t order = 0;
        for (int i = 0; i < 4; i++) order = 4 * order + lk_permute(lk_random(0, trial), 4, i);
        seen += tally[order]++ == 0;
    }
    assert_int_equal(seen, ORDERS);
    for (int i = 0; i < LK_COUNT(tally); i++)
        if (tally[i] > 0) assert_near(tally[i], EACH, 4 * sqrt(EACH));
}

// So each pass is a permutation, a short epoch reaches all before it repeats any, and a long one repeats
// evenly.
static void no_sample_comes_again_before_all_have_come(void **state) {
    (void)state;
    uint64_t seed = 1;
    for (int trial = 0; trial < TRIALS; trial++) {
        lk_sampler sampler = random_sampler(&seed);
        sampler.drop_last = false;
        int64_t visits[MAX_SIZE] = {0};
        for (int64_t t = 0, trained = 0; trained < 4 * sampler.dataset_size; t++) {
            const lk_range step = lk_step_positions(&sampler, t);
            for (int64_t position = step.begin; position < step.end; position++, trained++) {
                const int64_t index = lk_sample_at(&sampler, position).index;
                assert_in_range(index, 0, sampler.dataset_size - 1);
                assert_int_equal(visits[index]++, trained / sampler.dataset_size);
                if (!sampler.shuffle) assert_int_equal(index, trained % sampler.dataset_size);
            }
        }
    }
}

static void steps_tile_each_epoch_without_padding(void **state) {
    (void)state;
    uint64_t seed = 2;
    for (int trial = 0; trial < TRIALS; trial++) {
        const lk_sampler sampler = random_sampler(&seed);
        const int64_t N = sampler.epoch_size, G = sampler.batch;
        for (int64_t epoch = 0, t = 0, trained = 0; epoch < 3; epoch++) {
            for (int64_t done = 0; done + (sampler.drop_last ? G : 1) <= N; done += G, t++) {
                const lk_range step = lk_step_positions(&sampler, t);
                assert_int_equal(step.begin, epoch * N + done);
                assert_int_equal(lk_length(step), lk_min(G, N - done));
                assert_int_equal(lk_samples_before(&sampler, t), trained);
                trained += lk_length(step);
            }
            assert_int_equal(t, (epoch + 1) * lk_steps_per_epoch(&sampler));
        }
    }
}

static void an_epochs_steps_come_from_its_size_and_the_batch(void **state) {
    (void)state;
    lk_sampler sampler = {.dataset_size = 735936, .epoch_size = 480000, .batch = 48};
    assert_int_equal(lk_steps_per_epoch(&sampler), 10000);
    sampler.epoch_size = 47;
    assert_int_equal(lk_steps_per_epoch(&sampler), 1);
    sampler.drop_last = true;
    assert_int_equal(lk_steps_per_epoch(&sampler), 0);
}

static void huge_data_sets_are_sought_and_shuffled_throughout(void **state) {
    (void)state;
    enum { BATCH = 1000 };
    const int64_t sizes[] = {TRILLION, INT64_MAX};
    for (int i = 0; i < LK_COUNT(sizes); i++) {
        const lk_sampler sampler = {sizes[i], sizes[i], BATCH, .shuffle = true};
        const lk_range step = lk_step_positions(&sampler, TRILLION - 1);
        assert_int_equal(step.begin, (TRILLION - 1) * BATCH);
        double mean = 0;
        for (int64_t position = step.begin; position < step.end; position++) {
            const int64_t index = lk_sample_at(&sampler, position).index;
            assert_in_range(index, 0, sizes[i] - 1);
            mean += (double)index / (double)sizes[i] / BATCH;
        }
        assert_near(mean, 0.5, 0.04);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_permutation_keeps_its_golden_values),
        cmocka_unit_test(the_stream_keeps_its_golden_values),
        cmocka_unit_test(every_order_of_four_is_equally_likely),
        cmocka_unit_test(no_sample_comes_again_before_all_have_come),
        cmocka_unit_test(steps_tile_each_epoch_without_padding),
        cmocka_unit_test(an_epochs_steps_come_from_its_size_and_the_batch),
        cmocka_unit_test(huge_data_sets_are_sought_and_shuffled_throughout),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
