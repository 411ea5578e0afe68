// The system calls that change mappings or residency. Only those that succeed are sent. They are seen in one of two
// ways, which syscalls_by_exit.h and syscalls_by_lock.h have.
#pragma once

#define PROT_EXEC 4
#define MAP_ANONYMOUS 0x20
#define MAX_ERRNO 4095

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1);
    __type(key, u32);
    __type(value, struct syscall_hooks);
} syscall_hooks SEC(".maps");

static __always_inline struct syscall_hooks hook_settings(void) {
    u32 first = 0;
    struct syscall_hooks *settings = bpf_map_lookup_elem(&syscall_hooks, &first);
    return settings ? *settings : (struct syscall_hooks){};
}

// Most memory calls have numbers that lie close together, so one bit mask tests for all of those.
#define CALL_BIT(number) ((number)-FIRST_MEMORY_CALL < 64 ? 1ULL << ((number)-FIRST_MEMORY_CALL) % 64 : 0)

static __always_inline bool is_memory_call(long number) {
    const u64 near = CALL_BIT(SYS_MMAP) | CALL_BIT(SYS_MPROTECT) | CALL_BIT(SYS_MUNMAP) | CALL_BIT(SYS_BRK) |
                     CALL_BIT(SYS_MREMAP) | CALL_BIT(SYS_MADVISE) | CALL_BIT(SYS_SHMAT) | CALL_BIT(SYS_SHMDT) |
                     CALL_BIT(SYS_MLOCK);
    u64 place = number - FIRST_MEMORY_CALL;
    if (place < 64)
        return near >> place & 1;
    return number == SYS_SHMDT || number == SYS_MLOCK || number == SYS_MLOCK2 || number == SYS_PKEY_MPROTECT;
}

static __always_inline void note_entry(struct thread *thread, struct pt_regs *regs, long number) {
    u64 *args = thread->syscall.args;
    syscall_arguments(regs, args);
    // It does not say how much it changes.
    if (number == SYS_BRK)
        args[1] = BPF_CORE_READ(bpf_get_current_task_btf(), mm, brk);
    thread->syscall.number = number;
    thread->syscall.entered = bpf_ktime_get_ns();
}

// Whether the thread is in a call whose entry was seen. A call whose exit came while the hooks were off has left a
// stale entry behind, which its time gives away.
static __always_inline bool is_in_call(struct thread *thread) {
    return thread->syscall.entered > hook_settings().since;
}

static __always_inline struct thread *thread_in_memory_call(long number) {
    struct followed process;
    if (!is_memory_call(number) || !find_followed(&process) || in_compat_syscall(bpf_get_current_task_btf()))
        return NULL;
    return own_thread(&process);
}

// The bytes that a call may be charged for, or 0 if it only releases and so needs no stack.
static __always_inline u64 acquired_bytes(long number, const u64 *args, u64 result) {
    const u64 MADV_POPULATE_READ = 22, MADV_POPULATE_WRITE = 23;
    switch (number) {
    case SYS_MMAP:
    case SYS_MLOCK:
    case SYS_MLOCK2:
        return args[1];
    case SYS_MPROTECT:
    case SYS_PKEY_MPROTECT:
        return args[2] ? args[1] : 0;
    case SYS_MREMAP:
        return args[2];
    case SYS_BRK:
        return result > args[1] ? result - args[1] : 0;
    case SYS_SHMAT:
        return args[1] > result ? args[1] - result : 0;
    case SYS_MADVISE:
        return args[2] == MADV_POPULATE_READ || args[2] == MADV_POPULATE_WRITE ? args[1] : 0;
    default:
        return 0;
    }
}

#define MAPPING_PRESSURE_SHIFT 11

static __always_inline bool exceeds_stack_rate(struct meter *meter, u64 now) {
    if (!shares_ring)
        return false;
    bool is_over = pressure_level(&meter->mappings, MAPPING_PRESSURE_SHIFT, now);
    count(is_over ? &meter->lost_stacks : &meter->mappings.samples, 1);
    return is_over;
}

// Ends the thread's call, and describes it. Returns false if it has changed nothing.
static __always_inline bool end_call(struct followed *process, struct thread *thread, u64 result, struct call *call) {
    long number = thread->syscall.number;
    u64 *args = thread->syscall.args;
    *call = (struct call){.header.address = result, .entered = thread->syscall.entered, .function = number};
    thread->syscall.entered = 0;
    spend(&process->meter->syscall_cost, hook_settings().memory_call_cost);
    if (result >= -(u64)MAX_ERRNO || (number == SYS_BRK && result == args[1]))
        return false;
    __builtin_memcpy(call->args, args, sizeof(call->args));
    describe_call(call, EVENT_SYSCALL, process->pid);
    return true;
}

// Ends the thread's call, and sends it with its stack if it has acquired memory.
static __always_inline void report_call(struct followed *process, struct thread *thread, u64 result) {
    struct call call;
    if (!end_call(process, thread, result, &call))
        return;
    u64 *args = thread->syscall.args;
    u64 bytes = acquired_bytes(call.function, args, result);
    if (bytes && bytes >= process->target->min_size && !exceeds_stack_rate(process->meter, call.header.time)) {
        spend(&process->meter->syscall_cost, STACK_COST);
        emit_with_stack(process->meter, &call);
    } else {
        emit(process->meter, &call, sizeof(call));
    }
    if (call.function == SYS_MMAP && args[2] & PROT_EXEC && !(args[3] & MAP_ANONYMOUS)) {
        u64 file = open_file(bpf_get_current_task_btf(), args[4]);
        count(&process->meter->lost_events, emit_code_file(file, result, args[1], args[5]));
    }
}
