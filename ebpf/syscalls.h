// The system calls that change mappings or residency. Only those that succeed are sent.
#pragma once

#define PROT_EXEC 4
#define MAP_ANONYMOUS 0x20
#define MAX_ERRNO 4095

// When user space last attached these hooks.
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1);
    __type(key, u32);
    __type(value, u64);
} hooked_since SEC(".maps");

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
    // Neither call says how much it changes.
    if (number == SYS_BRK)
        args[1] = BPF_CORE_READ(bpf_get_current_task_btf(), mm, brk);
    else if (number == SYS_SHMDT)
        args[1] = area_at(args[0]).end;
    thread->syscall.entered = bpf_ktime_get_ns();
}

// Whether the thread is in a call whose entry was seen. A call whose exit came while the hooks were off has left a
// stale entry behind, which its time gives away.
static __always_inline bool is_in_call(struct thread *thread) {
    u32 first = 0;
    u64 *since = bpf_map_lookup_elem(&hooked_since, &first);
    return since && thread->syscall.entered > *since;
}

static __always_inline struct thread *thread_in_memory_call(long number) {
    struct followed process;
    if (!is_memory_call(number) || !find_followed(&process) || in_compat_syscall(bpf_get_current_task_btf()))
        return NULL;
    return own_thread(&process);
}

// Every call that changes a mapping first asks for this lock, and other system calls do not, so this stands in for
// sys_enter at less cost to the host. Before Linux 6.14 the tracepoint builds a cgroup's path at every page fault.
SEC("tp_btf/mmap_lock_start_locking")
int BPF_PROG(enter_by_lock, struct mm_struct *mm, bool write) {
    if (!write)
        return 0;
    struct pt_regs *regs = (struct pt_regs *)bpf_task_pt_regs(bpf_get_current_task_btf());
    long number = syscall_number(regs);
    struct thread *thread = thread_in_memory_call(number);
    if (thread && !is_in_call(thread))
        note_entry(thread, regs, number);
    return 0;
}

SEC("tp_btf/sys_enter")
int BPF_PROG(enter_syscall, struct pt_regs *regs, long number) {
    struct thread *thread = thread_in_memory_call(number);
    if (thread)
        note_entry(thread, regs, number);
    return 0;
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

// Finding the process would double the cost of a call that is of no interest, so only one in this many is counted.
#define SYSCALLS_PER_COUNT 64

static __always_inline void count_other_syscall(void) {
    struct followed process;
    if (bpf_get_prandom_u32() % SYSCALLS_PER_COUNT == 0 && find_followed(&process))
        count(&process.meter->syscalls, SYSCALLS_PER_COUNT);
}

SEC("tp_btf/sys_exit")
int BPF_PROG(exit_syscall, struct pt_regs *regs, u64 result) {
    long number = syscall_number(regs);
    if (!is_memory_call(number)) {
        count_other_syscall();
        return 0;
    }
    if (tracks_descendants)
        measure_unwatched();
    struct followed process;
    if (!find_followed(&process))
        return 0;
    count(&process.meter->memory_calls, 1);
    // Most kinds of madvise do not take the address space's lock, so their entry is not seen. Their arguments are still
    // in their registers, and they free no address for reuse, so the exit serves as the entry.
    struct thread *thread = number == SYS_MADVISE ? thread_in_memory_call(number) : known_thread();
    if (thread && !is_in_call(thread) && number == SYS_MADVISE)
        note_entry(thread, regs, SYS_MADVISE);
    if (!thread || !is_in_call(thread))
        return 0;
    struct call call = {.header.address = result, .entered = thread->syscall.entered, .function = number};
    u64 *args = thread->syscall.args;
    thread->syscall.entered = 0;
    if (result >= -(u64)MAX_ERRNO || (number == SYS_BRK && result == args[1]))
        return 0;
    if (number == SYS_SHMAT)
        args[1] = area_at(result).end;
    __builtin_memcpy(call.args, args, sizeof(call.args));
    describe_call(&call, EVENT_SYSCALL, process.pid);

    u64 bytes = acquired_bytes(number, args, result);
    if (bytes && bytes >= process.target->min_size && !exceeds_stack_rate(process.meter, call.header.time)) {
        count(&process.meter->mapping_stacks, 1);
        emit_with_stack(process.meter, &call);
    } else {
        emit(process.meter, &call, sizeof(call));
    }
    if (number == SYS_MMAP && args[2] & PROT_EXEC && !(args[3] & MAP_ANONYMOUS)) {
        u64 file = open_file(bpf_get_current_task_btf(), args[4]);
        count(&process.meter->lost_events, emit_code_file(file, result, args[1], args[5]));
    }
    return 0;
}
