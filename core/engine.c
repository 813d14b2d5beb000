#include "core/engine.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "base/error.h"

lk_status lk_engine_open(lk_engine *e, lk_error *err) {
    lk_worker *w = &e->worker;
    if (!(w->stream = w->device->open_stream(e->threads, err)) ||
        !(e->weights = w->device->alloc(e->net->weight_blocks * LK_BLOCK * (int64_t)sizeof(float), err)) ||
        !(e->step = w->device->alloc(sizeof *e->step, err)) ||
        !(e->lanes = lk_alloc(w->lanes, sizeof *e->lanes, err)) ||
        !(w->lane_streams = lk_alloc(w->lanes, sizeof(lk_stream *), err)))
        return err->status;
    for (int i = 0; i < w->lanes; i++) {
        e->lanes[i] = (lk_lane){.net = e->net,
                                .device = w->device,
                                .weights = e->weights,
                                .step = e->step,
                                .capacity = e->micro_batch};
        LK_TRY(lk_lane_open(&e->lanes[i], w->lanes == 1 ? e->threads : 1, err));
        w->lane_streams[i] = e->lanes[i].stream;
    }
    return LK_OK;
}

void lk_engine_close(lk_engine *e) {
    const lk_worker *w = &e->worker;
    if (!w->stream) return;
    for (int i = 0; e->lanes && i < w->lanes; i++) lk_lane_close(&e->lanes[i]);
    free(e->lanes);
    free(w->lane_streams);
    w->device->free(e->step);
    w->device->free(e->weights);
    w->device->close_stream(w->stream);
}

// A micro-batch per thread needs no waiting between layers, but each lane has its own arena and sums.
// So a large model, or too few micro-batches, gets one lane whose kernels share the threads.
int lk_lanes_for(const lk_net *net, int64_t micro_batch, int64_t micro_batches_per_rank, int threads) {
    const double bytes =
        lk_lane_bytes(net, micro_batch) + (double)net->trained_blocks.end * LK_BLOCK * sizeof(float);
    const bool small = bytes <= 128e6, enough = 2 * micro_batches_per_rank >= threads;
    return small && enough ? (int)lk_min(threads, micro_batches_per_rank) : 1;
}

int64_t lk_micro_batches(const lk_engine *e, const lk_batch *batch) {
    return lk_ceil_div(lk_length(batch->positions), e->micro_batch);
}

lk_status lk_engine_load(const lk_engine *e, lk_lane *lane, const lk_batch *batch, int64_t leaf, float *sums,
                         bool add, lk_error *err) {
    const lk_range own = lk_part(batch->positions, leaf, lk_micro_batches(e, batch));
    for (int64_t q = own.begin; q < own.end; q++) {
        const lk_sample sample =
            batch->sampler ? lk_sample_at(batch->sampler, q) : (lk_sample){.index = q, .position = q};
        LK_TRY(lk_lane_read(lane, q - own.begin, batch->source, &sample, err));
        if (batch->loaded) batch->loaded[q - batch->positions.begin] = sample.index;
    }
    lk_lane_begin(lane, &(lk_micro_batch){.samples = lk_length(own),
                                          .step_samples = lk_length(batch->positions),
                                          .training = batch->sampler != NULL,
                                          .smoothing = batch->smoothing,
                                          .sums = sums,
                                          .add = add});
    return LK_OK;
}

typedef struct job {
    const lk_engine *engine;
    const lk_batch *batch;
} job;

static lk_status compute_leaf(void *context, int lane_number, int64_t leaf, float *sums, bool add,
                              lk_error *err) {
    const job *j = context;
    lk_lane *lane = &j->engine->lanes[lane_number];
    LK_TRY(lk_engine_load(j->engine, lane, j->batch, leaf, sums, add, err));
    lk_lane_forward(lane, (lk_range){0, lane->net->layer_count});
    return lk_training(lane) ? lk_lane_backward(lane, err) : LK_OK;
}

lk_status lk_engine_sum(const lk_engine *e, lk_reducer *reducer, const lk_batch *batch, lk_error *err) {
    if (batch->loaded) memset(batch->loaded, -1, (size_t)lk_length(batch->positions) * sizeof *batch->loaded);
    return lk_reduce(reducer, lk_micro_batches(e, batch), compute_leaf, &(job){e, batch}, err);
}

lk_status lk_engine_fetch(const lk_engine *e, void *to_host, const void *from_device, int64_t bytes,
                          lk_error *err) {
    e->worker.device->download(e->worker.stream, to_host, from_device, bytes);
    return e->worker.device->wait(e->worker.stream, err);
}

lk_reduce_shape lk_scoring_shape(const lk_engine *e, const lk_source *source) {
    return (lk_reduce_shape){.shards = {1, 1, e->worker.comm->ranks},
                             .leaves = {lk_ceil_div(source->count, e->micro_batch)}};
}

lk_status lk_engine_score(const lk_engine *e, lk_reducer *reducer, const lk_source *source, lk_score *score,
                          lk_error *err) {
    float totals[2];
    LK_TRY(lk_engine_sum(e, reducer, &(lk_batch){.source = source, .positions = {0, source->count}}, err));
    LK_TRY(lk_engine_fetch(e, totals, reducer->total, sizeof totals, err));
    *score =
        (lk_score){totals[0], totals[1] / ((double)source->count * (double)e->net->targets), source->count};
    return LK_OK;
}
