#include "data/windows.h"

#include "base/arith.h"
#include "base/random.h"

static int64_t window_count(const lk_windows *windows) { return (windows->count - 1) / windows->context; }

// Any offset is as likely as any other, so over the passes every token trains at every place in a window.
static int64_t shift_of(const lk_windows *windows, const lk_sample *sample) {
    if (!windows->shift || !sample->training) return 0;
    const int64_t pass = sample->position / window_count(windows);
    return lk_below(lk_random(lk_key(windows->seed, "shift"), (uint64_t)pass), windows->count);
}

static lk_status read_window(const void *state, const lk_sample *sample, void *const *inputs, lk_error *err) {
    (void)err;
    const lk_windows *windows = state;
    int32_t *tokens = inputs[0], *targets = inputs[1];
    int64_t at = (sample->index * windows->context + shift_of(windows, sample)) % windows->count;
    for (int64_t i = 0; i < windows->context; i++) {
        tokens[i] = windows->ids[at];
        if (++at == windows->count) at = 0;
        targets[i] = windows->ids[at];
    }
    return LK_OK;
}

lk_source lk_windows_source(const lk_windows *windows) {
    return *LK_OPTS(lk_source, .count = lk_max(window_count(windows), 0), .state = windows,
                    .read = read_window);
}
