// Sums down the columns of a (rows,cols) matrix, for biases and norms. The shape alone cuts the rows into
// chunks, which threads share out. A chunk adds short runs of rows in float, and the runs in double.
#ifndef LK_KERNELS_CPU_TUNED_COLUMNS_H
#define LK_KERNELS_CPU_TUNED_COLUMNS_H

#include "kernels/cpu/tuned/vector.h"

enum { SLAB_COLS = 512, MOST_CHUNKS = 32, RUN_ROWS = 32 };  // wider matrices are taken in slabs

typedef struct vec_pair {
    vec first, second;
} vec_pair;

// Two sums over `rows`, for the columns from `col` on, of which `left` remain.
typedef vec_pair run_fn(const void *job, lk_range rows, int64_t col, int64_t left);

typedef struct column_sums {
    float first[SLAB_COLS], second[SLAB_COLS];  // index 0 is the slab's first column
} column_sums;

typedef double chunk_sums[2][SLAB_COLS];
_Static_assert(MOST_CHUNKS * sizeof(chunk_sums) <= LK_SHARED_FLOATS * sizeof(float), "the chunks must fit");

typedef struct column_job {
    run_fn *sum_run;
    const void *job;
    lk_range rows, slab;
    chunk_sums *chunks;
    int64_t chunk_count;
} column_job;

INLINED void add_to_doubles(double *sums, vec a, bool start) {
    float lanes[LANES];
    v_store(lanes, a);
#pragma omp simd
    for (int i = 0; i < LANES; i++) sums[i] = (start ? 0 : sums[i]) + lanes[i];
}

static void sum_chunks(const void *job, lk_range chunks, float *scratch) {
    (void)scratch;
    const column_job *j = job;
    const int64_t width = lk_length(j->slab);
    for (int64_t chunk = chunks.begin; chunk < chunks.end; chunk++) {
        const lk_range rows = lk_part(j->rows, chunk, j->chunk_count);
        for (int64_t row = rows.begin; row < rows.end; row += RUN_ROWS) {
            for (int64_t i = 0; i < width; i += LANES) {
                const vec_pair run =
                    j->sum_run(j->job, piece_of(rows, row, RUN_ROWS), j->slab.begin + i, width - i);
                add_to_doubles(j->chunks[chunk][0] + i, run.first, row == rows.begin);
                add_to_doubles(j->chunks[chunk][1] + i, run.second, row == rows.begin);
            }
        }
    }
}

static inline lk_range slab_at(int64_t col, int64_t cols) {
    return piece_of((lk_range){0, cols}, col, SLAB_COLS);
}

// The caller has entered the floating-point mode.
static void sum_columns(lk_stream *stream, column_sums *sums, run_fn *sum_run, const void *job, int64_t rows,
                        lk_range slab) {
    const int64_t count = lk_min(MOST_CHUNKS, lk_ceil_div(rows, 2 * RUN_ROWS)), width = lk_length(slab);
    chunk_sums *chunks = (chunk_sums *)stream->shared;
    const column_job split = {sum_run, job, {0, rows}, slab, chunks, count};
    lk_cpu_split(stream, sum_chunks, &split, count, rows / count * width);
    for (int64_t chunk = 1; chunk < count; chunk++)
        for (int which = 0; which < 2; which++)
            for (int64_t i = 0; i < width; i++) chunks[0][which][i] += chunks[chunk][which][i];
    for (int64_t i = 0; i < width; i++) {
        sums->first[i] = (float)chunks[0][0][i];
        sums->second[i] = (float)chunks[0][1][i];
    }
}

static void write_slab_grad(lk_grad_out grad, const float *sums, lk_range slab) {
    if (grad) write_grads(floats_at(grad, slab.begin), sums, lk_length(slab), grad->add);
}

// The job is a view, and the first sum is that of its values.
static vec_pair sum_values(const void *job, lk_range rows, int64_t col, int64_t left) {
    lk_in x = job;
    vec sum = v_all(0);
    for (int64_t r = rows.begin; r < rows.end; r++)
        sum = v_add(sum, v_read(floats_at(x, r * x->cols + col), left));
    return (vec_pair){sum, v_all(0)};
}

static void bias_backward(lk_stream *stream, lk_grad_out dbias, lk_in dy, int64_t cols) {
    ENTER_KERNEL(stream);
    const lk_view terms = {.data = dy->data, .rows = lk_elements(dy) / cols, .cols = cols};
    for (int64_t col = 0; col < cols; col += SLAB_COLS) {
        column_sums sums;
        sum_columns(stream, &sums, sum_values, &terms, terms.rows, slab_at(col, cols));
        write_slab_grad(dbias, sums.first, slab_at(col, cols));
    }
}

#endif
