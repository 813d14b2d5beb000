// From the micro-batches' gradients to the new weights. Threads share out the blocks.
#ifndef LK_KERNELS_CPU_TUNED_UPDATE_H
#define LK_KERNELS_CPU_TUNED_UPDATE_H

#include "kernels/cpu/tuned/vector.h"

typedef struct tree_job {
    float *sum;
    const float *const *parts;
    const uint8_t *joins;
    int part_count;
} tree_job;

_Static_assert(LK_MAX_TREE_DEPTH *LK_BLOCK <= LK_SCRATCH_FLOATS, "the stack must fit");

// The stack holds pointers: a part is read where it lies, and a join at depth d writes block d of scratch.
static void sum_tree_blocks(const void *job, lk_range blocks, float *scratch) {
    const tree_job *j = job;
    for (int64_t first = blocks.begin * LK_BLOCK; first < blocks.end * LK_BLOCK; first += LK_BLOCK) {
        const float *stack[LK_MAX_TREE_DEPTH];
        int depth = 0;
        for (int part = 0; part < j->part_count; part++) {
            const float *top = j->parts[part] + first;
            for (int join = 0; join < j->joins[part] && depth > 0; join++) {
                const float *below = stack[--depth];
                const bool is_root = depth == 0 && part == j->part_count - 1;
                float *sum = is_root ? j->sum + first : scratch + depth * LK_BLOCK;
                for (int i = 0; i < LK_BLOCK; i += LANES)
                    v_store(sum + i, v_add(v_load(below + i), v_load(top + i)));
                top = sum;
            }
            stack[depth++] = top;
        }
        if (j->part_count == 1 && j->sum != j->parts[0]) copy_padded(j->sum + first, stack[0], LK_BLOCK);
    }
}

static void sum_tree(lk_stream *stream, float *sum, const float *const *parts, const uint8_t *joins,
                     int part_count, int64_t blocks) {
    const tree_job job = {sum, parts, joins, part_count};
    lk_cpu_split(stream, sum_tree_blocks, &job, blocks, (int64_t)part_count * LK_BLOCK);
}

typedef struct squares_job {
    double *squares;
    const float *x;
} squares_job;

// In double, where the square of a finite float is finite and exact.
static void square_blocks(const void *job, lk_range blocks, float *scratch) {
    (void)scratch;
    const squares_job *j = job;
    for (int64_t block = blocks.begin; block < blocks.end; block++) {
        const float *x = j->x + block * LK_BLOCK;
        double lanes[LANES] = {0}, sum = 0;
        for (int i = 0; i < LK_BLOCK; i += LANES)
#pragma omp simd
            for (int lane = 0; lane < LANES; lane++) lanes[lane] += (double)x[i + lane] * x[i + lane];
        for (int lane = 0; lane < LANES; lane++) sum += lanes[lane];
        j->squares[block] = sum;
    }
}

static void block_squares(lk_stream *stream, double *squares, const float *x, int64_t blocks) {
    lk_cpu_split(stream, square_blocks, &(squares_job){squares, x}, blocks, LK_BLOCK);
}

typedef struct update_job {
    lk_update update;
    lk_update_settings settings;
    lk_step_scalars step;
} update_job;

static void adamw_blocks(const void *job, lk_range blocks, float *scratch) {
    (void)scratch;
    const update_job j = *(const update_job *)job;
    float *weights = j.update.weights, *means = j.update.slots[0], *squares = j.update.slots[1];
    const vec beta1 = v_all(j.settings.betas[0]), rest1 = v_all(j.settings.one_minus_betas[0]);
    const vec beta2 = v_all(j.settings.betas[1]), rest2 = v_all(j.settings.one_minus_betas[1]);
    const vec stride = v_all(-j.step.lr / j.step.adam_correction[0]);
    const vec unbias = v_all(1 / sqrtf(j.step.adam_correction[1]));
    for (int64_t block = blocks.begin; block < blocks.end; block++) {
        const vec decay = v_all(j.update.decays[block] ? -j.step.lr * j.settings.weight_decay : 0);
        for (int64_t i = block * LK_BLOCK; i < (block + 1) * LK_BLOCK; i += LANES) {
            const vec grad = v_mul(v_load(j.update.grads + i), v_all(j.step.grad_scale));
            const vec mean = v_fma(beta1, v_load(means + i), v_mul(rest1, grad));
            const vec square = v_fma(beta2, v_load(squares + i), v_mul(v_mul(rest2, grad), grad));
            const vec size = v_fma(v_sqrt(square), unbias, v_all(j.settings.eps)),
                      weight = v_load(weights + i);
            v_store(means + i, mean);
            v_store(squares + i, square);
            v_store(weights + i, v_fma(stride, v_div(mean, size), v_fma(decay, weight, weight)));
        }
    }
}

static void adamw(lk_stream *stream, const lk_update *update, const lk_update_settings *settings,
                  const lk_step_scalars *step) {
    const update_job job = {*update, *settings, *step};
    if (step->finite) lk_cpu_split(stream, adamw_blocks, &job, update->blocks, 4 * LK_BLOCK);
}

static void sgd_blocks(const void *job, lk_range blocks, float *scratch) {
    (void)scratch;
    const update_job j = *(const update_job *)job;
    float *weights = j.update.weights, *velocities = j.update.slots[0];
    const vec momentum = v_all(j.settings.momentum);
    for (int64_t block = blocks.begin; block < blocks.end; block++) {
        const vec decay = v_all(j.update.decays[block] ? j.settings.weight_decay : 0);
        for (int64_t i = block * LK_BLOCK; i < (block + 1) * LK_BLOCK; i += LANES) {
            const vec weight = v_load(weights + i);
            vec grad = v_fma(decay, weight, v_mul(v_load(j.update.grads + i), v_all(j.step.grad_scale)));
            if (velocities) {
                const vec velocity = v_fma(momentum, v_load(velocities + i), grad);
                v_store(velocities + i, velocity);
                grad = j.settings.nesterov ? v_fma(momentum, velocity, grad) : velocity;
            }
            v_store(weights + i, v_fma(v_all(-j.step.lr), grad, weight));
        }
    }
}

static void sgd(lk_stream *stream, const lk_update *update, const lk_update_settings *settings,
                const lk_step_scalars *step) {
    const update_job job = {*update, *settings, *step};
    if (step->finite) lk_cpu_split(stream, sgd_blocks, &job, update->blocks, 3 * LK_BLOCK);
}

#endif
