// UTF-8 to code points and back.
#ifndef LK_DATA_UTF8_H
#define LK_DATA_UTF8_H

#include "lockstep.h"

enum { LK_CODE_POINTS = 0x110000 };

// `points` is for free(), and NULL on failure. Text that is not UTF-8 is refused with the byte's offset.
lk_status lk_utf8_decode(int32_t **points, int64_t *count, const char *text, int64_t size, lk_error *err);
int lk_utf8_encode(char bytes[4], int32_t point);  // returns how many

#endif
