#include "base/alloc.h"

#include <stdlib.h>

#include "base/arith.h"

void *lk_alloc(int64_t count, size_t size, lk_error *err) {
    void *memory = calloc((size_t)lk_max(count, 1), size);
    if (!memory)
        lk_error_set(err, LK_ERR_RUN,
                     "out of memory for %.0f bytes; close other programs or train less at once",
                     (double)count * (double)size);
    return memory;
}
