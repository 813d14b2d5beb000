#include "tests/kernels/backends.h"

#include "base/arith.h"
#include "tests/support.h"

static const struct {
    const char *name;
    lk_status (*open)(lk_device *device, const char *name, lk_error *err);
} ROWS[] = {
    {"reference", lk_cpu_open},
    {"portable", lk_cpu_open},
    {"avx2", lk_cpu_open},
    {"avx512", lk_cpu_open},
};

static lk_device devices[LK_COUNT(ROWS)];

int backend_count(void) {
    static int count;
    if (count > 0) return count;
    for (int i = 0; i < LK_COUNT(ROWS); i++) {
        lk_error err;
        if (ROWS[i].open(&devices[count], ROWS[i].name, &err) == LK_OK)
            count++;
        else
            print_message("skipping the %s kernels (%s)\n", ROWS[i].name, err.message);
    }
    return count;
}

const lk_device *backend(int index) {
    assert_in_range(index, 0, backend_count() - 1);
    return &devices[index];
}
