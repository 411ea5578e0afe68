// Copying the stack of a call into the ring.
#pragma once

struct sample {
    struct call call;
    struct stack_header stack;
    u64 words[];
};

struct deep_sample {
    struct call call;
    struct stack_header stack;
    u64 words[NEAR_PAGES * STACK_PAGE / 8];
    u64 far_words[FAR_PAGES * STACK_PAGE / 8];
    struct link links[MAX_LINKS];
};

// Says what uprobes, ours or anyone's, have done to this thread, so that user space can undo it.
__noinline int describe_probes(struct stack_header *stack) {
    if (!stack)
        return 0;
    struct task_struct *task = bpf_get_current_task_btf();
    __builtin_memset(stack->hijacks, 0, sizeof(stack->hijacks));
    // Never follow a null pointer: on arm64 that takes a real page fault, in which some kernels sleep. The program may
    // then end on another processor, and the guard against recursion keeps it from ever running again.
    struct xol_area *area = task->mm->uprobes_state.xol_area;
    stack->trampoline = area ? area->vaddr : 0;
    if (!task->utask)
        return 0;
    if (task->utask->active_uprobe && stack->ip - stack->trampoline < 1ULL << page_shift)
        stack->ip = task->utask->vaddr;
    struct return_instance *instance = task->utask->return_instances;
    for (int i = 0; i < MAX_HIJACKS && instance; i++, instance = instance->next) {
        stack->hijacks[i].slot = instance->stack;
        stack->hijacks[i].address = instance->orig_ret_vaddr;
    }
    return 0;
}

struct chain_walk {
    struct deep_sample *sample;
    u64 near_end;
    u64 frame;
    u64 previous_chain;
};

static long follow_link(u32 index, struct chain_walk *walk) {
    struct stack_header *stack = &walk->sample->stack;
    u64 record[2], at = walk->frame, slot = stack->link_count;
    if (slot >= MAX_LINKS || at < walk->near_end || at >= stack->far_start || at == walk->previous_chain)
        return 1;
    if (bpf_probe_read_user(record, sizeof(record), (void *)at) || record[0] <= at || record[0] - at > MAX_STACK_BYTES)
        return 1;
    walk->sample->links[slot] = (struct link){at - stack->sp, record[0] - stack->sp, record[1]};
    stack->link_count = slot + 1;
    walk->frame = record[0];
    return 0;
}

// Native code may have put the frame pointer register to other use, so the chain cannot be followed from it here.
// Instead it and every copied word that points beyond the copy starts a chain, and user space picks the true one.
static long follow_chain(u32 index, struct chain_walk *walk) {
    const u64 WORDS = NEAR_PAGES * STACK_PAGE / 8;
    u64 start = index ? walk->sample->words[(WORDS - index) & (WORDS - 1)] : walk->sample->stack.bp;
    if (start < walk->near_end || start >= walk->sample->stack.far_start || start & 7)
        return 0;
    u32 links_before = walk->sample->stack.link_count;
    walk->frame = start;
    bpf_loop(MAX_LINKS, follow_link, walk, 0);
    if (walk->sample->stack.link_count > links_before + 1)
        walk->previous_chain = start;
    return 0;
}

static __always_inline void copy_beyond(struct deep_sample *sample, u64 start, u64 pages) {
    sample->stack.far_start = start + (pages - FAR_PAGES) * STACK_PAGE;
    copy_pages(sample->far_words, sample->stack.far_start, FAR_PAGES, FAR_PAGES);
    struct chain_walk walk = {.sample = sample, .near_end = start + NEAR_PAGES * STACK_PAGE};
    if (bpf_core_enum_value_exists(enum bpf_func_id, BPF_FUNC_loop))
        bpf_loop(NEAR_PAGES * STACK_PAGE / 8 + 1, follow_chain, &walk, 0);
}

static __always_inline bool emit_in_class(struct call *call, struct stack_header *stack, u64 pages, bool is_urgent,
                                          const u32 capacity, const bool deep) {
    u64 backlog = bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA);
    const u64 size = deep ? sizeof(struct deep_sample) : sizeof(struct sample) + capacity * STACK_PAGE;
    struct sample *sample = bpf_ringbuf_reserve(&ring, size, 0);
    if (!sample)
        return false;
    u64 start = stack->sp & ~(u64)(STACK_PAGE - 1);
    stack->pages = deep ? capacity : pages;
    sample->call = *call;
    sample->stack = *stack;
    copy_pages(sample->words, start, stack->pages, capacity);
    if (deep)
        copy_beyond((void *)sample, start, pages);
    bpf_ringbuf_submit(sample, is_urgent ? BPF_RB_FORCE_WAKEUP : wake_flag(backlog, size + 8));
    return true;
}

// Sends a call with the part of its stack that is in use. A reservation's size must be constant, hence the classes.
static __noinline bool emit_stack(struct call *call, u64 top, bool is_urgent) {
    struct task_struct *task = bpf_get_current_task_btf();
    struct pt_regs *regs = (struct pt_regs *)bpf_task_pt_regs(task);
    struct stack_header stack = {PT_REGS_IP(regs), PT_REGS_SP(regs), PT_REGS_FP(regs), link_register(regs)};
    describe_probes(&stack);
    u64 pages = pages_between(stack.sp, top);
    if (pages <= 2)
        return emit_in_class(call, &stack, pages, is_urgent, 2, false);
    if (pages <= 4)
        return emit_in_class(call, &stack, pages, is_urgent, 4, false);
    if (pages <= 8)
        return emit_in_class(call, &stack, pages, is_urgent, 8, false);
    if (pages <= 16)
        return emit_in_class(call, &stack, pages, is_urgent, 16, false);
    if (pages <= NEAR_PAGES)
        return emit_in_class(call, &stack, pages, is_urgent, NEAR_PAGES, false);
    return emit_in_class(call, &stack, pages, is_urgent, NEAR_PAGES, true);
}

// The two calls are side by side, since nested functions share 512 bytes of stack.
static __always_inline bool emit_with_stack(struct meter *meter, struct call *call) {
    if (has_space_for_stack(bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA))) {
        u64 marked_top = emit_runtime_state(call);
        if (emit_stack(call, marked_top & ~URGENT_MARK, marked_top & URGENT_MARK))
            return true;
    }
    count(&meter->lost_stacks, 1);
    return emit(meter, call, sizeof(*call));
}
