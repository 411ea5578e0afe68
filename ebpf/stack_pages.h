// Where a thread's stack ends, and copying its pages.
#pragma once

// A larger distance to the presumed top means a stack that the thread switched to by itself.
#define MAX_STACK_BYTES (256 << 20)
#define UNKNOWN_STACK_PAGES 16

// The C library keeps a thread's control block just above its stack, and the kernel knows the main thread's.
static __always_inline u64 stack_top(struct task_struct *task, u64 sp) {
    u64 control_block = thread_pointer(task);
    u64 top = control_block > sp ? control_block : task->mm->start_stack + 8;
    return top - sp < MAX_STACK_BYTES ? top : sp + (UNKNOWN_STACK_PAGES - 1) * STACK_PAGE;
}

static __always_inline u64 pages_between(u64 sp, u64 top) {
    return (top + STACK_PAGE - 1) / STACK_PAGE - sp / STACK_PAGE;
}

// One absent page fails a whole read, so the pages are then read singly. The helper zeroes those that it cannot read.
static __always_inline void copy_pages(void *to, u64 from, u64 pages, const u32 capacity) {
    barrier_var(pages);
    if (pages > capacity || !bpf_probe_read_user(to, pages * STACK_PAGE, (void *)from))
        return;
    for (u32 page = 0; page < capacity && page < pages; page++)
        bpf_probe_read_user(to + page * STACK_PAGE, STACK_PAGE, (void *)from + page * STACK_PAGE);
}
