// Every case of cases.c on every back end.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/kernels/backends.h"
#include "tests/kernels/cases.h"
#include "tests/support.h"

static const double FLOAT_TOLERANCE = 4e-6;    // of a tensor's largest value
static const double DOUBLE_TOLERANCE = 1e-13;  // of each value
enum { SMALL_CASE_BYTES = 32 << 10 };

typedef struct subject {
    const kernel_case *c;
    int variant;
} subject;

static void run(subject s, trial *t) {
    s.c->call(t, &s.c->variants[s.variant]);
    land(t);
}

static void report(subject s, const trial *t, int number, int64_t i, const char *problem, double got,
                   double expected) {
    fail_msg("%s, variant %d, on %s with %d threads: value %lld of tensor %d %s: %.9g for %.9g", s.c->name,
             s.variant, t->device->name, t->threads, (long long)i, number, problem, got, expected);
}

static int64_t length_of(const tensor *x) { return x->bytes / (x->content == DOUBLES ? 8 : 4); }

static double value_at(const tensor *x, int64_t i) {
    if (x->content == DOUBLES) return ((const double *)x->after)[i];
    return x->content == FLOATS ? (double)((const float *)x->after)[i]
                                : (double)((const int32_t *)x->after)[i];
}

static void check_close(subject s, const trial *t, const trial *reference) {
    for (int n = 0; n < t->count; n++) {
        const tensor *got = &t->tensors[n], *expected = &reference->tensors[n];
        if (got->role == INPUT) continue;
        double largest = 0;
        for (int64_t i = 0; i < length_of(got); i++) largest = fmax(largest, fabs(value_at(expected, i)));
        for (int64_t i = 0; i < length_of(got); i++) {
            const double a = value_at(got, i), b = value_at(expected, i);
            const double tolerance = got->content == FLOATS    ? FLOAT_TOLERANCE * largest
                                     : got->content == DOUBLES ? DOUBLE_TOLERANCE * b
                                                               : 0;
            if (!(fabs(a - b) <= tolerance)) report(s, t, n, i, "is far from the reference", a, b);
        }
    }
}

// A gradient that was added to must be its old value plus what `stored` holds.
static void check_same_bits(subject s, const trial *t, const trial *stored) {
    for (int n = 0; n < t->count; n++) {
        const tensor *got = &t->tensors[n];
        for (int64_t i = 0; got->role != INPUT && i < length_of(got); i++) {
            const double a = value_at(got, i);
            double b = value_at(&stored->tensors[n], i);
            if (got->view.add) b = ((const float *)got->before)[i] + (float)b;
            if (a != b || !signbit(a) != !signbit(b))
                report(s, t, n, i, got->view.add ? "is not old + stored" : "has other bits", a, b);
        }
    }
}

// Returns the number of NaNs that the reference gave.
static int64_t check_nans_kept(subject s, const trial *t, const trial *reference) {
    int64_t nans = 0;
    for (int n = 0; n < t->count; n++) {
        const tensor *got = &t->tensors[n];
        for (int64_t i = 0; got->role != INPUT && i < length_of(got); i++) {
            if (!isnan(value_at(&reference->tensors[n], i))) continue;
            if (!isnan(value_at(got, i))) report(s, t, n, i, "lost a NaN", value_at(got, i), NAN);
            nans++;
        }
    }
    return nans;
}

static void try_nans(subject s, const trial *clean) {
    int64_t bytes = 0;
    bool has_output = false;
    for (const tensor *x = clean->tensors; x < clean->tensors + clean->count; x++) {
        bytes += x->bytes;
        has_output = has_output || x->role != INPUT;
    }
    for (int n = 0; has_output && bytes <= SMALL_CASE_BYTES && n < clean->count; n++) {
        const tensor *x = &clean->tensors[n];
        if (x->content != FLOATS || x->role == OUTPUT || x->role == GRADIENT) continue;
        trial reference = {backend(0), 1, .nan_in = n + 1};
        run(s, &reference);
        for (int b = 1; b < backend_count(); b++) {
            trial t = {backend(b), 1, .nan_in = n + 1};
            run(s, &t);
            if (check_nans_kept(s, &t, &reference) == 0 && n == 0)
                fail_msg("%s, variant %d: the reference lost a NaN", s.c->name, s.variant);
            end_trial(&t);
        }
        end_trial(&reference);
    }
}

static void try_again(subject s, trial t, const trial *first) {
    run(s, &t);
    check_same_bits(s, &t, first);
    end_trial(&t);
}

static bool has_gradient(const trial *t) {
    for (int n = 0; n < t->count; n++)
        if (t->tensors[n].role == GRADIENT) return true;
    return false;
}

static void try_variant(subject s) {
    trial *firsts = calloc((size_t)backend_count(), sizeof *firsts);
    if (!firsts) abort();
    for (int b = 0; b < backend_count(); b++) {
        trial *first = &firsts[b];
        *first = (trial){backend(b), .threads = 1};
        run(s, first);
        check_close(s, first, &firsts[0]);
        for (int other = 0; other < b; other++)
            if (strcmp(backend(other)->kind, backend(b)->kind) == 0)
                check_same_bits(s, first, &firsts[other]);
        try_again(s, (trial){backend(b), 2, .odd_mode = true}, first);
        if (b > 0) try_again(s, (trial){backend(b), .threads = 3}, first);
        if (has_gradient(first)) try_again(s, (trial){backend(b), 1, .add = true}, first);
    }
    try_nans(s, &firsts[0]);
    for (int b = 0; b < backend_count(); b++) end_trial(&firsts[b]);
    free(firsts);
}

static void try_case(void **state) {
    const kernel_case *c = *state;
    for (int v = 0; v < c->variant_count; v++) try_variant((subject){c, v});
}

static void every_entry_has_a_case(void **state) {
    (void)state;
    for (size_t entry = 0; entry < sizeof(lk_kernels); entry += sizeof backend(0)->kernels.add) {
        int i = 0;
        while (i < CASE_COUNT && CASES[i].entry != entry) i++;
        if (i == CASE_COUNT) fail_msg("the entry at byte %zu of lk_kernels has no row in cases.c", entry);
    }
}

int main(void) {
    struct CMUnitTest tests[64] = {cmocka_unit_test(every_entry_has_a_case)};
    if (CASE_COUNT >= 64) abort();
    for (int i = 0; i < CASE_COUNT; i++)
        tests[i + 1] = (struct CMUnitTest){CASES[i].name, try_case, .initial_state = (void *)&CASES[i]};
    return _cmocka_run_group_tests("kernels", tests, (size_t)CASE_COUNT + 1, NULL, NULL);
}
