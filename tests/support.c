#include "tests/support.h"

#include <ftw.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/random.h"

typedef struct kept {
    struct kept *next;
    char bytes[];
} kept;
static kept *all_kept;

static char *keep(size_t size) {
    kept *entry = calloc(1, sizeof *entry + size + 1);
    if (!entry) abort();
    entry->next = all_kept;
    all_kept = entry;
    return entry->bytes;
}

const char *text_of(const char *format, ...) {
    va_list args;
    va_start(args, format);
    const size_t size = (size_t)vsnprintf(NULL, 0, format, args);
    va_end(args);
    char *text = keep(size);
    va_start(args, format);
    vsnprintf(text, size + 1, format, args);
    va_end(args);
    return text;
}

int enter_scratch(void **state) {
    const char *parent = getenv("TMPDIR");
    char *folder = (char *)text_of("%s/lockstep-test-XXXXXX", parent ? parent : "/tmp");
    *state = folder;
    return mkdtemp(folder) ? chdir(folder) : -1;
}

static int remove_entry(const char *path, const struct stat *info, int type, struct FTW *place) {
    (void)info, (void)type, (void)place;
    return remove(path);
}

int leave_scratch(void **state) { return chdir("/") || nftw(*state, remove_entry, 16, FTW_DEPTH | FTW_PHYS); }

void write_bytes(const char *path, const void *bytes, size_t size) {
    FILE *file = fopen(path, "wb");
    assert_non_null(file);
    assert_int_equal(fwrite(bytes, 1, size, file), size);
    assert_int_equal(fclose(file), 0);
}

void write_text(const char *path, const char *text) { write_bytes(path, text, strlen(text)); }

char *read_file(const char *path, size_t *size) {
    struct stat info = {0};
    if (stat(path, &info) != 0) fail_msg("%s is missing", path);
    char *bytes = keep((size_t)info.st_size);
    FILE *file = fopen(path, "rb");
    assert_non_null(file);
    assert_int_equal(fread(bytes, 1, (size_t)info.st_size, file), info.st_size);
    fclose(file);
    if (size) *size = (size_t)info.st_size;
    return bytes;
}

bool same_files(const char *a, const char *b) {
    size_t a_size, b_size;
    const char *a_bytes = read_file(a, &a_size), *b_bytes = read_file(b, &b_size);
    return a_size == b_size && memcmp(a_bytes, b_bytes, a_size) == 0;
}

int64_t draw(uint64_t *seed, int64_t low, int64_t high) {
    *seed = lk_random(*seed, 0);
    return low + lk_below(*seed, high - low + 1);
}

void check_contains(const char *text, const char *part, const char *file, int line) {
    if (strstr(text, part)) return;
    print_error("\"%s\" is not in:\n%s\n", part, text);
    _fail(file, line);
}

void check_near(double value, double expected, double tolerance, const char *file, int line) {
    if (fabs(value - expected) <= tolerance) return;
    print_error("%.17g is not within %g of %.17g\n", value, tolerance, expected);
    _fail(file, line);
}

void check_ok(lk_status status, const lk_error *err, const char *file, int line) {
    if (status == LK_OK) return;
    print_error("%s\n", err->message);
    _fail(file, line);
}
