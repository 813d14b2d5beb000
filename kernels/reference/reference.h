// The plain kernels: each entry of the table as one thread would work it out with pencil and paper. They
// read host memory and ignore their stream. Sums are kept in double and rounded once.
#ifndef LK_KERNELS_REFERENCE_REFERENCE_H
#define LK_KERNELS_REFERENCE_REFERENCE_H

#include "kernels/kernels.h"

void lk_reference_kernels(lk_kernels *table);  // fills every entry

#endif
