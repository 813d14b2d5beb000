// For each entry of the kernel table, a function that makes its tensors and calls it. The first tensor that
// each makes is one whose NaN must reach an output.
#ifndef TESTS_KERNELS_CALLS_H
#define TESTS_KERNELS_CALLS_H

#include "tests/kernels/trial.h"

// Each entry reads the members that it needs.
typedef struct variant {
    dims x;
    int64_t out;  // outputs, channels, heads, table rows or parts
    lk_window window;
    lk_activation act;
    bool bare;        // without bias, residual, dropout, smoothing, clipping or momentum
    bool only_first;  // without the gradients after the first
    bool skip_first;  // without the first gradient
    bool in_place;    // an output shares its data with an input
    bool other_way;   // fixed moments; Nesterov's momentum
    bool not_finite;  // the step must be left out
} variant;

typedef void call_fn(trial *t, const variant *v);

// layer_calls.c
call_fn call_linear_forward, call_linear_backward, call_conv_forward, call_conv_backward;
call_fn call_attention_forward, call_attention_backward;
call_fn call_batchnorm_moments, call_batchnorm_forward, call_batchnorm_backward;
call_fn call_layernorm_forward, call_layernorm_backward;
call_fn call_maxpool_forward, call_maxpool_backward, call_avgpool_forward, call_avgpool_backward;
call_fn call_activation_forward, call_activation_backward, call_add, call_scale, call_dropout;
call_fn call_embed_forward, call_embed_backward, call_positions_forward, call_positions_backward;

// step_calls.c
call_fn call_cross_entropy_forward, call_cross_entropy_backward;
call_fn call_squared_error_forward, call_squared_error_backward;
call_fn call_sum_tree, call_block_squares, call_judge_step, call_adamw, call_sgd, call_blend;

static inline dims with_cols(dims shape, int64_t cols) {
    shape.cols = cols;
    return shape;
}

// Few distinct values, so that maxima are tied.
static inline lk_view *coarse(lk_view *view) {
    float *values = view->data;
    for (int64_t i = 0; i < lk_elements(view); i++) values[i] = (float)(int)(values[i] * 2);
    return view;
}

static inline lk_view *positive(lk_view *view) {
    float *values = view->data;
    for (int64_t i = 0; i < lk_elements(view); i++) values[i] = 0.1f + values[i] * values[i];
    return view;
}

#endif
