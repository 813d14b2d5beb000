#include "data/images.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/random.h"
#include "data/sampler.h"

static int64_t image_bytes(const lk_images *images) {
    return images->height * images->width * images->channels;
}

void lk_images_free(lk_images *images) {
    free(images->pixels);
    free(images->labels);
    *images = (lk_images){0};
}

// `to` may be the set that the image is in already, at the same place or a later one.
static void append(lk_images *to, const uint8_t *pixels, int32_t label) {
    memmove(to->pixels + to->count * image_bytes(to), pixels, (size_t)image_bytes(to));
    to->labels[to->count++] = label;
}

typedef struct class_tally {
    int64_t members, to_hold, seen;
} class_tally;

// A class's members draw lots, which are a permutation, and the lowest lots are held out.
static void deal(lk_images *images, lk_images *held_out, class_tally *tallies, uint64_t key) {
    const int64_t count = images->count;
    images->count = 0;
    for (int64_t i = 0; i < count; i++) {
        const int32_t label = images->labels[i];
        class_tally *tally = &tallies[label];
        const int64_t lot = lk_permute(lk_random(key, (uint64_t)label), tally->members, tally->seen++);
        append(lot < tally->to_hold ? held_out : images, images->pixels + i * image_bytes(images), label);
    }
}

lk_status lk_images_split(lk_images *images, lk_images *held_out, double share, uint64_t seed,
                          lk_error *err) {
    *held_out = (lk_images){0};
    class_tally *tallies = lk_alloc(images->classes, sizeof *tallies, err);
    if (!tallies) return LK_ERR_RUN;
    for (int64_t i = 0; i < images->count; i++) tallies[images->labels[i]].members++;
    int64_t held = 0;
    for (class_tally *tally = tallies; tally < tallies + images->classes; tally++) {
        tally->to_hold = llround(share * (double)tally->members);
        held += tally->to_hold;
    }

    *held_out = *images;
    held_out->count = 0;
    held_out->pixels = lk_alloc(held, (size_t)image_bytes(images), err);
    held_out->labels = lk_alloc(held, sizeof *held_out->labels, err);
    const bool allocated = held_out->pixels && held_out->labels;
    if (allocated) deal(images, held_out, tallies, lk_key(seed, "split"));
    if (!allocated) lk_images_free(held_out);
    free(tallies);
    return allocated ? LK_OK : LK_ERR_RUN;
}

void lk_images_moments(const lk_images *images, double *mean, double *std) {
    __extension__ typedef unsigned __int128 wide;
    const int64_t n = images->count * images->height * images->width, C = images->channels;
    for (int64_t c = 0; c < C; c++) {
        uint64_t sum = 0, squares = 0;
        for (int64_t i = 0; i < n; i++) {
            const uint64_t pixel = images->pixels[i * C + c];
            sum += pixel;
            squares += pixel * pixel;
        }
        const wide spread = (wide)n * squares - (wide)sum * sum;  // n² times the variance, exactly
        mean[c] = n > 0 ? (double)sum / (255 * (double)n) : 0;
        std[c] = spread > 0 ? sqrt((double)spread) / (255 * (double)n) : 1;
    }
}

// Pixel (y, x) of a sample is pixel (top + y, left + x·direction) of its image.
typedef struct placement {
    int64_t top, left, direction;
} placement;

static int64_t random_shift(uint64_t bits, int64_t side) {
    const int64_t most = side / 8;
    return lk_below(bits, 2 * most + 1) - most;
}

static placement place(const lk_image_reader *reader, const lk_sample *sample) {
    enum { FLIP, SHIFT_DOWN, SHIFT_ACROSS };  // each choice has its own counter in the sample's noise
    placement at = {.direction = 1};
    if (sample->training && reader->flip && lk_below(lk_random(sample->noise, FLIP), 2))
        at = (placement){.left = reader->images->width - 1, .direction = -1};
    if (sample->training && reader->crop) {
        at.top += random_shift(lk_random(sample->noise, SHIFT_DOWN), reader->images->height);
        at.left += random_shift(lk_random(sample->noise, SHIFT_ACROSS), reader->images->width);
    }
    return at;
}

static lk_status read_image(const void *state, const lk_sample *sample, void *const *inputs, lk_error *err) {
    (void)err;
    const lk_image_reader *reader = state;
    const lk_images *images = reader->images;
    const int64_t H = images->height, W = images->width, C = images->channels;
    const uint8_t *image = images->pixels + sample->index * image_bytes(images);
    const placement at = place(reader, sample);
    float *out = inputs[0];  // (H,W,C)
    for (int64_t c = 0; c < C; c++) {
        const float scale = (float)(1 / (255 * reader->std[c]));
        const float black = (float)(-reader->mean[c] / reader->std[c]);
        for (int64_t y = 0, row = at.top; y < H; y++, row++)
            for (int64_t x = 0, column = at.left; x < W; x++, column += at.direction) {
                const bool inside = row >= 0 && row < H && column >= 0 && column < W;
                out[(y * W + x) * C + c] = inside ? black + scale * image[(row * W + column) * C + c] : black;
            }
    }
    *(int32_t *)inputs[1] = images->labels[sample->index];
    return LK_OK;
}

lk_source lk_images_source(const lk_image_reader *reader) {
    return *LK_OPTS(lk_source, .count = reader->images->count, .fingerprint = reader->images->fingerprint,
                    .state = reader, .read = read_image);
}
