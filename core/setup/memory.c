#include "core/setup/memory.h"

#include <inttypes.h>

#include "base/machine.h"
#include "core/engine.h"

lk_reduce_shape lk_gradient_shape(const lk_footprint *f) {
    return (lk_reduce_shape){.shards = {f->net->trained_blocks.end, LK_BUCKET_BLOCKS, f->placement->ranks},
                             .leaves = {lk_step_micro_batches(f->plan, 0), lk_step_micro_batches(f->plan, 1)},
                             .native = f->plan->native_reduce};
}

static double bytes_with(const lk_footprint *f, int lanes) {
    const lk_placement *p = f->placement;
    const lk_reduce_shape shape = lk_gradient_shape(f);
    const double block = LK_BLOCK * sizeof(float);
    const double lane = lk_lane_bytes(f->net, f->plan->micro_batch) +
                        (double)p->device.stream_bytes(lanes == 1 ? p->threads : 1);
    double bytes = (double)(f->data_bytes + lk_local_bytes(p->ranks)) +
                   lk_slot_count(&f->plan->optimizer) * (double)shape.shards.blocks * block;
    for (int rank = 0; rank < p->ranks; rank++)
        bytes += (double)f->net->weight_blocks * block + lanes * lane + lk_reducer_bytes(&shape, rank, lanes);
    return bytes;
}

int lk_lanes_that_fit(const lk_footprint *f) {
    const int64_t per_rank = lk_ceil_div(lk_step_micro_batches(f->plan, 0), f->placement->ranks);
    const int lanes = lk_lanes_for(f->net, f->plan->micro_batch, per_rank, f->placement->threads);
    return lanes > 1 && bytes_with(f, lanes) <= (double)lk_machine_memory() ? lanes : 1;
}

double lk_memory_bytes(const lk_footprint *f) { return bytes_with(f, lk_lanes_that_fit(f)); }

lk_size_text lk_describe_bytes(double bytes) {
    static const char *const units[] = {"kB", "MB", "GB", "TB", "PB"};
    int unit = 0;
    for (bytes /= 1000; bytes >= 999.5 && unit < LK_COUNT(units) - 1; bytes /= 1000) unit++;
    lk_size_text out;
    snprintf(out.text, sizeof out.text, "%.3g %s", bytes, units[unit]);
    return out;
}

lk_status lk_check_memory(const lk_footprint *f, lk_error *err) {
    const double needed = lk_memory_bytes(f), available = (double)lk_machine_memory();
    if (needed <= available) return LK_OK;

    // Smaller micro-batches need smaller arenas but a deeper tree, so try each in turn. Leave room for the
    // system.
    lk_plan smaller = *f->plan;
    const lk_footprint tried = {f->net, &smaller, f->placement, f->data_bytes};
    while ((smaller.micro_batch /= 2) > 0)
        if (bytes_with(&tried, 1) <= 0.9 * available)
            return lk_fail(err, LK_ERR_USAGE,
                           "micro-batch: with %" PRId64
                           " the run needs %s of memory, but this machine has %s; "
                           "micro-batch = %" PRId64 " would fit",
                           f->plan->micro_batch, lk_describe_bytes(needed).text,
                           lk_describe_bytes(available).text, smaller.micro_batch);
    return lk_fail(err, LK_ERR_USAGE,
                   "model: the run needs %s of memory, but this machine has %s, and no micro-batch "
                   "would fit; use a smaller model, a shorter context or fewer ranks",
                   lk_describe_bytes(needed).text, lk_describe_bytes(available).text);
}
