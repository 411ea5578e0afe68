// Sends what a runtime keeps of a thread's calls outside the stack that the thread is on.
#pragma once

#define SECOND_STACK_PAGES 16

// By pid. User space sets the size.
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, MAX_TARGETS);
    __type(key, u32);
    __type(value, struct frame_recipe);
} frame_recipes SEC(".maps");

// The stack that a thread is on.
struct stack_extent {
    u64 sp, top;
};

// Set in the address of a stack's top if user space is to be woken for that stack.
#define URGENT_MARK 1ULL

static __always_inline struct runtime_state *reserve_pages(u64 from, u64 pages, const u32 capacity) {
    struct runtime_state *state = bpf_ringbuf_reserve(&ring, sizeof(*state) + capacity * STACK_PAGE, 0);
    if (state)
        copy_pages(state + 1, from, pages, capacity);
    return state;
}

// A runtime with light tasks runs each on a stack of its own, and C code on the thread's. Calls lead from one to the
// other and back, so the stack that the thread is not on is sent too. A task's record begins with the bounds of its
// stack, and a worker's with the task that stands for the thread's stack.
static __always_inline void emit_second_stack(struct call *call, struct frame_recipe *recipe,
                                              struct stack_extent *stack) {
    u64 current = user_word(thread_pointer(bpf_get_current_task_btf()) + recipe->current_task);
    u64 worker = current ? user_word(current + recipe->worker) : 0;
    u64 task = worker ? user_word(worker + recipe->running_task) : 0;
    if (!task)
        return;
    u64 system = user_word(worker), task_bottom = user_word(task), task_top = user_word(task + 8);
    u64 task_sp = user_word(task + recipe->saved_sp), system_sp = user_word(system + recipe->saved_sp);
    bool is_on_task = task_bottom <= stack->sp && stack->sp < task_top;
    if (is_on_task && task_top - stack->sp < MAX_STACK_BYTES)
        stack->top = task_top;

    u64 sp = is_on_task ? system_sp : task_sp, top = is_on_task ? user_word(system + 8) : task_top;
    if (!sp || sp >= top)
        return;
    u64 start = sp & ~(u64)(STACK_PAGE - 1), pages = pages_between(sp, top);
    pages = pages < SECOND_STACK_PAGES ? pages : SECOND_STACK_PAGES;
    struct runtime_state *state =
        pages <= 2 ? reserve_pages(start, pages, 2) : reserve_pages(start, pages, SECOND_STACK_PAGES);
    if (!state)
        return;
    struct header header = {EVENT_SECOND_STACK, call->header.pid, call->header.time, start};
    *state = (struct runtime_state){header, call->tid, pages, 0, task_bottom, task_top, task_sp, system_sp};
    bpf_ringbuf_submit(state, BPF_RB_NO_WAKEUP);
}

// Returns the top of the stack that the thread is on, perhaps with URGENT_MARK. It is a global function, so that the
// verifier goes through it only once.
__noinline u64 emit_runtime_state(struct call *call) {
    if (!call)
        return 0;
    struct task_struct *task = bpf_get_current_task_btf();
    u64 sp = PT_REGS_SP((struct pt_regs *)bpf_task_pt_regs(task));
    struct stack_extent stack = {sp, stack_top(task, sp) & ~URGENT_MARK};
    u32 pid = call->header.pid;
    struct frame_recipe *recipe = bpf_map_lookup_elem(&frame_recipes, &pid);
    if (!recipe)
        return stack.top;
    u64 backlog = bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA);
    bool is_urgent = false;
    if (recipe->method == FRAMES_ON_SECOND_STACK)
        emit_second_stack(call, recipe, &stack);
    else
        is_urgent = emit_script_frames(call, recipe, stack.sp, stack.top);
    if (backlog < WAKE_BYTES && bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA) >= WAKE_BYTES)
        is_urgent = true;
    return (stack.top & ~URGENT_MARK) | is_urgent;
}
