// The shapes on which every entry is tried. Few fill a vector, and between them they cross each boundary at
// which a tuned kernel cuts its work.
#include "tests/kernels/cases.h"

#include <stddef.h>

#include "base/arith.h"

static const variant LINEAR[] = {
    {{1, 1, 1, 1}, 1, .bare = true},
    {{5, 1, 1, 7}, 10, .act = LK_RELU},
    {{2, 1, 4, 19}, 33, .act = LK_GELU},
    {{7, 1, 1, 48}, 64, .bare = true, .only_first = true},
    {{3, 1, 23, 37}, 113, .act = LK_GELU, .skip_first = true},
    {{9, 1, 1, 601}, 531, .act = LK_RELU},  // several blocks of columns and of k, and two slabs of biases
    {{1201, 1, 1, 21}, 17, .bare = true},   // the weight's gradient resumes its sums twice
};

// More rows than have room for unfinished sums. It is the largest case by far, so only forward has it.
static const variant TALL_LINEAR[] = {{{583, 1, 1, 290}, 241, .bare = true}};

static const variant CONV[] = {
    {{1, 1, 1, 2}, 3, {3, 3, 1, 1}, .bare = true},
    {{2, 7, 6, 1}, 5, {3, 3, 1, 1}, .bare = false},
    {{2, 13, 11, 3}, 18, {7, 7, 2, 3}, .skip_first = true},
    {{1, 9, 10, 3}, 4, {7, 7, 2, 3}, .only_first = true},
    {{3, 5, 4, 17}, 35, {1, 1, 1, 0}, .bare = true},
    {{2, 5, 6, 9}, 7, {1, 1, 2, 0}, .bare = true},  // no tap reaches three pixels in four
    {{2, 8, 7, 16}, 32, {3, 3, 2, 1}, .bare = true},
    {{1, 6, 6, 4}, 6, {2, 2, 2, 0}, .bare = false},
    {{1, 10, 12, 2}, 3, {2, 4, 3, 1}, .bare = false},  // the last row is under no window
    {{1, 4, 3, 5}, 2, {5, 5, 1, 4}, .bare = false},    // mostly padding
    {{1, 4, 5, 70}, 67, {3, 3, 1, 1}, .bare = false},  // blocks of k and of columns end inside a tap
    {{3, 15, 14, 5}, 9, {3, 3, 1, 1}, .bare = true},   // the weight's gradient resumes its sums
};

static const variant ATTENTION[] = {
    {{1, 1, 1, 3}, 1, .bare = true},
    {{2, 1, 5, 6}, 2, .bare = false},
    {{1, 1, 64, 64}, 2, .bare = true},
    {{3, 1, 37, 21}, 1, .bare = false},
    {{1, 1, 203, 10}, 2, .bare = false},  // three blocks of keys
    {{1, 1, 9, LK_MAX_HEAD_WIDTH}, 1, .bare = true},
};

static const variant NORM[] = {
    {{3, 1, 1, 2}, .bare = true},
    {{2, 3, 3, 21}, .act = LK_RELU},
    {{5, 1, 1, 32}, .only_first = true, .other_way = true},
    {{3, 1, 45, 531}, .act = LK_RELU},                   // two slabs, three chunks
    {{3, 31, 33, 9}, .skip_first = true, .bare = true},  // as many chunks as there can be
};

static const variant POOL[] = {
    {{2, 5, 7, 3}, .window = {2, 2, 2, 0}},    {{1, 4, 4, 16}, .window = {3, 3, 1, 2}},
    {{2, 3, 5, 40}, .window = {3, 5, 1, 0}},  // the whole picture
    {{1, 7, 8, 5}, .window = {2, 2, 3, 1}},    {{1, 2, 2, 1}, .window = {2, 2, 2, 0}, .skip_first = true},
    {{3, 17, 16, 35}, .window = {3, 3, 2, 1}},
};

static const variant ELEMENTWISE[] = {
    {{1, 1, 1, 1}, .act = LK_IDENTITY, .skip_first = true},
    {{2, 1, 3, 7}, .act = LK_RELU},
    {{3, 1, 2, 25}, .act = LK_GELU, .in_place = true},
    {{3, 7, 13, 101}, .act = LK_GELU},
};

static const variant TABLE[] = {
    {{1, 1, 1, 1}, 1, .skip_first = true},
    {{2, 1, 9, 5}, 11, .bare = false},
    {{3, 1, 90, 131}, 301, .bare = false},  // pieces of the table end inside a row
};

static const variant LOSS[] = {
    {{3, 1, 1, 1}, .bare = true, .skip_first = true},
    {{7, 1, 1, 10}, .bare = false},
    {{2, 1, 3, 65}, .bare = true},
    {{3, 1, 1, 50257}, .bare = false},
    {{4100, 1, 1, 3}, .bare = true},  // more rows than are scored at once
};

static const variant TREE[] = {
    {{1, 1, 1, LK_BLOCK}, 1, .in_place = false}, {{1, 1, 1, LK_BLOCK}, 1, .in_place = true},
    {{1, 1, 1, LK_BLOCK}, 2, .in_place = true},  {{5, 1, 1, LK_BLOCK}, 7, .in_place = false},
    {{25, 1, 1, LK_BLOCK}, 7, .in_place = true},
};

static const variant UPDATE[] = {
    {{1, 1, 1, LK_BLOCK}, .bare = true},
    {{1, 1, 1, LK_BLOCK}, .not_finite = true},
    {{2, 1, 1, LK_BLOCK}, .other_way = true},
    {{9, 1, 1, LK_BLOCK}, .bare = false},
};

#define CASE(entry, call, variants)                                                                          \
    { #entry, offsetof(lk_kernels, entry), call, variants, LK_COUNT(variants) }

const kernel_case CASES[] = {
    CASE(linear_forward, call_linear_forward, LINEAR),
    CASE(linear_forward, call_linear_forward, TALL_LINEAR),
    CASE(linear_backward, call_linear_backward, LINEAR),
    CASE(conv_forward, call_conv_forward, CONV),
    CASE(conv_backward, call_conv_backward, CONV),
    CASE(attention_forward, call_attention_forward, ATTENTION),
    CASE(attention_backward, call_attention_backward, ATTENTION),
    CASE(batchnorm_moments, call_batchnorm_moments, NORM),
    CASE(batchnorm_forward, call_batchnorm_forward, NORM),
    CASE(batchnorm_backward, call_batchnorm_backward, NORM),
    CASE(layernorm_forward, call_layernorm_forward, NORM),
    CASE(layernorm_backward, call_layernorm_backward, NORM),
    CASE(maxpool_forward, call_maxpool_forward, POOL),
    CASE(maxpool_backward, call_maxpool_backward, POOL),
    CASE(avgpool_forward, call_avgpool_forward, POOL),
    CASE(avgpool_backward, call_avgpool_backward, POOL),
    CASE(activation_forward, call_activation_forward, ELEMENTWISE),
    CASE(activation_backward, call_activation_backward, ELEMENTWISE),
    CASE(add, call_add, ELEMENTWISE),
    CASE(scale, call_scale, ELEMENTWISE),
    CASE(dropout, call_dropout, ELEMENTWISE),
    CASE(embed_forward, call_embed_forward, TABLE),
    CASE(embed_backward, call_embed_backward, TABLE),
    CASE(positions_forward, call_positions_forward, TABLE),
    CASE(positions_backward, call_positions_backward, TABLE),
    CASE(cross_entropy_forward, call_cross_entropy_forward, LOSS),
    CASE(cross_entropy_backward, call_cross_entropy_backward, LOSS),
    CASE(squared_error_forward, call_squared_error_forward, LOSS),
    CASE(squared_error_backward, call_squared_error_backward, LOSS),
    CASE(sum_tree, call_sum_tree, TREE),
    CASE(block_squares, call_block_squares, TREE),
    CASE(judge_step, call_judge_step, UPDATE),
    CASE(adamw, call_adamw, UPDATE),
    CASE(sgd, call_sgd, UPDATE),
    CASE(blend, call_blend, UPDATE),
};
const int CASE_COUNT = LK_COUNT(CASES);
