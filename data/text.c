#include "data/text.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/error.h"
#include "base/machine.h"
#include "data/fingerprint.h"
#include "data/utf8.h"

static const char UTF8_MARK[] = "\xEF\xBB\xBF";

static lk_status cannot_read(const char *cause, lk_error *err) {
    return lk_fail(err, LK_ERR_DATA, "cannot be read (%s); check the path and its permissions", cause);
}

static lk_status measure(int64_t *size, const char *path, lk_error *err) {
    struct stat info;
    if (stat(path, &info) != 0) return cannot_read(strerror(errno), err);
    if (!S_ISREG(info.st_mode))
        return lk_fail(err, LK_ERR_DATA, "is %s; name a UTF-8 text file",
                       S_ISDIR(info.st_mode) ? "a folder" : "a pipe or a device");
    const double needed = (double)info.st_size * (1 + sizeof(int32_t));  // each byte and its token
    const double memory = (double)lk_machine_memory();
    if (needed > memory)
        return lk_fail(err, LK_ERR_DATA,
                       "its %.0f MB need %.0f MB with their tokens, but this machine has %.0f MB of memory; "
                       "train on a part of the text",
                       (double)info.st_size / 1e6, needed / 1e6, memory / 1e6);
    *size = info.st_size;
    return LK_OK;
}

static lk_status load(lk_text *text, const char *path, lk_error *err) {
    LK_TRY(measure(&text->size, path, err));
    text->bytes = lk_alloc(text->size + 2, 1, err);  // with room for a last line feed and a NUL
    if (!text->bytes) return LK_ERR_RUN;
    FILE *file = fopen(path, "rbe");
    if (!file) return cannot_read(strerror(errno), err);
    const bool whole = fread(text->bytes, 1, (size_t)text->size, file) == (size_t)text->size;
    const char *cause = ferror(file) ? strerror(errno) : "it ends early";
    fclose(file);
    return whole ? LK_OK : cannot_read(cause, err);
}

static bool starts_with(const lk_text *text, const char *mark) {
    return strncmp(text->bytes, mark, strlen(mark)) == 0;
}

static lk_status check_encoding(const lk_text *text, lk_error *err) {
    if (starts_with(text, "\xFF\xFE") || starts_with(text, "\xFE\xFF"))
        return lk_fail(err, LK_ERR_DATA,
                       "is UTF-16, by its byte-order mark; convert it with iconv -f UTF-16 -t UTF-8");
    if ((int64_t)strlen(text->bytes) < text->size)
        return lk_fail(err, LK_ERR_DATA,
                       "has a NUL at byte %zu, so it is binary or UTF-16; name a UTF-8 text",
                       strlen(text->bytes));
    int32_t *points;
    int64_t count;
    LK_TRY(lk_utf8_decode(&points, &count, text->bytes, text->size, err));
    free(points);
    return LK_OK;
}

// Drops the byte-order mark, and ends each line in LF, whether it ended in CR LF, in CR or in nothing.
static void normalise(lk_text *text) {
    char *bytes = text->bytes;
    int64_t kept = 0;
    for (int64_t i = starts_with(text, UTF8_MARK) ? (int64_t)strlen(UTF8_MARK) : 0; i < text->size; i++) {
        if (bytes[i] == '\r' && bytes[i + 1] == '\n') continue;
        bytes[kept++] = bytes[i] == '\r' ? '\n' : bytes[i];
    }
    if (kept > 0 && bytes[kept - 1] != '\n') bytes[kept++] = '\n';
    bytes[kept] = '\0';
    text->size = kept;
}

static lk_status read_text(lk_text *text, const char *path, lk_error *err) {
    LK_TRY(load(text, path, err));
    LK_TRY(check_encoding(text, err));  // first, so that an offset in its message is the file's
    normalise(text);
    if (text->size == 0) return lk_fail(err, LK_ERR_DATA, "is empty; name a file with text in it");
    text->fingerprint = lk_fingerprint(0, text->bytes, text->size);
    return LK_OK;
}

lk_status lk_text_read(lk_text *text, const char *path, lk_error *err) {
    *text = (lk_text){0};
    if (read_text(text, path, err) == LK_OK) return LK_OK;
    free(text->bytes);
    *text = (lk_text){0};
    return lk_error_within(err, "%s", path);
}
