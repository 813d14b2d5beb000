// What the families of plain kernels share.
#ifndef LK_KERNELS_REFERENCE_COMMON_H
#define LK_KERNELS_REFERENCE_COMMON_H

#include "kernels/reference/rules.h"

// Each family fills its own entries.
void lk_reference_attention(lk_kernels *table);
void lk_reference_conv(lk_kernels *table);
void lk_reference_elementwise(lk_kernels *table);
void lk_reference_embed(lk_kernels *table);
void lk_reference_linear(lk_kernels *table);
void lk_reference_loss(lk_kernels *table);
void lk_reference_norm(lk_kernels *table);
void lk_reference_pool(lk_kernels *table);
void lk_reference_update(lk_kernels *table);

static inline double get(lk_in view, int64_t i) { return ((const float *)view->data)[i]; }
static inline double get_or_zero(lk_in view, int64_t i) { return view ? get(view, i) : 0; }
static inline int64_t get_id(lk_in view, int64_t i) { return ((const int32_t *)view->data)[i]; }
static inline void set(lk_out view, int64_t i, double value) { ((float *)view->data)[i] = (float)value; }

double lk_reference_activate(double x, lk_activation act);
double lk_reference_slope(double x, lk_activation act);  // the activation's derivative

static inline double dropout_factor(const lk_noise *noise, int64_t sample, int64_t row, int64_t col) {
    if (!noise) return 1;
    return noise_factor(noise, noise_row_key(noise, sample, row), (uint32_t)col);
}

// ---- Windows. A pixel is a row of a (B,H,W,C) tensor, and a tap is a place in the window, row by row.

static inline int64_t tap_count(lk_window window) { return window.height * window.width; }

// The pixel of x under `tap` of the window of y's pixel `to`, or -1 in the padding.
static inline int64_t pixel_under(lk_in x, lk_in y, lk_window window, int64_t to, int64_t tap) {
    const int64_t row = to / y->width % y->height * window.stride - window.padding + tap / window.width;
    const int64_t col = to % y->width * window.stride - window.padding + tap % window.width;
    if (row < 0 || row >= x->height || col < 0 || col >= x->width) return -1;
    return (to / (y->height * y->width) * x->height + row) * x->width + col;
}

// The pixel of y whose window has `tap` over x's pixel `from`, or -1 if there is none.
static inline int64_t pixel_over(lk_in x, lk_in y, lk_window window, int64_t from, int64_t tap) {
    const int64_t top = from / x->width % x->height + window.padding - tap / window.width;
    const int64_t left = from % x->width + window.padding - tap % window.width;
    if (top < 0 || left < 0 || top % window.stride != 0 || left % window.stride != 0) return -1;
    const int64_t row = top / window.stride, col = left / window.stride;
    if (row >= y->height || col >= y->width) return -1;
    return (from / (x->height * x->width) * y->height + row) * y->width + col;
}

// A bias gets the sum of its column of dy (rows,cols).
static inline void set_bias_grad(lk_grad_out dbias, lk_in dy, int64_t cols) {
    for (int64_t c = 0; dbias && c < cols; c++) {
        double sum = 0;
        for (int64_t i = c; i < lk_elements(dy); i += cols) sum += get(dy, i);
        set_grad(dbias, c, sum);
    }
}

#endif
