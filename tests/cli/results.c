#include "tests/cli/results.h"

#include <math.h>
#include <string.h>
#include <unistd.h>

static json_t *keep(json_t *value) {
    static json_t *all_kept;
    if (!all_kept) all_kept = json_array();
    json_array_append_new(all_kept, value);
    return value;
}

static json_t *parse(const char *text, size_t size) {
    json_error_t error;
    json_t *value = json_loadb(text, size, JSON_DECODE_ANY, &error);
    if (!value) fail_msg("%s, in:\n%.*s", error.text, (int)size, text);
    return keep(value);
}

json_t *json_of(const char *text) { return parse(text, strlen(text)); }

json_t *json_lines(const char *text) {
    json_t *lines = keep(json_array());
    for (const char *end; (end = strchr(text, '\n')); text = end + 1)
        json_array_append(lines, parse(text, (size_t)(end - text)));
    assert_string_equal(text, "");  // no torn line
    return lines;
}

json_t *field(const json_t *object, const char *key) {
    json_t *value = json_object_get(object, key);
    if (!value) fail_msg("%s is missing", key);
    return value;
}

double number(const json_t *object, const char *key) {
    assert_true(json_is_number(field(object, key)));
    return json_number_value(field(object, key));
}

const char *string(const json_t *object, const char *key) {
    assert_true(json_is_string(field(object, key)));
    return json_string_value(field(object, key));
}

int count_of(const json_t *array) { return (int)json_array_size(array); }

json_t *item(const json_t *array, int index) {
    json_t *value = json_array_get(array, (size_t)(index < 0 ? count_of(array) + index : index));
    if (!value) fail_msg("there are %d items, so none is number %d", count_of(array), index);
    return value;
}

const char *column(const json_t *objects, const char *key) {
    const char *text = "";
    for (int i = 0; i < count_of(objects); i++)
        text = text_of("%s%s%.10g", text, i ? " " : "", number(item(objects, i), key));
    return text;
}

bool exists(const char *path) { return access(path, F_OK) == 0; }

// ---- A run's folder.

static json_t *lines_with(const char *run, const char *key) {
    json_t *all = json_lines(read_file(text_of("%s/metrics.jsonl", run), NULL)), *some = keep(json_array());
    for (int i = 0; i < count_of(all); i++)
        if (json_object_get(item(all, i), key)) json_array_append(some, item(all, i));
    return some;
}

json_t *training_lines(const char *run) { return lines_with(run, "loss"); }
json_t *validation_lines(const char *run) { return lines_with(run, "val_loss"); }

void assert_same_run(const char *a, const char *b) {
    json_t *ours = lines_with(a, "step"), *theirs = lines_with(b, "step");
    assert_int_equal(count_of(ours), count_of(theirs));
    for (int i = 0; i < count_of(ours); i++) {
        json_object_del(item(ours, i), "seconds");
        json_object_del(item(theirs, i), "seconds");
        if (!json_equal(item(ours, i), item(theirs, i)))
            fail_msg("%s and %s differ in line %d of their metrics", a, b, i + 1);
    }
    const char *const names[] = {"last.safetensors", "best.safetensors"};
    const bool validated = count_of(validation_lines(a)) > 0;
    for (int i = 0; i < 1 + validated; i++)
        if (!same_files(text_of("%s/%s", a, names[i]), text_of("%s/%s", b, names[i])))
            fail_msg("%s and %s differ in %s", a, b, names[i]);
}

// ---- Safetensors files.

tensor_file read_tensor_file(const char *path) {
    tensor_file file;
    uint64_t length;
    file.bytes = read_file(path, &file.size);
    assert_true(file.size > sizeof length);
    memcpy(&length, file.bytes, sizeof length);
    file.data_start = sizeof length + length;
    assert_true(file.data_start <= file.size && file.data_start % sizeof(float) == 0);
    file.header = parse(file.bytes + sizeof length, length);
    return file;
}

tensor tensor_in(const tensor_file *file, const char *name) {
    const json_t *entry = field(file->header, name), *offsets = field(entry, "data_offsets");
    const size_t begin = file->data_start + (size_t)json_integer_value(item(offsets, 0)),
                 end = file->data_start + (size_t)json_integer_value(item(offsets, 1));
    assert_string_equal(string(entry, "dtype"), "F32");
    assert_true(begin < end && end <= file->size);
    return (tensor){(void *)(file->bytes + begin), (end - begin) / sizeof(float)};
}

json_t *stored(const char *path, const char *key) {
    return json_of(string(field(read_tensor_file(path).header, "__metadata__"), key));
}

int step_of(const char *path) { return (int)json_integer_value(stored(path, "step")); }

double largest_difference(const char *checkpoint, const char *plain, const char *prefix) {
    const tensor_file ours = read_tensor_file(checkpoint), theirs = read_tensor_file(plain);
    json_object_del(theirs.header, "__metadata__");
    double largest = -1;
    const char *name;
    json_t *entry;
    json_object_foreach(theirs.header, name, entry) {
        if (strncmp(name, prefix, strlen(prefix)) != 0) continue;
        const char *our_name = text_of("model.%s", name);
        assert_true(json_equal(field(field(ours.header, our_name), "shape"), field(entry, "shape")));
        const tensor a = tensor_in(&ours, our_name), b = tensor_in(&theirs, name);
        for (size_t i = 0; i < a.count; i++) {
            assert_true(isfinite(a.values[i]));
            largest = fmax(largest, fabs((double)a.values[i] - b.values[i]));
        }
    }
    if (largest < 0) fail_msg("no name in %s starts with %s", plain, prefix);
    return largest;
}
