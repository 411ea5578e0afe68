// Everything that depends on the processor.
#pragma once

#ifndef __TARGET_ARCH_x86
#error "memsampler supports x86-64 only"
#endif

#define PAGE_SHIFT 12

enum {
    SYS_MMAP = 9,
    SYS_MPROTECT = 10,
    SYS_MUNMAP = 11,
    SYS_BRK = 12,
    SYS_MREMAP = 25,
    SYS_MADVISE = 28,
    SYS_SHMAT = 30,
    SYS_SHMDT = 67,
    SYS_MLOCK = 149,
    SYS_MLOCK2 = 325,
    SYS_PKEY_MPROTECT = 329,
};

// `ret` pops the return address, so the stack pointer is this much higher than at the function's entry.
#define RETURN_POPS 8

static __always_inline long syscall_number(struct pt_regs *regs) {
    return regs->orig_ax;
}

static __always_inline void syscall_arguments(struct pt_regs *regs, u64 args[6]) {
    args[0] = regs->di;
    args[1] = regs->si;
    args[2] = regs->dx;
    args[3] = regs->r10;
    args[4] = regs->r8;
    args[5] = regs->r9;
}

// 32-bit system calls have other numbers.
static __always_inline bool in_compat_syscall(struct task_struct *task) {
    const u32 TS_COMPAT = 2;
    return task->thread_info.status & TS_COMPAT;
}

static __always_inline u64 thread_pointer(struct task_struct *task) {
    return task->thread.fsbase;
}
