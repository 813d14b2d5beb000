#include "base/exact.h"

#include <fenv.h>
#include <math.h>

// ln 2 in two parts. The first ends in zeros, so its product with an exponent is exact.
static const double LN2_HIGH = 0x1.62e42feep-1, LN2_LOW = 0x1.a39ef35793c76p-33;

double lk_exp(double x) {
    if (isnan(x) || x > 710) return x * INFINITY;
    if (x < -746) return 0;
    const double twos = floor(x / M_LN2 + 0.5), r = x - twos * LN2_HIGH - twos * LN2_LOW;  // |r| < 0.35
    double sum = 1;
    for (int n = 14; n > 0; n--) sum = 1 + sum * r * (1.0 / n);
    return ldexp(sum, (int)twos);
}

double lk_log(double x) {
    if (x == 0) return -INFINITY;
    if (x < 0) return NAN;
    if (!isfinite(x)) return x;
    int twos;
    double m = frexp(x, &twos);
    if (m < M_SQRT1_2) {
        m *= 2;
        twos--;
    }
    const double z = (m - 1) / (m + 1), zz = z * z;  // log m = 2·atanh z, and |z| < 0.18
    double sum = 0;
    for (int n = 23; n > 0; n -= 2) sum = 1.0 / n + sum * zz;
    return twos * LN2_HIGH + (2 * z * sum + twos * LN2_LOW);
}

// Taylor's series for |r| <= π/4: of cos r if `last` is even, of sin(r)/r if it is odd.
static double series(double r, int last) {
    double sum = 1;
    for (int n = last; n > 1; n -= 2) sum = 1 - sum * (r * r * (1.0 / (n * (n - 1))));
    return sum;
}

double lk_cos_pi(double x) {
    x = fabs(x - 2 * floor(x / 2 + 0.5));  // the same cosine, in [0, 1]
    if (x <= 0.25) return series(M_PI * x, 18);
    if (x >= 0.75) return -series(M_PI * (1 - x), 18);
    const double r = M_PI * (0.5 - x);
    return r * series(r, 19);
}

double lk_power(double base, int64_t exponent) {
    double result = 1;
    for (; exponent > 0; exponent /= 2) {
        if (exponent % 2) result *= base;
        base *= base;
    }
    return result;
}

#if defined(__x86_64__)
#include <xmmintrin.h>
enum { COMPUTING_MODE = 0x9FC0 };  // MXCSR: no traps, to nearest, flush to zero, denormals are zero
// The upper half is the x87's rounding, which strtod and printf follow. To nearest is 0.
static lk_float_mode current_mode(void) { return (lk_float_mode)fegetround() << 32 | _mm_getcsr(); }
void lk_float_mode_leave(lk_float_mode callers) {
    fesetround((int)(callers >> 32));
    _mm_setcsr((unsigned)callers);
}
#elif defined(__aarch64__)
enum { COMPUTING_MODE = 1 << 24 };  // FPCR: no traps, to nearest, flush to zero
static lk_float_mode current_mode(void) {
    lk_float_mode mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
void lk_float_mode_leave(lk_float_mode callers) { __asm__ volatile("msr fpcr, %0" : : "r"(callers)); }
#else
#error "lockstep sets the floating-point mode of x86-64 and AArch64 only"
#endif

lk_float_mode lk_float_mode_enter(void) {
    const lk_float_mode callers = current_mode();
    lk_float_mode_leave(COMPUTING_MODE);
    return callers;
}
