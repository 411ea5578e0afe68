// All that the library knows about the processor.
#pragma once

#ifndef __x86_64__
#error "the shim supports only x86-64"
#endif

#define CACHE_LINE 64
// User addresses have this many bits, unless a program asks the kernel for more.
#define ADDRESS_BITS 47

// Distinct for every living thread. The TLS ABI keeps it in the first word of the thread's control block.
static inline u64 thread_pointer(void) {
    u64 pointer;
    __asm__("mov %%fs:0, %0" : "=r"(pointer));
    return pointer;
}

// A function that does nothing. The kernel emulates a push, so a probe on it needs no single step.
#define PROBE_SITE(name)                                                                                               \
    __asm__(".text\n"                                                                                                  \
            ".type " #name ", @function\n" #name ":\n"                                                                 \
            ".cfi_startproc\n"                                                                                         \
            "push %rbx\n"                                                                                              \
            ".cfi_adjust_cfa_offset 8\n"                                                                               \
            "pop %rbx\n"                                                                                               \
            ".cfi_adjust_cfa_offset -8\n"                                                                              \
            "ret\n"                                                                                                    \
            ".cfi_endproc\n"                                                                                           \
            ".size " #name ", . - " #name)
