// UTF-8 text files.
#ifndef LK_DATA_TEXT_H
#define LK_DATA_TEXT_H

#include "lockstep.h"

typedef struct lk_text {
    char *bytes;  // for free(); a NUL follows them
    int64_t size;
    uint64_t fingerprint;
} lk_text;

// However the file was saved, the text has no byte-order mark, and every line ends in one line feed.
lk_status lk_text_read(lk_text *text, const char *path, lk_error *err);

#endif
