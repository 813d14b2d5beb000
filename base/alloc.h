#ifndef LK_BASE_ALLOC_H
#define LK_BASE_ALLOC_H

#include "lockstep.h"

// Zeroed memory for free(), or NULL and an error.
void *lk_alloc(int64_t count, size_t size, lk_error *err);

#endif
