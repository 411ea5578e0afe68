// All that the library knows about the processor.
#pragma once

#define CACHE_LINE 64

// A function that does nothing. The kernel emulates its first instruction, so a probe on it needs no single step.
#define PROBE_SITE(name)                                                                                               \
    __asm__(".text\n.balign 4\n.type " #name ", @function\n" #name ":\n.cfi_startproc\n" NOTHING                       \
            "ret\n.cfi_endproc\n.size " #name ", . - " #name)

#if defined(__x86_64__)

// User addresses have this many bits, unless a program asks the kernel for more.
#define ADDRESS_BITS 47

// Distinct for every living thread. The TLS ABI keeps it in the first word of the thread's control block.
static inline u64 thread_pointer(void) {
    u64 pointer;
    __asm__("mov %%fs:0, %0" : "=r"(pointer));
    return pointer;
}

static inline u64 address_of(void *block) {
    return (u64)block;
}

#define NOTHING "push %rbx\n.cfi_adjust_cfa_offset 8\npop %rbx\n.cfi_adjust_cfa_offset -8\n"

#elif defined(__aarch64__)

#define ADDRESS_BITS 48

static inline u64 thread_pointer(void) {
    return (u64)__builtin_thread_pointer();
}

// The top byte may hold a tag.
static inline u64 address_of(void *block) {
    return (u64)block << 8 >> 8;
}

#define NOTHING "b . + 4\n"

#else
#error "the shim supports only x86-64 and arm64"
#endif
