#ifndef TESTS_KERNELS_CASES_H
#define TESTS_KERNELS_CASES_H

#include "tests/kernels/calls.h"

typedef struct kernel_case {
    const char *name;
    size_t entry;  // its offset in lk_kernels
    call_fn *call;
    const variant *variants;
    int variant_count;
} kernel_case;

extern const kernel_case CASES[];
extern const int CASE_COUNT;

#endif
