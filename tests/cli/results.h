// Reads what the command printed and saved, with none of its own code. All that these return lasts until the
// program ends.
#ifndef TESTS_CLI_RESULTS_H
#define TESTS_CLI_RESULTS_H

#include <jansson.h>

#include "tests/support.h"

json_t *json_of(const char *text);
json_t *json_lines(const char *text);  // an array

// These fail the test if the value is missing.
json_t *field(const json_t *object, const char *key);
double number(const json_t *object, const char *key);
const char *string(const json_t *object, const char *key);
json_t *item(const json_t *array, int index);  // -1 is the last
int count_of(const json_t *array);

const char *column(const json_t *objects, const char *key);  // each one's number, as in "1 2 0.5"
bool exists(const char *path);

// ---- A run's folder.

json_t *training_lines(const char *run);
json_t *validation_lines(const char *run);

// The same checkpoints, byte for byte, and the same metrics but for their seconds.
void assert_same_run(const char *a, const char *b);

// ---- Safetensors files.

#define LAST "run/last.safetensors"
#define BEST "run/best.safetensors"

typedef struct tensor_file {
    char *bytes;
    size_t size, data_start;
    json_t *header;
} tensor_file;

typedef struct tensor {
    float *values;  // within the file's bytes
    size_t count;
} tensor;

tensor_file read_tensor_file(const char *path);
tensor tensor_in(const tensor_file *file, const char *name);
json_t *stored(const char *path, const char *key);  // an entry of the metadata, parsed
int step_of(const char *path);

// Between any weight of `plain`, a file of weights alone, and the checkpoint's weight of that name. Only the
// names that start with `prefix` count.
double largest_difference(const char *checkpoint, const char *plain, const char *prefix);

#endif
