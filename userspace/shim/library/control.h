// The control block, which memsampler reads and writes through /proc/PID/mem. src/control.rs mirrors it.
#pragma once

// build.rs reads this list.
enum function {
    FUNCTION_MALLOC,
    FUNCTION_CALLOC,
    FUNCTION_REALLOC,
    FUNCTION_REALLOCARRAY,
    FUNCTION_ALIGNED_ALLOC,
    FUNCTION_MEMALIGN,
    FUNCTION_POSIX_MEMALIGN,
    FUNCTION_VALLOC,
    FUNCTION_PVALLOC,
    FUNCTION_FREE,
    FUNCTION_CFREE,
    FUNCTION_FREE_SIZED,
    FUNCTION_FREE_ALIGNED_SIZED,
#define OTHER(name, body) OTHER_##name,
#include "others.h"
#undef OTHER
    FUNCTIONS
};

// Writes from outside are not atomic. So `salt` changes after every other change, and voids whatever was drawn from a
// half-written value.
struct control {
    u64 version;
    // Smaller allocations are never sampled. U64_MAX disarms.
    u64 min_size;
    // A random number. When it changes, every thread draws a new gap.
    u64 salt;
    // A random number that changes with each arming.
    u64 session;
    u64 is_adaptive;
    // The fixed interval, where 0 takes every allocation, or the floor of the adaptive one.
    u64 interval;
    // How many of the samples taken no longer count as pressure.
    u64 faded_samples;
    // Written once, before any call can reach a wrapper.
    void *real[FUNCTIONS];
};

// Apart from the control block, which every thread reads on every call.
struct counters {
    u64 samples;
    u64 weight;
    u64 freed;
    u64 kept;
};

_Alignas(CACHE_LINE) struct control memsampler_control;
_Alignas(CACHE_LINE) struct counters memsampler_counters;

#define BASE_INTERVAL 64
// The adaptive interval doubles with every (1 << PACE) samples.
#define PACE 7
#define MAX_LEVEL 30
#define MAX_INTERVAL ((u64)1 << 40)
// With a fixed interval, this many samples without a sign of life mean that memsampler is gone.
#define LEASE (1 << 22)
// The interval of a thread that does not sample.
#define NEVER U64_MAX

static u64 current_interval(void) {
    s64 pressure = load(memsampler_counters.samples) - load(memsampler_control.faded_samples);
    u64 interval = load(memsampler_control.interval);
    if (interval > MAX_INTERVAL)
        interval = MAX_INTERVAL;
    if (!load(memsampler_control.is_adaptive))
        return pressure > LEASE ? NEVER : interval;
    u64 level = pressure > 0 ? pressure >> PACE : 0;
    u64 widened = (u64)BASE_INTERVAL << (level < MAX_LEVEL ? level : MAX_LEVEL);
    return widened > interval ? widened : interval;
}
