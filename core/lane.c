#include "core/lane.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/error.h"

struct lk_views {  // of one tensor
    lk_view value;
    lk_view sum;                  // its place in the micro-batch's sums
    lk_view first_use, next_use;  // of its gradient: the first stores, the others add
    int uses_seen;
};

lk_status lk_lane_open(lk_lane *lane, int threads, lk_error *err) {
    const lk_net *net = lane->net;
    lane->kernels = &lane->device->kernels;
    const bool opened =
        (lane->stream = lane->device->open_stream(threads, err)) &&
        (lane->arena = lane->device->alloc(net->fixed_bytes + lane->capacity * net->sample_bytes, err)) &&
        (lane->staging = lk_alloc(lane->capacity, (size_t)net->input_bytes, err)) &&
        (lane->views = lk_alloc(net->tensor_count, sizeof *lane->views, err));
    return opened ? LK_OK : err->status;
}

void lk_lane_close(lk_lane *lane) {
    if (!lane->device) return;
    lane->device->close_stream(lane->stream);
    lane->device->free(lane->arena);
    free(lane->staging);
    free(lane->views);
}

double lk_lane_bytes(const lk_net *net, int64_t capacity) {
    return (double)net->fixed_bytes + (double)capacity * (double)(net->sample_bytes + net->input_bytes);
}

static void *staged(const lk_lane *lane, const lk_tensor *input, int64_t row) {
    return lane->staging + input->offset * lane->capacity + row * lk_bytes(input);
}

static lk_status check_ids(const lk_tensor *input, const int32_t *ids, int64_t sample, lk_error *err) {
    for (int64_t i = 0, count = lk_size(input); i < count; i++)
        if (ids[i] < 0 || ids[i] >= input->id_limit)
            return lk_fail(err, LK_ERR_DATA,
                           "data: sample %" PRId64 " has %d in %s, but the model takes 0 to %" PRId64
                           "; correct the data or enlarge the model",
                           sample, ids[i], input->name, input->id_limit - 1);
    return LK_OK;
}

lk_status lk_lane_read(lk_lane *lane, int64_t row, const lk_source *source, const lk_sample *sample,
                       lk_error *err) {
    const lk_net *net = lane->net;
    void *inputs[LK_MAX_INPUTS];
    for (int i = 0; i < net->input_count; i++) inputs[i] = staged(lane, net->inputs[i], row);
    LK_TRY(source->read(source->state, sample, inputs, err));
    for (int i = 0; i < net->input_count; i++)
        if (net->inputs[i]->dtype == LK_I32)
            LK_TRY(check_ids(net->inputs[i], staged(lane, net->inputs[i], row), sample->index, err));
    *(int64_t *)staged(lane, net->positions, row) = sample->position;
    return LK_OK;
}

static lk_view view_of(const lk_tensor *t, int64_t samples) {
    const int64_t *dims = t->shape.dims;
    int count = lk_dim_count(t);
    if (t->role >= LK_ROLE_MOMENT) {
        samples = count > 1 ? *dims++ : 1;
        count -= count > 1;
    }
    lk_view view = {.dtype = t->dtype, .samples = samples, .cols = dims[count - 1]};
    view.width = count > 1 ? dims[count - 2] : 1;
    view.height = count > 2 ? dims[count - 3] : 1;
    view.rows = view.samples * view.height * view.width;
    return view;
}

static lk_view at(lk_view view, void *data, bool add) {
    view.data = data;
    view.add = add;
    return view;
}

// A tied parameter's uses are completed in the arena before they are added, once, to other sums.
static bool completed_apart(const lk_lane *lane, const lk_tensor *t) {
    return t->role == LK_ROLE_PARAMETER && t->has_grad && t->uses > 1 && lane->batch.add;
}

static struct lk_views bind(const lk_lane *lane, const lk_tensor *t) {
    const lk_micro_batch *batch = &lane->batch;
    const lk_view shape = view_of(t, batch->samples);
    struct lk_views v = {0};
    if (t->role < LK_ROLE_MOMENT) {
        char *per_sample = lane->arena + lane->net->fixed_bytes;
        v.value = at(shape, per_sample + t->offset * lane->capacity, false);
        v.first_use = at(shape, per_sample + t->grad_offset * lane->capacity, false);
    } else if (t->role == LK_ROLE_MOMENT) {
        v.value = at(shape, lane->arena + t->offset, false);
    } else {
        v.value = at(shape, lane->weights + t->offset, false);
        if (batch->training ? !t->frozen : t->role == LK_ROLE_TOTALS && batch->sums)
            v.sum = at(shape, batch->sums + t->offset, batch->add);
        v.first_use = completed_apart(lane, t) ? at(shape, lane->arena + t->grad_offset, false) : v.sum;
    }
    v.next_use = at(shape, v.first_use.data, true);
    return v;
}

void lk_lane_begin(lk_lane *lane, const lk_micro_batch *batch) {
    lane->batch = *batch;
    for (int i = 0; i < lane->net->tensor_count; i++) {
        const lk_tensor *t = &lane->net->tensors[i];
        lane->views[i] = bind(lane, t);
        if (t->role == LK_ROLE_INPUT)
            lane->device->upload(lane->stream, lane->views[i].value.data, staged(lane, t, 0),
                                 batch->samples * lk_bytes(t));
    }
}

void lk_lane_forward(lk_lane *lane, lk_range layers) {
    for (int64_t i = layers.begin; i < layers.end; i++)
        lane->net->layers[i].type.forward(lane, lane->net->layers[i].state);
}

lk_status lk_lane_backward(lk_lane *lane, lk_error *err) {
    const lk_net *net = lane->net;
    int next = net->tensor_count - 1;  // tensors stand in the order of their makers
    for (int i = net->layer_count - 1; i >= 0; i--) {
        if (net->layers[i].has_backward) net->layers[i].type.backward(lane, net->layers[i].state);

        // The gradients of all that this layer made are final now.
        for (; next >= 0 && net->tensors[next].maker == i; next--) {
            const lk_tensor *t = &net->tensors[next];
            const struct lk_views *v = &lane->views[next];
            if (t->has_grad && v->uses_seen != t->uses)
                return lk_fail(err, LK_ERR_USAGE,
                               "model: %s has %d uses but got %d gradients; have each layer "
                               "call lk_grad once per input and parameter",
                               t->name, t->uses, v->uses_seen);
            if (completed_apart(lane, t)) lane->kernels->scale(lane->stream, &v->sum, &v->first_use, 1);
        }
    }
    return LK_OK;
}

static struct lk_views *views_of(lk_lane *lane, const lk_tensor *t) {
    return &lane->views[t - lane->net->tensors];
}

const lk_view *lk_value(lk_lane *lane, const lk_tensor *tensor) {
    return tensor ? &views_of(lane, tensor)->value : NULL;
}

const lk_view *lk_upstream(lk_lane *lane, const lk_tensor *output) {
    return output ? &views_of(lane, output)->first_use : NULL;
}

const lk_view *lk_grad(lk_lane *lane, const lk_tensor *tensor) {
    if (!tensor || !tensor->has_grad) return NULL;
    struct lk_views *v = views_of(lane, tensor);
    return v->uses_seen++ ? &v->next_use : &v->first_use;
}

const lk_view *lk_sum(lk_lane *lane, const lk_tensor *tensor) { return &views_of(lane, tensor)->sum; }

bool lk_training(const lk_lane *lane) { return lane->batch.training; }

void lk_pass_gradient(lk_lane *lane, const lk_tensor *term, const lk_tensor *sum) {
    const lk_view *grad = lk_grad(lane, term);
    if (grad) lane->kernels->scale(lane->stream, grad, lk_upstream(lane, sum), 1);
}
