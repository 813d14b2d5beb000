// A device: memory, streams and a kernel table. Nothing above kernels/ reads device memory directly.
#ifndef LK_KERNELS_DEVICE_H
#define LK_KERNELS_DEVICE_H

#include "kernels/kernels.h"

typedef void lk_lane_fn(void *context, int lane);

typedef struct lk_device {
    const char *kind;  // devices of one kind give the same bits
    const char *name;  // for people: "avx2"
    lk_kernels kernels;

    void *(*alloc)(int64_t bytes, lk_error *err);  // zeroed and aligned to 256 bytes, or NULL
    void (*free)(void *memory);                    // NULL is ignored

    lk_stream *(*open_stream)(int threads, lk_error *err);  // its kernels may use that many threads
    void (*close_stream)(lk_stream *stream);                // NULL is ignored
    int64_t (*stream_bytes)(int threads);                   // the memory that such a stream takes

    // Both are ordered with the stream's work. An upload's host buffer is free again when the call returns,
    // so a GPU copies through pinned memory of its own. A download's is filled once the stream has been
    // waited for.
    void (*upload)(lk_stream *stream, void *to_device, const void *from_host, int64_t bytes);
    void (*download)(lk_stream *stream, void *to_host, const void *from_device, int64_t bytes);
    lk_status (*wait)(lk_stream *stream, lk_error *err);  // where errors of enqueued work appear

    // Calls work(context, i) for each i below `count`, side by side. Call i enqueues on lanes[i]. The lanes
    // start after what `stream` holds now, and its later work follows theirs.
    void (*run_lanes)(lk_stream *stream, lk_stream *const *lanes, int count, lk_lane_fn *work, void *context);
} lk_device;

// The CPU with the tuned kernels for `isa`: "portable", "avx2", "avx512", or "auto" for the best that this
// processor has. "reference" gives the plain kernels. Starts no thread.
lk_status lk_cpu_open(lk_device *device, const char *isa, lk_error *err);

#endif
