// Text to token ids and back: one token per byte, or one per character of an alphabet.
#ifndef LK_DATA_TOKENIZER_H
#define LK_DATA_TOKENIZER_H

#include "lockstep.h"

typedef struct lk_tokenizer {
    int64_t vocab;
    int32_t *alphabet;  // the sorted code points, each below 0x110000, or NULL for bytes
} lk_tokenizer;

#define LK_BYTE_TOKENIZER ((lk_tokenizer){.vocab = 256})

typedef struct lk_token_ids {
    int32_t *ids;  // for free()
    int64_t count;
} lk_token_ids;

// Adds the characters of a text to the alphabet of a tokenizer that started as zeros.
lk_status lk_tokenizer_learn(lk_tokenizer *tokenizer, const char *text, int64_t size, lk_error *err);
void lk_tokenizer_free(lk_tokenizer *tokenizer);

// A character outside the alphabet is refused with its line; the caller puts the file before the message.
lk_status lk_encode(lk_token_ids *tokens, const lk_tokenizer *tokenizer, const char *text, int64_t size,
                    lk_error *err);
int lk_decode(char bytes[4], const lk_tokenizer *tokenizer, int32_t id);  // returns how many

#endif
