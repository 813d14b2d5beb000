// A message is its length and then its bytes, streamed through the ring from its sender to its receiver.
#include "kernels/comm/local_transport.h"

#include <inttypes.h>
#include <string.h>

#include "base/arith.h"
#include "base/error.h"
#include "kernels/comm/local_job.h"

enum { HEADER_BYTES = sizeof(int64_t), MAX_CHANNELS = 2 * LK_MAX_LOCAL_RANKS };

// The transfers with one peer in one direction, which take turns.
typedef struct channel {
    const lk_transfer *transfer;  // the one under way
    int64_t header;               // its length, as the sender gives it
    int64_t moved;                // of the header and the bytes together
} channel;

static channel start(const lk_transfer *transfer) { return (channel){transfer, transfer->bytes, 0}; }
static int channel_number(const lk_transfer *transfer) { return 2 * transfer->peer + transfer->send; }

// Moves what it can of `size` bytes without waiting, and returns how many. A piece is at most a quarter of
// the ring, so that both ends copy at once.
static int64_t move_piece(const lk_job *job, const lk_transfer *transfer, char *data, int64_t size) {
    const bool send = transfer->send;
    const int self = job->comm.rank, peer = transfer->peer;
    lk_ring *ring = send ? lk_job_ring(job, self, peer) : lk_job_ring(job, peer, self);
    const int64_t capacity = job->ring_capacity, written = ring->written, read = ring->read;
    const int64_t possible = send ? capacity - (written - read) : written - read;
    const int64_t at = (send ? written : read) & (capacity - 1);
    const int64_t piece = lk_min(lk_min(size, possible), lk_min(capacity - at, capacity / 4));
    if (piece == 0) return 0;
    if (send) {
        memcpy(ring->bytes + at, data, (size_t)piece);
        atomic_store_explicit(&ring->written, written + piece, memory_order_release);
    } else {
        memcpy(data, ring->bytes + at, (size_t)piece);
        atomic_store_explicit(&ring->read, read + piece, memory_order_release);
    }
    return piece;
}

static lk_status advance(const lk_job *job, channel *c, bool *progressed, lk_error *err) {
    const lk_transfer *transfer = c->transfer;
    const bool peer_finished = lk_job_has_finished(job, transfer->peer);  // before looking at what it left
    const int64_t before = c->moved, total = HEADER_BYTES + transfer->bytes;
    if (c->moved < HEADER_BYTES)
        c->moved += move_piece(job, transfer, (char *)&c->header + c->moved, HEADER_BYTES - c->moved);
    if (c->moved == HEADER_BYTES && c->header != transfer->bytes)
        return lk_fail(err, LK_ERR_RUN,
                       "rank %d sent %" PRId64 " bytes where rank %d expected %" PRId64
                       "; every rank must make the same calls in the same order",
                       transfer->peer, c->header, job->comm.rank, transfer->bytes);
    if (c->moved >= HEADER_BYTES && c->moved < total)
        c->moved +=
            move_piece(job, transfer, (char *)transfer->data + (c->moved - HEADER_BYTES), total - c->moved);

    if (c->moved > before) {
        lk_job_wake(job, transfer->peer);
        *progressed = true;
    } else if (peer_finished) {
        return lk_fail(err, LK_ERR_RUN,
                       "rank %d finished while rank %d still waited for it; "
                       "every rank must make the same calls in the same order",
                       transfer->peer, job->comm.rank);
    }
    return LK_OK;
}

// Goes on to the channel's next transfer when this one is complete. False if none is left.
static bool stays_open(channel *c, const lk_transfer *end) {
    if (c->moved < HEADER_BYTES + c->transfer->bytes) return true;
    for (const lk_transfer *next = c->transfer + 1; next < end; next++)
        if (channel_number(next) == channel_number(c->transfer)) {
            *c = start(next);
            return true;
        }
    return false;
}

static int open_channels(channel *channels, const lk_transfer *transfers, int count) {
    bool opened[MAX_CHANNELS] = {false};
    int open = 0;
    for (int i = 0; i < count; i++) {
        if (!opened[channel_number(&transfers[i])]) channels[open++] = start(&transfers[i]);
        opened[channel_number(&transfers[i])] = true;
    }
    return open;
}

static lk_status complete(lk_job *job, const lk_transfer *transfers, int count, lk_error *err) {
    channel channels[MAX_CHANNELS];
    double silent_seconds = 0;
    for (int open = open_channels(channels, transfers, count); open > 0;) {
        const uint32_t ticket = lk_job_ticket(job);
        bool progressed = false;
        int kept = 0;
        for (int i = 0; i < open; i++) {
            LK_TRY(advance(job, &channels[i], &progressed, err));
            if (stays_open(&channels[i], transfers + count)) channels[kept++] = channels[i];
        }
        open = kept;
        if (progressed)
            silent_seconds = 0;
        else
            LK_TRY(lk_job_wait(job, ticket, channels[0].transfer->peer, &silent_seconds, err));
    }
    return LK_OK;
}

lk_status lk_local_exchange(lk_comm *comm, lk_stream *stream, const lk_transfer *transfers, int count,
                            lk_error *err) {
    (void)stream;
    lk_job *job = (lk_job *)comm;
    LK_TRY(lk_job_status(job, err));
    if (complete(job, transfers, count, err) == LK_OK) return LK_OK;
    lk_job_fail(job, err);  // the rings hold parts of messages now, so no later call could work
    return lk_job_status(job, err);
}

lk_status lk_local_all_gather(lk_comm *comm, lk_stream *stream, void *items, int64_t count,
                              int64_t item_bytes, lk_error *err) {
    lk_transfer transfers[MAX_CHANNELS];
    int used = 0;
    for (int distance = 1; distance < comm->ranks; distance++) {
        const int peer = (comm->rank + distance) % comm->ranks;
        for (int send = 1; send >= 0; send--) {
            const lk_range part = lk_part((lk_range){0, count}, send ? comm->rank : peer, comm->ranks);
            transfers[used++] = (lk_transfer){peer, send, (char *)items + part.begin * item_bytes,
                                              lk_length(part) * item_bytes};
        }
    }
    return lk_local_exchange(comm, stream, transfers, used, err);
}
