// Everything that depends on the processor.
#pragma once

#if defined(__TARGET_ARCH_x86)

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

#define FIRST_MEMORY_CALL 0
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

static __always_inline u64 link_register(struct pt_regs *regs) {
    return 0;
}

#elif defined(__TARGET_ARCH_arm64)

enum {
    SYS_SHMAT = 196,
    SYS_SHMDT = 197,
    SYS_BRK = 214,
    SYS_MUNMAP = 215,
    SYS_MREMAP = 216,
    SYS_MMAP = 222,
    SYS_MPROTECT = 226,
    SYS_MLOCK = 228,
    SYS_MADVISE = 233,
    SYS_MLOCK2 = 284,
    SYS_PKEY_MPROTECT = 288,
};

#define FIRST_MEMORY_CALL SYS_SHMAT
#define RETURN_POPS 0

static __always_inline long syscall_number(struct pt_regs *regs) {
    return regs->syscallno;
}

// The result takes the place of the first argument.
static __always_inline void syscall_arguments(struct pt_regs *regs, u64 args[6]) {
    args[0] = regs->orig_x0;
    args[1] = PT_REGS_PARM2(regs);
    args[2] = PT_REGS_PARM3(regs);
    args[3] = PT_REGS_PARM4(regs);
    args[4] = PT_REGS_PARM5(regs);
    args[5] = PT_REGS_PARM6(regs);
}

static __always_inline bool in_compat_syscall(struct task_struct *task) {
    const u32 TIF_32BIT = 22;
    return task->thread_info.flags >> TIF_32BIT & 1;
}

// The value is as of the thread's start or its last context switch. Only a program's first thread sets it later, and
// the top of that thread's stack is found in another way.
static __always_inline u64 thread_pointer(struct task_struct *task) {
    return task->thread.uw.tp_value;
}

static __always_inline u64 link_register(struct pt_regs *regs) {
    return PT_REGS_RET(regs);
}

#else
#error "memsampler supports x86-64 and arm64 only"
#endif
