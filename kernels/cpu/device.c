#include "kernels/device.h"

#include <string.h>

#include "kernels/cpu/memory.h"
#include "kernels/cpu/stream.h"
#include "kernels/reference/reference.h"

static void copy(lk_stream *stream, void *to, const void *from, int64_t bytes) {
    (void)stream;
    if (bytes > 0) memcpy(to, from, (size_t)bytes);
}

static lk_status nothing_to_wait_for(lk_stream *stream, lk_error *err) {
    (void)stream, (void)err;
    return LK_OK;
}

lk_status lk_cpu_open(lk_device *device, const char *isa, lk_error *err) {
    (void)isa, (void)err;
    *device = (lk_device){
        .kind = "cpu",
        .name = "reference",
        .alloc = lk_cpu_alloc,
        .free = lk_cpu_free,
        .open_stream = lk_cpu_open_stream,
        .close_stream = lk_cpu_close_stream,
        .stream_bytes = lk_cpu_stream_bytes,
        .upload = copy,
        .download = copy,
        .wait = nothing_to_wait_for,
        .run_lanes = lk_cpu_run_lanes,
    };
    lk_reference_kernels(&device->kernels);
    return LK_OK;
}
