#include "core/reduce.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "base/error.h"

enum { BLOCK_BYTES = LK_BLOCK * sizeof(float) };
static const lk_node ROOT = {0, 0};

struct lk_lane_sums {
    lk_node nodes[LK_MAX_COVER];  // node i ends up in buffer i; the buffers after it are its stack
    float *buffers[LK_MAX_COVER + LK_MAX_TREE_DEPTH];
    int count;
    lk_status status;
    lk_error error;
};

static lk_range share_of_rank(const lk_reduce_shape *shape, int64_t leaves, int rank) {
    return lk_part((lk_range){0, leaves}, rank, shape->shards.ranks);
}

static int cover_lane(lk_node *nodes, const lk_reduce_shape *shape, int64_t leaves, int rank, int lane,
                      int lanes) {
    return lk_cover(nodes, lk_part(share_of_rank(shape, leaves, rank), lane, lanes), leaves);
}

// The partial sums that a rank sends.
static int cover_rank(lk_node *nodes, const lk_reduce_shape *shape, int64_t leaves, int rank) {
    const lk_range share = share_of_rank(shape, leaves, rank);
    if (!shape->native) return lk_cover(nodes, share, leaves);
    nodes[0] = ROOT;
    return lk_length(share) > 0;
}

// ---- The step.

typedef struct step {
    lk_reducer *reducer;
    int64_t leaves;
    lk_leaf_fn *leaf;
    void *context;
} step;

static int64_t size_of(lk_node node, int64_t leaves) { return lk_length(lk_leaves_of(node, leaves)); }

// Leaves the sum of `node` in stack[0]. A leaf is added straight to its sibling, which saves a pass over
// the buffer. a + b is b + a, so the larger child may go first, which keeps the stack at log2 of the size.
static lk_status sum_subtree(const step *s, int lane, lk_node node, float **stack, bool add) {
    const lk_reducer *r = s->reducer;
    lk_error *err = &r->lanes[lane].error;
    if (size_of(node, s->leaves) == 1)
        return s->leaf(s->context, lane, lk_leaves_of(node, s->leaves).begin, stack[0], add, err);

    const int larger = size_of(lk_child(node, 1), s->leaves) > size_of(lk_child(node, 0), s->leaves);
    const lk_node second = lk_child(node, !larger);
    LK_TRY(sum_subtree(s, lane, lk_child(node, larger), stack, false));
    if (size_of(second, s->leaves) == 1) return sum_subtree(s, lane, second, stack, true);
    LK_TRY(sum_subtree(s, lane, second, stack + 1, false));
    r->worker.device->kernels.sum_tree(r->worker.lane_streams[lane], stack[0],
                                       (const float *[]){stack[0], stack[1]}, (uint8_t[]){0, 1}, 2,
                                       r->shape.shards.blocks);
    return LK_OK;
}

static void sum_lane(void *context, int lane) {
    const step *s = context;
    const lk_reducer *r = s->reducer;
    struct lk_lane_sums *sums = &r->lanes[lane];
    sums->count = cover_lane(sums->nodes, &r->shape, s->leaves, r->worker.comm->rank, lane, r->worker.lanes);
    sums->status = LK_OK;
    for (int i = 0; i < sums->count && sums->status == LK_OK; i++)
        sums->status = sum_subtree(s, lane, sums->nodes[i], sums->buffers + i, false);
}

static void push_part(lk_reducer *r, int *count, const float *part, lk_node node, lk_node root) {
    r->parts[*count] = part;
    r->joins[*count] = (uint8_t)(r->shape.native ? *count > 0 : lk_joins_after(node, root));
    ++*count;
}

// Joins the lanes' sums that lie within `root`, and returns the buffer that holds the result.
static float *join_lanes(lk_reducer *r, lk_node root, int64_t leaves) {
    float *sum = NULL;
    int count = 0;
    for (const struct lk_lane_sums *lane = r->lanes; lane < r->lanes + r->worker.lanes; lane++) {
        for (int i = 0; i < lane->count; i++) {
            if (!lk_length(lk_overlap(lk_leaves_of(lane->nodes[i], leaves), lk_leaves_of(root, leaves))))
                continue;
            if (!sum) sum = lane->buffers[i];
            push_part(r, &count, lane->buffers[i], lane->nodes[i], root);
        }
    }
    if (count > 1)
        r->worker.device->kernels.sum_tree(r->worker.stream, sum, r->parts, r->joins, count,
                                           r->shape.shards.blocks);
    return sum;
}

static lk_status finish_bucket(lk_reducer *r, int64_t bucket, int64_t leaves, float *const *partials,
                               int partial_count, lk_error *err) {
    lk_comm *comm = r->worker.comm;
    const lk_range mine = lk_owned(&r->shape.shards, bucket, comm->rank);
    float *inbox = r->inbox;
    int parts = 0, transfers = 0;
    for (int peer = 0; peer < comm->ranks; peer++) {
        const lk_range theirs = lk_owned(&r->shape.shards, bucket, peer);
        for (int i = 0; i < partial_count && peer != comm->rank; i++)
            r->transfers[transfers++] = (lk_transfer){peer, true, partials[i] + theirs.begin * LK_BLOCK,
                                                      lk_length(theirs) * BLOCK_BYTES};

        lk_node nodes[LK_MAX_COVER];
        const int count = cover_rank(nodes, &r->shape, leaves, peer);
        for (int i = 0; i < count; i++) {
            push_part(r, &parts, peer == comm->rank ? partials[i] + mine.begin * LK_BLOCK : inbox, nodes[i],
                      ROOT);
            if (peer == comm->rank) continue;
            r->transfers[transfers++] = (lk_transfer){peer, false, inbox, lk_length(mine) * BLOCK_BYTES};
            inbox += lk_length(mine) * LK_BLOCK;
        }
    }
    LK_TRY(comm->exchange(comm, r->worker.stream, r->transfers, transfers, err));
    float *total = r->total + mine.begin * LK_BLOCK;
    if (lk_length(mine) > 0 && (parts > 1 || r->parts[0] != total))
        r->worker.device->kernels.sum_tree(r->worker.stream, total, r->parts, r->joins, parts,
                                           lk_length(mine));
    return LK_OK;
}

lk_status lk_reduce(lk_reducer *r, int64_t leaves, lk_leaf_fn *leaf, void *context, lk_error *err) {
    const lk_worker *w = &r->worker;
    w->device->run_lanes(w->stream, w->lane_streams, w->lanes, sum_lane, &(step){r, leaves, leaf, context});
    for (int lane = 0; lane < w->lanes; lane++) {
        if (r->lanes[lane].status == LK_OK) continue;
        *err = r->lanes[lane].error;
        return r->lanes[lane].status;
    }

    lk_node nodes[LK_MAX_COVER];
    float *partials[LK_MAX_COVER] = {0};
    const int count = cover_rank(nodes, &r->shape, leaves, w->comm->rank);
    for (int i = 0; i < count; i++) partials[i] = join_lanes(r, nodes[i], leaves);

    for (int64_t bucket = lk_bucket_count(&r->shape.shards) - 1; bucket >= 0; bucket--)
        LK_TRY(finish_bucket(r, bucket, leaves, partials, count, err));
    return w->comm->all_gather(w->comm, w->stream, r->total, 1, BLOCK_BYTES, err);
}

lk_status lk_spread(const lk_reducer *r, void *items, int64_t item_bytes, lk_error *err) {
    lk_comm *comm = r->worker.comm;
    for (int64_t b = 0; b < lk_bucket_count(&r->shape.shards); b++) {
        const lk_range bucket = lk_bucket(&r->shape.shards, b);
        LK_TRY(comm->all_gather(comm, r->worker.stream, (char *)items + bucket.begin * item_bytes,
                                lk_length(bucket), item_bytes, err));
    }
    return LK_OK;
}

// ---- Its memory, all allocated before the first step.

static int buffers_needed(const lk_reduce_shape *shape, int rank, int lane, int lanes) {
    int64_t most = lane == 0;  // the total
    for (int which = 0; which < LK_COUNT(shape->leaves); which++) {
        lk_node nodes[LK_MAX_COVER];
        const int count = cover_lane(nodes, shape, shape->leaves[which], rank, lane, lanes);
        for (int i = 0; i < count; i++) {
            int stack = 1;
            while (size_of(nodes[i], shape->leaves[which]) >> stack > 1) stack++;
            most = lk_max(most, i + stack);
        }
    }
    return (int)most;
}

static int64_t parts_from_others(const lk_reduce_shape *shape, int rank) {
    int64_t most = 0;
    for (int which = 0; which < LK_COUNT(shape->leaves); which++) {
        lk_node nodes[LK_MAX_COVER];
        int64_t count = 0;
        for (int peer = 0; peer < shape->shards.ranks; peer++)
            if (peer != rank) count += cover_rank(nodes, shape, shape->leaves[which], peer);
        most = lk_max(most, count);
    }
    return most;
}

static int64_t inbox_bytes(const lk_reduce_shape *shape, int rank) {
    const lk_shards *shards = &shape->shards;
    const int64_t most_owned = lk_ceil_div(lk_min(shards->blocks, shards->bucket_blocks), shards->ranks);
    return lk_max(parts_from_others(shape, rank) * most_owned, 1) * BLOCK_BYTES;
}

double lk_reducer_bytes(const lk_reduce_shape *shape, int rank, int lanes) {
    double buffers = 0;
    for (int lane = 0; lane < lanes; lane++) buffers += buffers_needed(shape, rank, lane, lanes);
    return buffers * (double)shape->shards.blocks * BLOCK_BYTES + (double)inbox_bytes(shape, rank);
}

lk_status lk_reducer_open(lk_reducer *r, const lk_worker *worker, const lk_reduce_shape *shape,
                          lk_error *err) {
    *r = (lk_reducer){.worker = *worker, .shape = *shape};
    const int rank = worker->comm->rank;
    const int64_t most_parts = lk_max(worker->lanes, worker->comm->ranks) * LK_MAX_COVER;
    if (!(r->lanes = lk_alloc(worker->lanes, sizeof *r->lanes, err)) ||
        !(r->parts = lk_alloc(most_parts, sizeof *r->parts, err)) ||
        !(r->joins = lk_alloc(most_parts, sizeof *r->joins, err)) ||
        !(r->transfers = lk_alloc(2 * most_parts, sizeof *r->transfers, err)) ||
        !(r->inbox = worker->device->alloc(inbox_bytes(shape, rank), err)))
        return err->status;
    for (int lane = 0; lane < worker->lanes; lane++)
        for (int i = 0; i < buffers_needed(shape, rank, lane, worker->lanes); i++)
            if (!(r->lanes[lane].buffers[i] = worker->device->alloc(shape->shards.blocks * BLOCK_BYTES, err)))
                return err->status;
    r->total = r->lanes[0].buffers[0];
    return LK_OK;
}

void lk_reducer_close(lk_reducer *r) {
    if (!r->lanes) return;
    for (int lane = 0; lane < r->worker.lanes; lane++)
        for (float **buffer = r->lanes[lane].buffers; *buffer; buffer++) r->worker.device->free(*buffer);
    r->worker.device->free(r->inbox);
    free(r->lanes);
    free(r->parts);
    free(r->joins);
    free(r->transfers);
}
