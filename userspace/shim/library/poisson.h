// Sampling points fall on the stream of allocated bytes as a Poisson process. The arithmetic is in fixed point, because
// floating point would raise flags, or traps, that belong to the target.
#pragma once

#define FRACTION_BITS 32
#define ONE ((u64)1 << FRACTION_BITS)
#define LN_2 0xb17217f8
#define LOGARITHM_BITS 20
#define DOUBLINGS 12
// An allocation of this many intervals is as good as certain to be sampled.
#define CERTAIN 32

// SplitMix64.
static inline u64 next_random(u64 *state) {
    u64 bits = *state += GOLDEN;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}

// -log2(uniform / 2^64). Each squaring of the mantissa yields one more bit.
static inline u64 negative_log2(u64 uniform) {
    int zeros = __builtin_clzll(uniform | 1);
    u64 mantissa = (uniform | 1) << zeros >> 32, fraction = 0;
    for (int bit = 0; bit < LOGARITHM_BITS; bit++) {
        mantissa *= mantissa;
        u64 carry = mantissa >> 63;
        fraction = fraction << 1 | carry;
        mantissa >>= 31 + carry;
    }
    return (zeros + 1) * ONE - (fraction << (FRACTION_BITS - LOGARITHM_BITS));
}

// The number of the byte that holds the next sampling point, counting from 1.
static inline u64 draw_gap(u64 interval, u64 random) {
    return (u64)((u128)negative_log2(random) * LN_2 * interval >> 2 * FRACTION_BITS) + 1;
}

// (1 - exp(-x)) / x. Call it g: it starts as a line near 0, and g(2x) = g(x) * (1 - x * g(x) / 2).
static inline u64 chance_per_interval(u64 x) {
    u64 g = ONE - (x >> (DOUBLINGS + 1));
    for (int halvings = DOUBLINGS; halvings > 0; halvings--) {
        u64 half_chance = (u128)x * g >> (FRACTION_BITS + halvings + 1);
        g = (u128)g * (ONE - half_chance) >> FRACTION_BITS;
    }
    return g;
}

// size / (1 - exp(-size / interval)), rounded up or down at random so that sums stay unbiased.
static inline u64 weigh(u64 size, u64 interval, u32 random) {
    if (size / CERTAIN >= interval)
        return size;
    int excess = interval >> 26 ? 38 - __builtin_clzll(interval) : 0;
    u64 x = (size >> excess << FRACTION_BITS) / (interval >> excess);
    u64 intervals = U64_MAX / chance_per_interval(x);
    u64 weight = ((u128)interval * intervals + random) >> FRACTION_BITS;
    return weight > size ? weight : size;
}
