// JSON as text: keys in the order they were set, and numbers as short as still reads back exactly.
#ifndef LK_CORE_JSON_H
#define LK_CORE_JSON_H

#include <jansson.h>
#include <stdio.h>

#include "lockstep.h"

// Each of these takes over the reference to `value`, which is NULL if building it ran out of memory.
char *lk_json_dump(json_t *value, lk_error *err);  // for free()
lk_status lk_json_text(char *out, size_t size, json_t *value, lk_error *err);
lk_status lk_json_line(FILE *file, json_t *value, lk_error *err);

// json_pack's "I" needs exactly this type.
static inline json_int_t lk_json_int(int64_t value) { return value; }

#endif
