// x (rows,in), weight (out,in), y (rows,out).
#ifndef LK_KERNELS_CPU_TUNED_LINEAR_H
#define LK_KERNELS_CPU_TUNED_LINEAR_H

#include "kernels/cpu/tuned/columns.h"
#include "kernels/cpu/tuned/product.h"

static void linear_forward(lk_stream *stream, lk_out y, lk_out before_act, lk_in x, lk_in weight, lk_in bias,
                           lk_in residual, lk_activation act) {
    const int64_t out = weight->samples, in = lk_elements(weight) / out, rows = lk_elements(x) / in;
    const operand inputs = {.stored = row_major(x->data, in)};
    const operand weights_t = {.stored = transposed(row_major(weight->data, in))};
    run_product(stream, &(product){rows, out, in, inputs, weights_t, .out = y, .before_act = before_act,
                                   .bias = bias, .residual = residual, .act = act});
}

static void linear_backward(lk_stream *stream, lk_grad_out dx, lk_grad_out dweight, lk_grad_out dbias,
                            lk_in dy, lk_in x, lk_in weight) {
    const int64_t out = weight->samples, in = lk_elements(weight) / out, rows = lk_elements(dy) / out;
    if (dx) {
        const operand grads = {.stored = row_major(dy->data, out)};
        const operand weights = {.stored = row_major(weight->data, in)};
        run_product(stream, &(product){rows, in, out, grads, weights, .out = dx});
    }
    if (dweight) {
        const operand grads_t = {.stored = transposed(row_major(dy->data, out))};
        const operand inputs = {.stored = row_major(x->data, in)};
        run_product(stream, &(product){out, in, rows, grads_t, inputs, .out = dweight});
    }
    if (dbias) bias_backward(stream, dbias, dy, out);
}

#endif
