#include "base/random.h"

#include <math.h>

#include "base/exact.h"

uint64_t lk_key(uint64_t seed, const char *name) {
    uint64_t key = lk_random(seed, 0);
    for (; *name; name++) key = lk_random(key, (unsigned char)*name);
    return key;
}

// Box and Muller's transform.
double lk_normal(uint64_t bits) {
    const double radius = sqrt(-2 * lk_log(1 - lk_uniform(bits)));
    return radius * lk_cos_pi(2 * lk_uniform(lk_random(bits, 0)));
}
