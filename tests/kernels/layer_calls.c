// Where a backward pass needs what forward saved, the reference works that out on the host before `launch`.
#include "tests/kernels/backends.h"
#include "tests/kernels/calls.h"

static const float EPS = 1e-3f;

static lk_view *extra_input(trial *t, const variant *v, dims shape) {
    return v->bare ? NULL : input(t, shape);
}

static lk_view *first_gradient(trial *t, const variant *v, dims shape) {
    return v->skip_first ? NULL : gradient(t, shape);
}

static lk_view *later_gradient(trial *t, const variant *v, dims shape) {
    return v->only_first ? NULL : gradient(t, shape);
}

void call_linear_forward(trial *t, const variant *v) {
    const dims out = with_cols(v->x, v->out);
    lk_in x = input(t, v->x);
    lk_in weight = input(t, MATRIX(v->out, v->x.cols));
    lk_in bias = extra_input(t, v, VECTOR(v->out)), residual = extra_input(t, v, out);
    lk_out y = output(t, out), before_act = v->bare ? NULL : output(t, out);
    launch(t);
    t->kernels->linear_forward(t->stream, y, before_act, x, weight, bias, residual, v->act);
}

void call_linear_backward(trial *t, const variant *v) {
    const dims weights = MATRIX(v->out, v->x.cols);
    lk_in dy = input(t, with_cols(v->x, v->out)), x = input(t, v->x), weight = input(t, weights);
    lk_grad_out dx = first_gradient(t, v, v->x), dweight = later_gradient(t, v, weights);
    lk_grad_out dbias = later_gradient(t, v, VECTOR(v->out));
    launch(t);
    t->kernels->linear_backward(t->stream, dx, dweight, dbias, dy, x, weight);
}

static dims windowed(const variant *v, int64_t cols) {
    const lk_window w = v->window;
    return (dims){v->x.samples, (v->x.height + 2 * w.padding - w.height) / w.stride + 1,
                  (v->x.width + 2 * w.padding - w.width) / w.stride + 1, cols};
}

static dims filters(const variant *v) { return (dims){v->out, v->window.height, v->window.width, v->x.cols}; }

void call_conv_forward(trial *t, const variant *v) {
    lk_in x = input(t, v->x), weight = input(t, filters(v)), bias = extra_input(t, v, VECTOR(v->out));
    lk_out y = output(t, windowed(v, v->out));
    launch(t);
    t->kernels->conv_forward(t->stream, y, x, weight, bias, v->window);
}

void call_conv_backward(trial *t, const variant *v) {
    lk_in dy = input(t, windowed(v, v->out)), x = input(t, v->x), weight = input(t, filters(v));
    lk_grad_out dx = first_gradient(t, v, v->x), dweight = later_gradient(t, v, filters(v));
    lk_grad_out dbias = later_gradient(t, v, VECTOR(v->out));
    launch(t);
    t->kernels->conv_backward(t->stream, dx, dweight, dbias, dy, x, weight, v->window);
}

static lk_in stream_positions(trial *t) {
    static const int64_t positions[] = {7, INT64_C(1) << 40, 3};
    return other_data(t, INPUT, BITS, positions, sizeof positions);
}

static lk_noise noise_at(lk_in positions) {
    return (lk_noise){positions->data, 0x123456789ABCDEF, 3U << 30, 4};
}
#define DROPOUT(v, positions) ((v)->bare ? NULL : (lk_noise[]){noise_at(positions)})

static dims per_query(const variant *v) { return (dims){v->x.samples, 1, v->out, v->x.width}; }

void call_attention_forward(trial *t, const variant *v) {
    lk_in qkv = input(t, with_cols(v->x, 3 * v->x.cols)), positions = stream_positions(t);
    lk_out y = output(t, v->x), log_sums = output(t, per_query(v));
    launch(t);
    t->kernels->attention_forward(t->stream, y, log_sums, qkv, v->out, DROPOUT(v, positions));
}

void call_attention_backward(trial *t, const variant *v) {
    const dims triple = with_cols(v->x, 3 * v->x.cols);
    lk_in dy = input(t, v->x), qkv = input(t, triple), positions = stream_positions(t);
    lk_in y = input(t, v->x), log_sums = input(t, per_query(v));
    lk_out dqkv = output(t, triple);
    backend(0)->kernels.attention_forward(NULL, y, log_sums, qkv, v->out, DROPOUT(v, positions));
    launch(t);
    t->kernels->attention_backward(t->stream, dqkv, dy, y, log_sums, qkv, v->out, DROPOUT(v, positions));
}

void call_batchnorm_moments(trial *t, const variant *v) {
    lk_in x = input(t, v->x);
    lk_out mean = output(t, VECTOR(x->cols)), var = output(t, VECTOR(x->cols));
    launch(t);
    t->kernels->batchnorm_moments(t->stream, mean, var, x);
}

void call_batchnorm_forward(trial *t, const variant *v) {
    const dims channels = VECTOR(v->x.cols);
    lk_in x = input(t, v->x), mean = input(t, channels), var = positive(input(t, channels));
    lk_in gain = input(t, channels), bias = input(t, channels), residual = extra_input(t, v, v->x);
    lk_out y = output(t, v->x);
    launch(t);
    t->kernels->batchnorm_forward(t->stream, y, x, mean, var, gain, bias, residual, EPS, v->act == LK_RELU);
}

void call_batchnorm_backward(trial *t, const variant *v) {
    const dims channels = VECTOR(v->x.cols);
    lk_in dy = input(t, v->x), x = input(t, v->x), relu_y = v->act == LK_RELU ? coarse(input(t, v->x)) : NULL;
    lk_in mean = input(t, channels), var = positive(input(t, channels)), gain = input(t, channels);
    lk_grad_out dx = first_gradient(t, v, v->x), dresidual = later_gradient(t, v, v->x);
    lk_grad_out dgain = later_gradient(t, v, channels), dbias = later_gradient(t, v, channels);
    launch(t);
    t->kernels->batchnorm_backward(t->stream, dx, dresidual, dgain, dbias, dy, relu_y, x, mean, var, gain,
                                   EPS, v->other_way);
}

void call_layernorm_forward(trial *t, const variant *v) {
    lk_in x = input(t, v->x), gain = input(t, VECTOR(x->cols)), bias = extra_input(t, v, VECTOR(x->cols));
    lk_out y = output(t, v->x), stats = output(t, MATRIX(x->rows, 2));
    launch(t);
    t->kernels->layernorm_forward(t->stream, y, stats, x, gain, bias, EPS);
}

void call_layernorm_backward(trial *t, const variant *v) {
    const dims channels = VECTOR(v->x.cols);
    lk_in dy = input(t, v->x), x = input(t, v->x), gain = input(t, channels);
    lk_in stats = input(t, MATRIX(x->rows, 2));
    lk_grad_out dx = first_gradient(t, v, v->x);
    lk_grad_out dgain = later_gradient(t, v, channels), dbias = later_gradient(t, v, channels);
    launch(t);
    t->kernels->layernorm_backward(t->stream, dx, dgain, dbias, dy, x, gain, stats);
}

void call_maxpool_forward(trial *t, const variant *v) {
    lk_in x = coarse(input(t, v->x));
    lk_out y = output(t, windowed(v, x->cols)), winners = integers(t, OUTPUT, windowed(v, x->cols));
    launch(t);
    t->kernels->maxpool_forward(t->stream, y, winners, x, v->window);
}

void call_maxpool_backward(trial *t, const variant *v) {
    const dims pooled = windowed(v, v->x.cols);
    lk_in dy = input(t, pooled), x = input(t, v->x), y = input(t, pooled),
          winners = integers(t, INPUT, pooled);
    lk_grad_out dx = first_gradient(t, v, v->x);
    backend(0)->kernels.maxpool_forward(NULL, y, winners, x, v->window);
    launch(t);
    t->kernels->maxpool_backward(t->stream, dx, dy, winners, v->window);
}

void call_avgpool_forward(trial *t, const variant *v) {
    lk_in x = input(t, v->x);
    lk_out y = output(t, windowed(v, x->cols));
    launch(t);
    t->kernels->avgpool_forward(t->stream, y, x, v->window);
}

void call_avgpool_backward(trial *t, const variant *v) {
    lk_in dy = input(t, windowed(v, v->x.cols));
    lk_grad_out dx = first_gradient(t, v, v->x);
    launch(t);
    t->kernels->avgpool_backward(t->stream, dx, dy, v->window);
}

static lk_view *source(trial *t, const variant *v) { return floats(t, v->in_place ? STATE : INPUT, v->x); }

void call_activation_forward(trial *t, const variant *v) {
    lk_in x = source(t, v);
    lk_out y = v->in_place ? x : output(t, v->x);
    launch(t);
    t->kernels->activation_forward(t->stream, y, x, v->act);
}

void call_activation_backward(trial *t, const variant *v) {
    lk_in dy = source(t, v), x = input(t, v->x);
    lk_grad_out dx = v->in_place ? dy : first_gradient(t, v, v->x);
    launch(t);
    t->kernels->activation_backward(t->stream, dx, dy, x, v->act);
}

void call_add(trial *t, const variant *v) {
    lk_in a = source(t, v), b = input(t, v->x);
    lk_out y = v->in_place ? a : output(t, v->x);
    launch(t);
    t->kernels->add(t->stream, y, a, b);
}

void call_scale(trial *t, const variant *v) {
    lk_in x = coarse(source(t, v));
    lk_grad_out y = v->in_place ? x : first_gradient(t, v, v->x);
    launch(t);
    t->kernels->scale(t->stream, y, x, -0.3f);
}

void call_dropout(trial *t, const variant *v) {
    lk_in x = input(t, v->x), positions = stream_positions(t);
    lk_grad_out y = first_gradient(t, v, v->x);
    launch(t);
    t->kernels->dropout(t->stream, y, x, DROPOUT(v, positions));
}

void call_embed_forward(trial *t, const variant *v) {
    lk_in table = input(t, MATRIX(v->out, v->x.cols));
    lk_in ids = ids_below(t, MATRIX(v->x.samples, v->x.width), v->out);
    lk_out y = output(t, v->x);
    launch(t);
    t->kernels->embed_forward(t->stream, y, ids, table);
}

void call_embed_backward(trial *t, const variant *v) {
    lk_in dy = input(t, v->x), ids = ids_below(t, MATRIX(v->x.samples, v->x.width), v->out);
    lk_grad_out dtable = first_gradient(t, v, MATRIX(v->out, v->x.cols));
    launch(t);
    t->kernels->embed_backward(t->stream, dtable, dy, ids);
}

void call_positions_forward(trial *t, const variant *v) {
    lk_in x = input(t, v->x), table = input(t, MATRIX(v->out, v->x.cols));
    lk_out y = output(t, v->x);
    launch(t);
    t->kernels->positions_forward(t->stream, y, x, table);
}

void call_positions_backward(trial *t, const variant *v) {
    lk_in dy = input(t, v->x);
    lk_grad_out dtable = first_gradient(t, v, MATRIX(v->out, v->x.cols));
    launch(t);
    t->kernels->positions_backward(t->stream, dtable, dy);
}
