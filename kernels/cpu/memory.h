#ifndef LK_KERNELS_CPU_MEMORY_H
#define LK_KERNELS_CPU_MEMORY_H

#include "lockstep.h"

// Zeroed and aligned to 256 bytes. A page costs memory only once it has been written.
void *lk_cpu_alloc(int64_t bytes, lk_error *err);
void lk_cpu_free(void *memory);

#endif
