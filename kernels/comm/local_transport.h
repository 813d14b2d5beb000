// The calls of lk_comm, for a `comm` that is part of an lk_job. Buffers are host memory.
#ifndef LK_KERNELS_COMM_LOCAL_TRANSPORT_H
#define LK_KERNELS_COMM_LOCAL_TRANSPORT_H

#include "kernels/comm/comm.h"

lk_status lk_local_exchange(lk_comm *comm, lk_stream *stream, const lk_transfer *transfers, int count,
                            lk_error *err);
lk_status lk_local_all_gather(lk_comm *comm, lk_stream *stream, void *items, int64_t count,
                              int64_t item_bytes, lk_error *err);

#endif
