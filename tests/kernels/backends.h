// The back ends under test. A new one needs only a row in backends.c.
#ifndef TESTS_KERNELS_BACKENDS_H
#define TESTS_KERNELS_BACKENDS_H

#include "kernels/device.h"

// Those that this machine can run; the first is the reference. The first call prints which are skipped.
int backend_count(void);
const lk_device *backend(int index);

#endif
