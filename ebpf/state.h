// The maps, and the way from the running thread to its entries.
#pragma once

#define MAX_TARGETS 1024
#define MAX_THREADS 16384

// Set when many processes share the ring and the tables.
const volatile bool shares_ring;

struct syscall_in_progress {
    u64 entered;
    u64 args[6];
};

struct allocation_in_progress {
    u64 entered;
    u64 sp;
    u64 size;
    // Zero if this call is not a sample.
    u64 interval;
    // The sampled block that a realloc was given, or where posix_memalign puts its result.
    u64 pointer;
    // Only for a function that may throw, whose exits are probed in place of its return.
    u64 return_address;
    u32 epoch;
    u16 kind;
    u16 function;
};

struct thread {
    struct syscall_in_progress syscall;
    struct allocation_in_progress allocation;
    // The perf events that count, and the follow to which they belong.
    u64 fault_event, cpu_event, since;
};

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
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, MAX_THREADS);
    __type(key, u32);
    __type(value, struct thread);
} threads SEC(".maps");

// The sampled blocks that are not yet freed, and when each was sampled. User space sets the size.
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, struct block);
    __type(value, u64);
} blocks SEC(".maps");

// User space sets the size.
struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
} ring SEC(".maps");

static const struct thread new_thread;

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

static __always_inline struct thread *known_thread(void) {
    u32 tid = bpf_get_current_pid_tgid();
    return bpf_map_lookup_elem(&threads, &tid);
}

static __always_inline struct thread *own_thread(struct followed *process) {
    struct thread *thread = known_thread();
    if (thread)
        return thread;
    u32 tid = bpf_get_current_pid_tgid();
    // One process among many gets no more entries than it would have alone.
    if (!shares_ring || bpf_get_current_task_btf()->signal->live.counter <= MAX_THREADS)
        bpf_map_update_elem(&threads, &tid, &new_thread, BPF_NOEXIST);
    thread = known_thread();
    if (!thread)
        count(&process->meter->lost_events, 1);
    return thread;
}
