#ifndef LK_BASE_ERROR_H
#define LK_BASE_ERROR_H

#include "lockstep.h"

// Returns from the calling function if `call` failed.
#define LK_TRY(call)                                                                                         \
    do {                                                                                                     \
        const lk_status tried = (call);                                                                      \
        if (tried != LK_OK) return tried;                                                                    \
    } while (0)

// Puts "where: " before the message and returns the error's status.
lk_status lk_error_within(lk_error *err, const char *format, ...) LK_PRINTF(2, 3);

#endif
