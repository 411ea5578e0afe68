// Sees the calls of syscalls.h by the lock of the address space, which other system calls never take.
//
// A call's result is not known yet when it lets go of the lock, so it is worked out: from the change in the pages that
// are mapped, and from the gap that the kernel has found for a new mapping. A call that changes no size, such as
// mprotect, is taken to have succeeded once it has passed the checks that come before the lock. If it has not, the next
// census puts that right.
#pragma once

#define MAP_FIXED 0x10
#define MAP_FIXED_NOREPLACE 0x100000
#define MREMAP_FIXED 2
#define VM_UNMAPPED_AREA_TOPDOWN 1
#define FAILED (~0ULL)
// One madvise releases its pages in many steps. Those that follow one another within this time are taken for one call.
#define DISCARD_NS 1000000

static __always_inline struct pt_regs *user_registers(void) {
    return (struct pt_regs *)bpf_task_pt_regs(bpf_get_current_task_btf());
}

// Reclaim may take the lock of another address space in the middle of a call.
static __always_inline bool is_own(struct mm_struct *mm) {
    return mm == bpf_get_current_task_btf()->mm;
}

static __always_inline u64 page_start(u64 address) {
    return address >> page_shift << page_shift;
}

// Most kinds of madvise take the lock only for reading.
SEC("tp_btf/mmap_lock_acquire_returned")
int BPF_PROG(enter_by_lock, struct mm_struct *mm, bool write, bool success) {
    struct pt_regs *regs = user_registers();
    long number = syscall_number(regs);
    if (!success || (!write && number != SYS_MADVISE))
        return 0;
    struct thread *thread = thread_in_memory_call(number);
    if (!thread || !is_own(mm))
        return 0;
    note_entry(thread, regs, number);
    thread->syscall.total_pages = mm->total_vm;
    thread->syscall.gap_length = 0;
    return 0;
}

SEC("tp_btf/vm_unmapped_area")
int BPF_PROG(found_gap, u64 start, struct vm_unmapped_area_info *request) {
    struct thread *thread = known_thread();
    if (thread && start < -(u64)MAX_ERRNO) {
        thread->syscall.gap_start = start;
        thread->syscall.gap_length = request->length;
        thread->syscall.is_gap_from_top = request->flags & VM_UNMAPPED_AREA_TOPDOWN;
    }
    return 0;
}

// Where a new mapping of `length` bytes from `offset` in its file lies. Without a gap it lies where the caller asked. A
// gap is longer than the mapping by up to a huge page if the mapping is to be aligned to one.
static __always_inline u64 placed_at(struct syscall_in_progress *call, u64 wanted, u64 length, u64 offset) {
    if (!call->gap_length)
        return page_start(wanted);
    if (call->gap_length <= length)
        return call->gap_start;
    u64 slack = call->gap_length - length;
    // The slack is a huge page, or one small page less.
    u64 mask = (slack - 1) | ((2ULL << page_shift) - 1);
    u64 lowest = call->gap_start + ((offset - call->gap_start) & mask);
    bool is_higher_free = call->is_gap_from_top && lowest + mask < call->gap_start + slack;
    return is_higher_free ? lowest + mask + 1 : lowest;
}

// `added` is the change in the bytes that are mapped.
static __always_inline u64 mmap_result(struct syscall_in_progress *call, s64 added) {
    u64 flags = call->args[3];
    // It may replace as much as it adds.
    if (flags & MAP_FIXED && !(flags & MAP_FIXED_NOREPLACE))
        return added >= 0 && call->args[1] && call->args[0] == page_start(call->args[0]) ? call->args[0] : FAILED;
    return added > 0 ? placed_at(call, call->args[0], added, flags & MAP_ANONYMOUS ? 0 : call->args[5]) : FAILED;
}

static __always_inline u64 mremap_result(struct syscall_in_progress *call, s64 added) {
    const u64 MREMAP_DONTUNMAP = 4;
    u64 old = call->args[0], new_length = page_start(call->args[2] + (1ULL << page_shift) - 1), wanted = call->args[4];
    if (call->args[3] & MREMAP_FIXED)
        return wanted + new_length <= old || old + call->args[1] <= wanted ? wanted : FAILED;
    return added ? placed_at(call, call->args[3] & MREMAP_DONTUNMAP ? wanted : old, new_length, 0) : FAILED;
}

// It is a global function, so that the verifier goes through its branches only once.
__noinline long infer_result(struct syscall_in_progress *call, s64 added, u64 program_break) {
    if (!call)
        return FAILED;
    switch (call->number) {
    case SYS_MMAP:
        return mmap_result(call, added);
    case SYS_MREMAP:
        return mremap_result(call, added);
    case SYS_MUNMAP:
        return added ? 0 : FAILED;
    case SYS_BRK:
        return program_break;
    case SYS_SHMAT: {
        u64 start = placed_at(call, call->args[1], added, 0);
        call->args[1] = start + added;
        return added > 0 ? start : FAILED;
    }
    case SYS_SHMDT:
        call->args[1] = call->args[0] - added;
        return 0;
    default:
        return 0;
    }
}

// A call that unmaps keeps the lock only for reading by its end.
SEC("tp_btf/mmap_lock_released")
int BPF_PROG(exit_by_lock, struct mm_struct *mm) {
    long number = syscall_number(user_registers());
    if (!is_memory_call(number) || !is_own(mm))
        return 0;
    if (holds_descendants)
        measure_unwatched();
    struct followed process;
    struct thread *thread = find_followed(&process) ? known_thread() : NULL;
    if (!thread || !is_in_call(thread) || thread->syscall.number != number)
        return 0;
    s64 added = (mm->total_vm - thread->syscall.total_pages) << page_shift;
    report_call(&process, thread, infer_result(&thread->syscall, added, mm->brk));
    return 0;
}

// MADV_DONTNEED may take no such lock at all, and shows only by the pages that it releases.
SEC("tp_btf/rss_stat")
int BPF_PROG(discard_by_pages, struct mm_struct *mm) {
    const u32 MADV_DONTNEED = 4, MADV_DONTNEED_LOCKED = 24;
    struct pt_regs *regs = user_registers();
    if (syscall_number(regs) != SYS_MADVISE || !is_own(mm))
        return 0;
    struct thread *thread = thread_in_memory_call(SYS_MADVISE);
    struct followed process;
    if (!thread || is_in_call(thread) || !find_followed(&process))
        return 0;
    note_entry(thread, regs, SYS_MADVISE);
    u64 *args = thread->syscall.args;
    struct discard last = thread->discard;
    struct discard this = {args[0], args[1], thread->syscall.entered, bpf_get_current_task_btf()->min_flt};
    bool is_same_range = this.start == last.start && this.length == last.length;
    bool is_repeated = is_same_range && this.faults == last.faults && this.time - last.time < DISCARD_NS;
    if (is_repeated || ((u32)args[2] != MADV_DONTNEED && (u32)args[2] != MADV_DONTNEED_LOCKED)) {
        thread->syscall.entered = 0;
        return 0;
    }
    thread->discard = this;
    struct call call;
    if (end_call(&process, thread, 0, &call))
        emit(process.meter, &call, sizeof(call));
    return 0;
}
