// Holds the library's fixed-point arithmetic against libm.
#include "../../../library/base.h"
#include "../../../library/poisson.h"

double log(double), expm1(double), fabs(double);
int printf(const char *, ...);

static bool is_close(const char *what, double found, double expected, double slack) {
    if (fabs(found - expected) <= 1 + slack)
        return true;
    printf("%s: %f, not %f\n", what, found, expected);
    return false;
}

int main(void) {
    u64 state = 1;
    for (int round = 0; round < 200000; round++) {
        u64 interval = (next_random(&state) >> (24 + round % 40)) + 1;
        u64 size = (next_random(&state) >> (16 + round % 47)) + 1, random = next_random(&state);
        double gap = -log(random / 0x1p64) * interval, weight = size / -expm1(-(double)size / interval);
        if (!is_close("gap", draw_gap(interval, random), gap, 1e-5 * interval) ||
            !is_close("weight", weigh(size, interval, random), weight, 1e-4 * weight))
            return 1;
    }
    return weigh(0, 0, 0) != 0 || weigh(5, 0, 0) != 5;
}
