#include "data/fingerprint.h"

#include <zlib.h>

#include "base/arith.h"
#include "base/random.h"

enum { WHOLE_UP_TO = 256 << 20, SAMPLED_BLOCKS = 1024, BLOCK_BYTES = 64 << 10 };

static uint64_t checksum(const uint8_t *bytes, int64_t size) {
    if (size <= WHOLE_UP_TO) return crc32(0, bytes, (uInt)size);
    const lk_range starts = {0, size - BLOCK_BYTES};
    uLong crc = crc32(0, bytes, BLOCK_BYTES);
    for (int gap = 0; gap < SAMPLED_BLOCKS - 1; gap++)
        crc = crc32(crc, bytes + lk_part(starts, gap, SAMPLED_BLOCKS - 1).end, BLOCK_BYTES);
    return crc;
}

uint64_t lk_fingerprint(uint64_t so_far, const void *bytes, int64_t size) {
    return lk_random(lk_random(so_far, (uint64_t)size), checksum(bytes, size));
}
