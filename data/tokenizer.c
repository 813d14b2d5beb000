#include "data/tokenizer.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/error.h"
#include "data/utf8.h"

// For each code point, its id plus 1, or 0 if it is not in the alphabet. For free().
static int32_t *new_lookup(const lk_tokenizer *tokenizer, lk_error *err) {
    int32_t *lookup = lk_alloc(LK_CODE_POINTS, sizeof *lookup, err);
    for (int32_t id = 0; lookup && id < tokenizer->vocab; id++) lookup[tokenizer->alphabet[id]] = id + 1;
    return lookup;
}

// The new alphabet is every code point with a mark in `present`.
static lk_status set_alphabet(lk_tokenizer *tokenizer, const int32_t *present, lk_error *err) {
    int64_t vocab = 0;
    for (int32_t point = 0; point < LK_CODE_POINTS; point++) vocab += present[point] != 0;
    int32_t *alphabet = lk_alloc(vocab, sizeof *alphabet, err);
    if (!alphabet) return LK_ERR_RUN;
    for (int32_t point = 0, id = 0; id < vocab; point++)
        if (present[point]) alphabet[id++] = point;
    free(tokenizer->alphabet);
    *tokenizer = (lk_tokenizer){vocab, alphabet};
    return LK_OK;
}

lk_status lk_tokenizer_learn(lk_tokenizer *tokenizer, const char *text, int64_t size, lk_error *err) {
    int32_t *points;
    int64_t count;
    LK_TRY(lk_utf8_decode(&points, &count, text, size, err));
    int32_t *present = new_lookup(tokenizer, err);
    for (int64_t i = 0; present && i < count; i++) present[points[i]] = 1;
    const lk_status status = present ? set_alphabet(tokenizer, present, err) : LK_ERR_RUN;
    free(present);
    free(points);
    return status;
}

void lk_tokenizer_free(lk_tokenizer *tokenizer) {
    free(tokenizer->alphabet);
    *tokenizer = (lk_tokenizer){0};
}

static lk_status refuse_character(int32_t point, int64_t line, lk_error *err) {
    const bool control = point < 0x20 || (point >= 0x7F && point < 0xA0);
    char shown[5] = "";
    lk_utf8_encode(shown, control ? '?' : point);
    return lk_fail(err, LK_ERR_DATA,
                   "line %" PRId64
                   " has the character \"%s\" (U+%04X), which is not in the model's alphabet; "
                   "remove it, or train with tokenizer = byte",
                   line, shown, (unsigned)point);
}

static lk_status points_to_ids(lk_token_ids *tokens, const int32_t *lookup, lk_error *err) {
    for (int64_t i = 0, line = 1; i < tokens->count; i++) {
        const int32_t point = tokens->ids[i];
        if (!lookup[point]) return refuse_character(point, line, err);
        tokens->ids[i] = lookup[point] - 1;
        line += point == '\n';
    }
    return LK_OK;
}

static lk_status encode_characters(lk_token_ids *tokens, const lk_tokenizer *tokenizer, const char *text,
                                   int64_t size, lk_error *err) {
    LK_TRY(lk_utf8_decode(&tokens->ids, &tokens->count, text, size, err));
    int32_t *lookup = new_lookup(tokenizer, err);
    const lk_status status = lookup ? points_to_ids(tokens, lookup, err) : LK_ERR_RUN;
    free(lookup);
    return status;
}

static lk_status encode_bytes(lk_token_ids *tokens, const char *text, int64_t size, lk_error *err) {
    *tokens = (lk_token_ids){lk_alloc(size, sizeof *tokens->ids, err), size};
    if (!tokens->ids) return LK_ERR_RUN;
    for (int64_t i = 0; i < size; i++) tokens->ids[i] = (unsigned char)text[i];
    return LK_OK;
}

lk_status lk_encode(lk_token_ids *tokens, const lk_tokenizer *tokenizer, const char *text, int64_t size,
                    lk_error *err) {
    const lk_status status = tokenizer->alphabet ? encode_characters(tokens, tokenizer, text, size, err)
                                                 : encode_bytes(tokens, text, size, err);
    if (status != LK_OK) {
        free(tokens->ids);
        *tokens = (lk_token_ids){0};
    }
    return status;
}

int lk_decode(char bytes[4], const lk_tokenizer *tokenizer, int32_t id) {
    if (tokenizer->alphabet) return lk_utf8_encode(bytes, tokenizer->alphabet[id]);
    bytes[0] = (char)id;
    return 1;
}
