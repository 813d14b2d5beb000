#include "core/json.h"

#include <stdlib.h>

static bool reads_back(const char *text, const json_t *value) {
    json_t *again = json_loads(text, JSON_DECODE_ANY, NULL);
    const bool same = json_equal(again, value);
    json_decref(again);
    return same;
}

char *lk_json_dump(json_t *value, lk_error *err) {
    char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    if (text && !reads_back(text, value)) {
        free(text);
        text = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(17));
    }
    json_decref(value);
    if (!text)
        lk_error_set(err, LK_ERR_RUN, "cannot write JSON: out of memory, or a name is not UTF-8; check both");
    return text;
}

lk_status lk_json_text(char *out, size_t size, json_t *value, lk_error *err) {
    char *text = lk_json_dump(value, err);
    if (!text) return LK_ERR_RUN;
    snprintf(out, size, "%s", text);
    free(text);
    return LK_OK;
}

lk_status lk_json_line(FILE *file, json_t *value, lk_error *err) {
    char *text = lk_json_dump(value, err);
    if (!text) return LK_ERR_RUN;
    fprintf(file, "%s\n", text);
    free(text);
    return LK_OK;
}
