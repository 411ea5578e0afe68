// The choice of samples. Each draw is independent, so no period in the workload can alias with it.
#pragma once

#define FADE_NS 2000000000ULL
#define FADE_STEP_NS (FADE_NS / 16)
#define MAX_LEVEL 24

// How many times to halve the sampling rate. This needs no help from user space, so it holds during a burst, and while
// memsampler is stopped.
static __always_inline u64 pressure_level(struct pressure *pressure, u32 pressure_shift, u64 now) {
    s64 elapsed = now - pressure->faded;
    if (elapsed > (s64)FADE_STEP_NS) {
        pressure->faded = now;
        pressure->samples = elapsed >= FADE_NS ? 0 : pressure->samples * (FADE_NS - elapsed) / FADE_NS;
    }
    u64 level = pressure->samples >> pressure_shift;
    return level < MAX_LEVEL ? level : MAX_LEVEL;
}

// True with probability min(1, size / interval).
static __always_inline bool is_sampled(u64 size, u64 interval) {
    u64 random = (u64)bpf_get_prandom_u32() << 32 | bpf_get_prandom_u32();
    return size >= interval || random % interval < size;
}

// How many times to halve the sampling rate because the ring is filling: not at all in its first quarter, and 16 times
// where stacks no longer fit. So fewer samples are taken, and none of them loses its stack.
static __always_inline u64 backlog_level(void) {
    u64 filled = bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA) * 32 / bpf_ringbuf_query(&ring, BPF_RB_RING_SIZE);
    return filled > 8 ? filled - 8 : 0;
}

// Gives a block that was sampled at `interval` a second draw while the ring is filling. Returns the interval that both
// draws amount to, or 0 if the block is no longer a sample.
__noinline long thin_for_backlog(u64 size, u64 interval) {
    u64 widened = interval << backlog_level();
    return is_sampled(size > interval ? size : interval, widened) ? widened : 0;
}
