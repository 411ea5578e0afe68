// Probes on the allocator. A sample is taken at the return, when the block's address is known and the stack is the
// caller's. The shim does its own sampling, and calls a site that is probed at its entry.
#pragma once

#define BASE_INTERVAL 64
// An entry point that another one calls runs no further down the stack than this.
#define NESTING_BYTES 1024

// Mirrors `Signature` in userspace/allocators.
enum signature {
    SIGNATURE_MALLOC,
    SIGNATURE_CALLOC,
    SIGNATURE_REALLOC,
    SIGNATURE_ALIGNED,
    SIGNATURE_POSIX_MEMALIGN,
    SIGNATURE_PAGED,
    SIGNATURE_FREE,
    SIGNATURE_SHIM_SAMPLE,
    SIGNATURE_SHIM_KEPT,
};

// What user space attaches to each probe.
union cookie {
    u64 bits;
    struct {
        u16 signature;
        u16 function;
        u32 cost;
    };
};

static __always_inline bool forget_block(struct followed *process, u64 address) {
    struct block block = {process->pid, address};
    // The lookup takes no lock, and nearly always misses.
    return bpf_map_lookup_elem(&blocks, &block) && !bpf_map_delete_elem(&blocks, &block);
}

static __always_inline bool remember_block(struct followed *process, u64 address) {
    const long EEXIST = 17;
    struct block block = {process->pid, address};
    u8 present = 1;
    int error = bpf_map_update_elem(&blocks, &block, &present, BPF_NOEXIST);
    if (!error || error == -EEXIST)
        return true;
    count(&process->meter->untracked_blocks, 1);
    return false;
}

static __always_inline void emit_release(struct followed *process, u32 kind, u64 address, u64 time) {
    struct release release = {{kind, process->pid, time, address}, visible_tid(bpf_get_current_task_btf())};
    emit(process->meter, &release, sizeof(release));
}

static __always_inline void emit_sample(struct followed *process, u32 kind, u64 address, u64 size, u64 interval,
                                        u32 function) {
    bool tracked = process->target->track_frees && remember_block(process, address);
    struct call call = {.header.address = address, .args = {size, interval, tracked}, .function = function};
    describe_call(&call, kind, process->pid);
    count(&process->meter->allocations.samples, 1);
    count(&process->meter->probe_cost, process->target->sample_cost);
    emit_with_stack(process->meter, &call);
}

// The interval in force if this allocation is a sample, else 0.
static __always_inline u64 choose_sample(struct followed *process, u64 size) {
    struct target *target = process->target;
    if (!target->sample_allocations || size < target->min_size)
        return 0;
    u64 interval = target->interval;
    if (interval == ADAPTIVE) {
        u64 level = pressure_level(&process->meter->allocations, target->pace, bpf_ktime_get_ns());
        interval = (u64)BASE_INTERVAL << level;
        interval = interval > target->min_interval ? interval : target->min_interval;
    }
    if (interval <= 1)
        return 1;
    return draw(size, interval) ? interval : 0;
}

static __always_inline u64 requested_bytes(struct pt_regs *regs, u16 signature) {
    u64 first = PT_REGS_PARM1(regs), second = PT_REGS_PARM2(regs), third = PT_REGS_PARM3(regs);
    // Keeps the compiler from choosing among addresses in the context, which the verifier forbids.
    barrier_var(first);
    barrier_var(second);
    barrier_var(third);
    switch (signature) {
    case SIGNATURE_CALLOC:
        return first * second;
    case SIGNATURE_REALLOC:
    case SIGNATURE_ALIGNED:
        return second;
    case SIGNATURE_POSIX_MEMALIGN:
        return third;
    default:
        return first;
    }
}

// Returns whether the function's return must be seen.
static __always_inline bool allocator_entered(struct pt_regs *regs, struct followed *process) {
    union cookie cookie = {bpf_get_attach_cookie(regs)};
    u64 pointer = PT_REGS_PARM1(regs), sp = PT_REGS_SP(regs);
    count(&process->meter->probe_cost, cookie.cost);
    if (cookie.signature == SIGNATURE_FREE) {
        if (pointer && forget_block(process, pointer))
            emit_release(process, EVENT_FREE, pointer, bpf_ktime_get_ns());
        return false;
    }

    if (cookie.signature == SIGNATURE_SHIM_KEPT) {
        if (remember_block(process, pointer))
            emit_release(process, EVENT_KEPT, pointer, bpf_ktime_get_ns());
        return false;
    }
    if (cookie.signature == SIGNATURE_SHIM_SAMPLE) {
        emit_sample(process, EVENT_SHIM_MALLOC, pointer, PT_REGS_PARM2(regs), PT_REGS_PARM3(regs), PT_REGS_PARM4(regs));
        return false;
    }

    u64 size = requested_bytes(regs, cookie.signature);
    u64 interval = choose_sample(process, size);
    // The other entry points may call malloc. They are followed even when not sampled, or that call would be a second
    // chance at a sample.
    if (!interval && (cookie.signature == SIGNATURE_MALLOC || cookie.signature == SIGNATURE_CALLOC))
        return false;
    struct thread *thread = own_thread(process);
    if (!thread)
        return false;
    struct allocation_in_progress *call = &thread->allocation;
    if (call->entered && call->epoch == process->target->epoch && call->sp - sp < NESTING_BYTES)
        return false;
    // Forgotten now, since another thread may be given the address before realloc returns.
    if (cookie.signature == SIGNATURE_REALLOC && !forget_block(process, pointer))
        pointer = 0;
    *call = (struct allocation_in_progress){
        bpf_ktime_get_ns(), sp, size, interval, pointer, process->target->epoch, cookie.signature, cookie.function,
    };
    return true;
}

static __always_inline void allocator_returned(struct pt_regs *regs, struct followed *process) {
    count(&process->meter->probe_cost, process->target->return_cost);
    struct thread *thread = known_thread();
    if (!thread)
        return;
    struct allocation_in_progress *open = &thread->allocation;
    u64 entered = open->entered, address = PT_REGS_RC(regs);
    if (!entered || open->epoch != process->target->epoch || PT_REGS_SP(regs) != open->sp + RETURN_POPS)
        return;
    open->entered = 0;

    if (open->signature == SIGNATURE_POSIX_MEMALIGN) {
        if ((int)address || bpf_probe_read_user(&address, sizeof(address), (void *)open->pointer))
            return;
    } else if (open->signature == SIGNATURE_REALLOC && open->pointer) {
        if (address || !open->size)
            emit_release(process, EVENT_FREE, open->pointer, entered);
        else
            remember_block(process, open->pointer);
    }
    if (address && open->interval)
        emit_sample(process, EVENT_MALLOC, address, open->size, open->interval, open->function);
}

// Runs at the entry, and again at the return unless it answers 1. The two are told apart by address, because the
// signature of the kernel's bpf_session_is_return() is not stable.
SEC("uprobe.session")
int allocator_session(struct pt_regs *regs) {
    struct followed process;
    if (!find_followed(&process))
        return 1;
    if (PT_REGS_IP(regs) == bpf_get_func_ip(regs))
        return !allocator_entered(regs, &process);
    allocator_returned(regs, &process);
    return 0;
}

// For kernels without sessions, where every return traps.
SEC("uprobe")
int allocator_entry(struct pt_regs *regs) {
    struct followed process;
    if (find_followed(&process))
        allocator_entered(regs, &process);
    return 0;
}

SEC("uretprobe")
int allocator_return(struct pt_regs *regs) {
    struct followed process;
    if (find_followed(&process))
        allocator_returned(regs, &process);
    return 0;
}
