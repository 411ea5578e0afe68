// The maps, and the way from the running thread to its entries.
#pragma once

#define MAX_TARGETS 1024

// Set by user space.
const volatile u32 own_pid;
const volatile u32 page_shift;
// Set when many processes share the ring and the tables.
const volatile bool shares_ring;

struct block {
    u64 pid;
    u64 address;
};

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, MAX_TARGETS);
    __type(key, u32);
    __type(value, struct target);
} targets SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, MAX_TARGETS);
    __type(key, u32);
    __type(value, struct meter);
} meters SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1);
    __type(key, u32);
    __type(value, struct shared_state);
} shared SEC(".maps");

// The sampled blocks that are not yet freed, and when each was sampled. User space sets the size, and whether the
// entries are allocated in advance.
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __type(key, struct block);
    __type(value, u64);
} blocks SEC(".maps");

// User space sets the size.
struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
} ring SEC(".maps");

// The running thread's process, if it is followed.
struct followed {
    struct target *target;
    struct meter *meter;
    u32 pid;
};

static __always_inline bool find_followed(struct followed *process) {
    u32 pid = visible_pid(bpf_get_current_task_btf());
    process->pid = pid;
    process->target = bpf_map_lookup_elem(&targets, &pid);
    if (!process->target)
        return false;
    process->meter = bpf_map_lookup_elem(&meters, &pid);
    return process->meter;
}

static __always_inline void count(u64 *counter, s64 amount) {
    __sync_fetch_and_add(counter, amount);
}

static __always_inline struct shared_state *shared_state(void) {
    u32 first = 0;
    return bpf_map_lookup_elem(&shared, &first);
}
