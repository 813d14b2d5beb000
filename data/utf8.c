#include "data/utf8.h"

#include <errno.h>
#include <iconv.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"

// `points` has room for one per byte.
static lk_status convert(int32_t *points, int64_t *count, const char *text, int64_t size, lk_error *err) {
    iconv_t converter = iconv_open("UTF-32LE", "UTF-8");
    if ((intptr_t)converter == -1)
        return lk_fail(err, LK_ERR_RUN,
                       "iconv cannot convert UTF-8 to UTF-32 (%s); install its gconv modules",
                       strerror(errno));
    char *in = (char *)text, *out = (char *)points;
    size_t unread = (size_t)size, room = (size_t)size * sizeof *points;
    iconv(converter, &in, &unread, &out, &room);
    iconv_close(converter);
    if (unread > 0)
        return lk_fail(err, LK_ERR_DATA,
                       "is not UTF-8: byte 0x%02X at offset %td starts no valid character; "
                       "convert the text, for example with iconv -f LATIN1 -t UTF-8",
                       (unsigned char)*in, in - text);
    *count = size - (int64_t)(room / sizeof *points);
    return LK_OK;
}

lk_status lk_utf8_decode(int32_t **points, int64_t *count, const char *text, int64_t size, lk_error *err) {
    *points = lk_alloc(size, sizeof **points, err);
    const lk_status status = *points ? convert(*points, count, text, size, err) : LK_ERR_RUN;
    if (status != LK_OK) {
        free(*points);
        *points = NULL;
    }
    return status;
}

int lk_utf8_encode(char bytes[4], int32_t point) {
    static const uint8_t lead_marks[] = {0x00, 0xC0, 0xE0, 0xF0};
    const int following = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
    for (int i = following; i > 0; i--, point >>= 6) bytes[i] = (char)(0x80 | (point & 0x3F));
    bytes[0] = (char)(lead_marks[following] | point);
    return 1 + following;
}
