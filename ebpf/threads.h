// What is remembered about each thread between two hooks.
#pragma once

// Set by user space. A process can always have `reserved_threads` entries. It gets more, up to `max_own_threads`, only
// while the table holds fewer than `max_common_threads`, so that a few large processes cannot crowd out the others.
const volatile s64 reserved_threads, max_own_threads, max_common_threads;

struct syscall_in_progress {
    u64 entered;
    long number;
    u64 args[6];
    // Only for a call that is followed by its lock: the pages that were mapped before it, and the gap in the address
    // space that the kernel has found for it, if any.
    u64 total_pages;
    u64 gap_start, gap_length;
    bool is_gap_from_top;
};

// The last madvise that was seen to release pages.
struct discard {
    u64 start, length, time, faults;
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
    struct discard discard;
};

// User space sets the size.
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __type(key, u32);
    __type(value, struct thread);
} threads SEC(".maps");

static const struct thread new_thread;

static __always_inline struct thread *known_thread(void) {
    u32 tid = bpf_get_current_pid_tgid();
    return bpf_map_lookup_elem(&threads, &tid);
}

// Adds an entry for the running thread, unless its process has had its share. It is a global function, so that the
// verifier goes through it only once.
__noinline int add_thread(u32 pid) {
    struct shared_state *shared = shared_state();
    struct meter *meter = bpf_map_lookup_elem(&meters, &pid);
    if (!shared || !meter)
        return 0;
    bool has_common_space = meter->threads < max_own_threads && shared->threads < max_common_threads;
    if (meter->threads >= reserved_threads && !has_common_space)
        return 0;
    u32 tid = bpf_get_current_pid_tgid();
    if (bpf_map_update_elem(&threads, &tid, &new_thread, BPF_NOEXIST))
        return 0;
    count((u64 *)&meter->threads, 1);
    count((u64 *)&shared->threads, 1);
    return 0;
}

static __always_inline struct thread *own_thread(struct followed *process) {
    struct thread *thread = known_thread();
    if (thread)
        return thread;
    add_thread(process->pid);
    thread = known_thread();
    if (!thread)
        count(&process->meter->lost_events, 1);
    return thread;
}

// `tid` is a thread of the running process, which need not be followed any more.
static __always_inline void forget_thread(u32 tid) {
    // The lookup takes no lock, and misses for nearly every thread on the host.
    if (!bpf_map_lookup_elem(&threads, &tid) || bpf_map_delete_elem(&threads, &tid))
        return;
    struct shared_state *shared = shared_state();
    if (shared)
        count((u64 *)&shared->threads, -1);
    struct followed process;
    if (find_followed(&process))
        count((u64 *)&process.meter->threads, -1);
}
