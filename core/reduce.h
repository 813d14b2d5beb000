// Adds up a step's micro-batches over lanes and ranks, in the order of core/tree.h:
// 1. each lane sums the largest subtrees within its share of the rank's micro-batches;
// 2. the rank joins those into the largest subtrees within its own share;
// 3. it sends each block of them to the block's owner, which finishes the tree.
#ifndef LK_CORE_REDUCE_H
#define LK_CORE_REDUCE_H

#include "core/shards.h"
#include "core/tree.h"
#include "kernels/comm/comm.h"
#include "kernels/device.h"

// Where a rank's work runs.
typedef struct lk_worker {
    const lk_device *device;
    lk_comm *comm;
    lk_stream *stream;
    lk_stream **lane_streams;
    int lanes;
} lk_worker;

typedef struct lk_reduce_shape {
    lk_shards shards;
    int64_t leaves[2];  // the counts of micro-batches that it must handle: a full step's and a short one's
    bool native;        // give up the fixed order: each rank adds up its share, then the ranks are added
} lk_reduce_shape;

// Computes one micro-batch's sums, and stores them in `sums` or adds them to it.
typedef lk_status lk_leaf_fn(void *context, int lane, int64_t leaf, float *sums, bool add, lk_error *err);

typedef struct lk_reducer {
    lk_worker worker;
    lk_reduce_shape shape;
    float *total;  // complete in the blocks that this rank owns, and in block 0; scratch between steps

    struct lk_lane_sums *lanes;
    float *inbox;
    const float **parts;
    uint8_t *joins;
    lk_transfer *transfers;
} lk_reducer;

lk_status lk_reducer_open(lk_reducer *r, const lk_worker *worker, const lk_reduce_shape *shape,
                          lk_error *err);
void lk_reducer_close(lk_reducer *r);
double lk_reducer_bytes(const lk_reduce_shape *shape, int rank, int lanes);

lk_status lk_reduce(lk_reducer *r, int64_t leaves, lk_leaf_fn *leaf, void *context, lk_error *err);

// Of an array with one item per block, each rank has what it owns. Afterwards all have all of it.
lk_status lk_spread(const lk_reducer *r, void *items, int64_t item_bytes, lk_error *err);

#endif
