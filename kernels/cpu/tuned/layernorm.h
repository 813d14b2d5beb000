// Layer norm over each row of x (rows,C). n stands for the normalised values, and dn for dy·gain.
#ifndef LK_KERNELS_CPU_TUNED_LAYERNORM_H
#define LK_KERNELS_CPU_TUNED_LAYERNORM_H

#include "kernels/cpu/tuned/columns.h"

typedef struct layernorm_job {
    lk_in x, gain, bias, dy, stats;
    lk_grad_out out;  // y or dx
    float eps;
} layernorm_job;

INLINED vec v_normalised(const float *x, const float stats[2], int64_t left) {
    return v_mul(v_sub(v_read(x, left), v_all(stats[0])), v_all(stats[1]));
}

static inline void measure_row(float stats[2], const float *x, int64_t C, float eps) {
    vec sum = v_all(0), squares = v_all(0);
    for (int64_t c = 0; c < C; c += LANES) sum = v_add(sum, v_read(x + c, C - c));
    const float mean = v_sum(sum) / (float)C;
    for (int64_t c = 0; c < C; c += LANES) {
        const vec deviation = v_pad(v_sub(v_read(x + c, C - c), v_all(mean)), C - c, 0);
        squares = v_fma(deviation, deviation, squares);
    }
    stats[0] = mean;
    stats[1] = 1 / sqrtf(v_sum(squares) / (float)C + eps);
}

static void normalise_rows(const void *job, lk_range rows, float *scratch) {
    (void)scratch;
    const layernorm_job *j = job;
    const int64_t C = j->x->cols;
    const float *gain = j->gain->data, *bias = floats_at(j->bias, 0);
    for (int64_t r = rows.begin; r < rows.end; r++) {
        const float *x = floats_at(j->x, r * C);
        float *y = floats_at(j->out, r * C), *stats = floats_at(j->stats, 2 * r);
        measure_row(stats, x, C, j->eps);
        for (int64_t c = 0; c < C; c += LANES) {
            const vec shift = bias ? v_read(bias + c, C - c) : v_all(0);
            v_write(y + c, v_fma(v_normalised(x + c, stats, C - c), v_read(gain + c, C - c), shift), C - c);
        }
    }
}

static void layernorm_forward(lk_stream *stream, lk_out y, lk_out stats, lk_in x, lk_in gain, lk_in bias,
                              float eps) {
    const layernorm_job job = {x, gain, bias, .stats = stats, .out = y, .eps = eps};
    lk_cpu_split(stream, normalise_rows, &job, x->rows, x->cols);
}

// dx = (dn - mean(dn) - n·mean(dn·n)) / std
static void layernorm_input_grads(const void *job, lk_range rows, float *scratch) {
    (void)scratch;
    const layernorm_job *j = job;
    const int64_t C = j->x->cols;
    const float *gain = j->gain->data;
    for (int64_t r = rows.begin; r < rows.end; r++) {
        const float *x = floats_at(j->x, r * C), *dy = floats_at(j->dy, r * C),
                    *stats = floats_at(j->stats, 2 * r);
        float *dx = floats_at(j->out, r * C);
        vec sum = v_all(0), products = v_all(0);
        for (int64_t c = 0; c < C; c += LANES) {
            const vec dn = v_mul(v_read(dy + c, C - c), v_read(gain + c, C - c));
            sum = v_add(sum, dn);
            products = v_fma(dn, v_normalised(x + c, stats, C - c), products);
        }
        const vec offset = v_all(v_sum(sum) / (float)C), slope = v_all(v_sum(products) / (float)C);
        for (int64_t c = 0; c < C; c += LANES) {
            const vec dn = v_mul(v_read(dy + c, C - c), v_read(gain + c, C - c));
            const vec direct = v_sub(dn, v_fma(v_normalised(x + c, stats, C - c), slope, offset));
            v_write_grad(dx + c, v_mul(direct, v_all(stats[1])), C - c, j->out->add);
        }
    }
}

// Of dy·n, and of dy.
static vec_pair sum_layernorm_grads(const void *job, lk_range rows, int64_t col, int64_t left) {
    const layernorm_job *j = job;
    vec dgain = v_all(0), dbias = v_all(0);
    for (int64_t r = rows.begin; r < rows.end; r++) {
        const int64_t at = r * j->x->cols + col;
        const vec dy = v_read(floats_at(j->dy, at), left);
        dgain = v_fma(dy, v_normalised(floats_at(j->x, at), floats_at(j->stats, 2 * r), left), dgain);
        dbias = v_add(dbias, dy);
    }
    return (vec_pair){dgain, dbias};
}

static void layernorm_backward(lk_stream *stream, lk_grad_out dx, lk_grad_out dgain, lk_grad_out dbias,
                               lk_in dy, lk_in x, lk_in gain, lk_in stats) {
    ENTER_KERNEL(stream);
    const layernorm_job job = {x, gain, .dy = dy, .stats = stats, .out = dx};
    if (dx) lk_cpu_split(stream, layernorm_input_grads, &job, x->rows, x->cols);
    for (int64_t col = 0; (dgain || dbias) && col < x->cols; col += SLAB_COLS) {
        const lk_range slab = slab_at(col, x->cols);
        column_sums sums;
        sum_columns(stream, &sums, sum_layernorm_grads, &job, x->rows, slab);
        write_slab_grad(dgain, sums.first, slab);
        write_slab_grad(dbias, sums.second, slab);
    }
}

#endif
