// Counts what the hooks cost. User space keeps the budget, and sleeps until it is told that something has been spent.
#pragma once

// Nanoseconds for copying a stack, unwinding it and entering it in the recording.
#define STACK_COST 10000
// User space is woken whenever a meter passes a multiple of (1 << ALARM_SHIFT) nanoseconds, which is about 4 ms.
#define ALARM_SHIFT 22

// Its records say nothing. The size is that of the largest page.
struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 64 << 10);
} alarms SEC(".maps");

// The nanoseconds that the hooks on system calls have cost the processes that are not followed, by processor.
struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __type(key, u32);
    __type(value, u64);
} bystander_costs SEC(".maps");

// It is a global function, so that the verifier goes through it only once.
__noinline int alarm_if_due(u64 before, u64 cost) {
    if ((before ^ (before + cost)) >> ALARM_SHIFT)
        bpf_ringbuf_output(&alarms, &cost, sizeof(cost), BPF_RB_FORCE_WAKEUP);
    return 0;
}

// Two processors may pass a multiple together and both miss it. The next one makes up for that.
static __always_inline void spend(u64 *meter, u64 cost) {
    u64 before = *meter;
    count(meter, cost);
    alarm_if_due(before, cost);
}
