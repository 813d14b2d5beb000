// What every test program needs: cmocka, a scratch folder, seeded numbers and a few assertions.
#ifndef TESTS_SUPPORT_H
#define TESTS_SUPPORT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "lockstep.h"

// A test that runs in a new, empty working directory, which is removed afterwards.
#define in_scratch(test) cmocka_unit_test_setup_teardown(test, enter_scratch, leave_scratch)
int enter_scratch(void **state);
int leave_scratch(void **state);

// printf into memory that lasts until the program ends.
const char *text_of(const char *format, ...) LK_PRINTF(1, 2);

void write_bytes(const char *path, const void *bytes, size_t size);
void write_text(const char *path, const char *text);
char *read_file(const char *path, size_t *size);  // ends in a NUL and lasts like text_of; size may be NULL
bool same_files(const char *a, const char *b);

// The next number from low to high, both included, of the sequence that *seed stands in.
int64_t draw(uint64_t *seed, int64_t low, int64_t high);

void check_contains(const char *text, const char *part, const char *file, int line);
void check_near(double value, double expected, double tolerance, const char *file, int line);
void check_ok(lk_status status, const lk_error *err, const char *file, int line);
#define assert_contains(text, part) check_contains(text, part, __FILE__, __LINE__)
#define assert_near(value, expected, tolerance) check_near(value, expected, tolerance, __FILE__, __LINE__)
#define assert_ok(status, err) check_ok(status, err, __FILE__, __LINE__)

#endif
