// Probes on the allocator. A sample is taken at the return, when the block's address is known and the stack is the
// caller's. A return probe would break an exception, so a function that may throw has a probe on each instruction by
// which it leaves. The shim does its own sampling, and calls a site that is probed at its entry.
#pragma once

#include "allocator_sites.h"

#define BASE_INTERVAL 64
// An entry point that another one calls runs no further down the stack than this.
#define NESTING_BYTES 1024
// A call that may throw is taken to have done so after this long.
#define LONGEST_CALL_NS 1000000000ULL

static __always_inline bool forget_block(struct followed *process, u64 address) {
    struct block block = {process->pid, address};
    // The lookup takes no lock, and nearly always misses.
    return bpf_map_lookup_elem(&blocks, &block) && !bpf_map_delete_elem(&blocks, &block);
}

static __always_inline bool remember_block(struct followed *process, u64 address) {
    struct block block = {process->pid, address};
    u64 now = bpf_ktime_get_ns();
    if (!bpf_map_update_elem(&blocks, &block, &now, BPF_ANY))
        return true;
    count(&process->meter->untracked_blocks, 1);
    return false;
}

static __always_inline void emit_release(struct followed *process, u32 kind, u64 address, u64 time) {
    struct release release = {{kind, process->pid, time, address}, visible_tid(bpf_get_current_task_btf())};
    emit(process->meter, &release, sizeof(release));
}

static __always_inline void release_block(struct followed *process, u64 address) {
    if (address && forget_block(process, address))
        emit_release(process, EVENT_FREE, address, bpf_ktime_get_ns());
}

// Sends a sampled allocation. The caller fills in `call`, except for the thread and whether its free will be seen.
static __always_inline void emit_sample(struct followed *process, u32 kind, struct call *call) {
    call->args[2] = process->target->track_frees && remember_block(process, call->header.address);
    describe_call(call, kind, process->pid);
    count(&process->meter->allocations.samples, 1);
    spend(&process->meter->probe_cost, STACK_COST);
    emit_with_stack(process->meter, call);
}

// It is a global function, so that the verifier goes through its branches only once.
__noinline int is_aimed_at(const struct target *target, u64 size) {
    for (int index = 0; target && index < MAX_AIMED_RANGES; index++) {
        if (size >= target->aimed[index].start && size < target->aimed[index].end)
            return true;
    }
    return false;
}

static __always_inline u64 adaptive_interval(struct followed *process, u64 size) {
    struct target *target = process->target;
    if (is_aimed_at(target, size))
        return target->min_interval;
    u64 level = pressure_level(&process->meter->allocations, target->pressure_shift, bpf_ktime_get_ns());
    u64 interval = (u64)BASE_INTERVAL << level;
    return interval > target->unaimed_interval ? interval : target->unaimed_interval;
}

// The interval in force if this allocation is a sample, else 0.
static __always_inline u64 choose_sample(struct followed *process, u64 size) {
    struct target *target = process->target;
    if (!target->sample_allocations || size < target->min_size)
        return 0;
    bool is_adaptive = target->interval == ADAPTIVE;
    u64 interval = is_adaptive ? adaptive_interval(process, size) : target->interval;
    if (interval <= 1)
        return 1;
    if (!is_sampled(size, interval))
        return 0;
    return is_adaptive ? thin_for_backlog(size, interval) : interval;
}

// The same for an allocator's slow path, which sees every block of at least `smallest` bytes, and only some of the
// rest.
static __always_inline u64 choose_aimed_sample(struct followed *process, u64 size, u64 smallest) {
    struct target *target = process->target;
    bool is_wanted = size >= smallest && size >= target->min_size && is_aimed_at(target, size);
    return is_wanted && is_sampled(size, target->min_interval) ? thin_for_backlog(size, target->min_interval) : 0;
}

// The thread's call that began at this stack pointer, if there is one.
static __always_inline struct allocation_in_progress *call_at(struct followed *process, u64 sp) {
    struct thread *thread = known_thread();
    struct allocation_in_progress *open = thread ? &thread->allocation : NULL;
    return open && open->entered && open->epoch == process->target->epoch && open->sp == sp ? open : NULL;
}

static __always_inline void finish_call(struct followed *process, struct allocation_in_progress *open, u64 address) {
    u64 entered = open->entered;
    open->entered = 0;
    if (open->kind == SITE_STORE) {
        if ((int)address || bpf_probe_read_user(&address, sizeof(address), (void *)open->pointer))
            return;
    } else if (open->kind == SITE_RESIZE && open->pointer) {
        if (address || !open->size)
            emit_release(process, EVENT_FREE, open->pointer, entered);
        else
            remember_block(process, open->pointer);
    } else if (open->kind == SITE_DUPLICATE && address) {
        open->size = (u32)string_size(address);
        open->interval = choose_sample(process, open->size);
    }
    if (!address || !open->interval)
        return;
    struct call call = {.header.address = address, .args = {open->size, open->interval}, .function = open->function};
    if (open->return_address) {
        call.args[3] = open->return_address;
        call.args[4] = open->sp + RETURN_POPS;
    }
    emit_sample(process, EVENT_MALLOC, &call);
}

// Whether the function that is being entered was called by `outer`, and so is part of that allocation.
static __always_inline bool is_nested(struct followed *process, struct allocation_in_progress *outer,
                                      struct pt_regs *regs) {
    u64 sp = PT_REGS_SP(regs);
    if (!outer->entered || outer->epoch != process->target->epoch)
        return false;
    if (!outer->return_address)
        return outer->sp - sp < NESTING_BYTES;
    // `outer` may have ended unseen, by an exception or by a tail call, so its frame must still be on the stack. After
    // a tail call the callee takes over.
    return sp < outer->sp && bpf_ktime_get_ns() - outer->entered < LONGEST_CALL_NS && has_frame_of(outer, regs);
}

// The sampled block that a realloc is about to give up, or 0.
static __always_inline u64 resized_block(struct followed *process, u64 address, bool may_throw) {
    struct block block = {process->pid, address};
    // The block is forgotten now, since another thread may be given the address before realloc returns. If the call may
    // throw, the entry stays instead, and the next free of that address reports a block that user space no longer has.
    return (may_throw ? !!bpf_map_lookup_elem(&blocks, &block) : forget_block(process, address)) ? address : 0;
}

// Returns whether the function's return must be probed.
static __always_inline bool begin_call(struct pt_regs *regs, struct followed *process, union cookie site, u64 pointer) {
    u64 size = argument(regs, site.size, site.fixed_size) * argument(regs, site.count, 1);
    u64 interval =
        site.is_slow_path ? choose_aimed_sample(process, size, site.fixed_size) : choose_sample(process, size);
    // The other entry points may call a leaf. They are followed even when not sampled, or that call would be a second
    // chance at a sample.
    bool is_followed = interval || !site.is_leaf;
    struct thread *thread = is_followed ? own_thread(process) : known_thread();
    if (!thread)
        return false;
    struct allocation_in_progress *call = &thread->allocation;
    if (is_nested(process, call, regs)) {
        // A pool may grow a table of its own, which it got earlier in a call that was sampled.
        if (site.kind == SITE_RESIZE && call->return_address)
            release_block(process, pointer);
        return false;
    }
    if (call->return_address)
        call->entered = 0;
    u64 caller = site.may_throw ? return_address(regs) : 0;
    if (!is_followed || (site.may_throw && !caller))
        return false;
    if (site.kind == SITE_RESIZE)
        pointer = resized_block(process, pointer, site.may_throw);
    *call = (struct allocation_in_progress){
        bpf_ktime_get_ns(),     PT_REGS_SP(regs), size,          interval, pointer, caller,
        process->target->epoch, site.kind,        site.function,
    };
    return !site.may_throw;
}

// Returns whether the function's return must be probed.
static __always_inline bool allocator_entered(struct pt_regs *regs, struct followed *process) {
    union cookie site = {bpf_get_attach_cookie(regs)};
    u64 pointer = argument(regs, site.block, PT_REGS_RC(regs));
    spend(&process->meter->probe_cost, site.cost * COST_UNIT_NS);
    if (site.kind == SITE_FREE) {
        release_block(process, pointer);
    } else if (site.kind == SITE_SHIM_KEPT) {
        if (remember_block(process, pointer))
            emit_release(process, EVENT_KEPT, pointer, bpf_ktime_get_ns());
    } else if (site.kind == SITE_SHIM_SAMPLE) {
        struct call call = {.header.address = pointer, .args = {PT_REGS_PARM2(regs), PT_REGS_PARM3(regs)}};
        call.function = PT_REGS_PARM4(regs);
        if (process->target->interval == ADAPTIVE)
            call.args[1] = thin_for_backlog(call.args[0], call.args[1]);
        if (call.args[1] || process->target->interval != ADAPTIVE)
            emit_sample(process, EVENT_SHIM_MALLOC, &call);
    } else if (site.kind == SITE_EXIT) {
        // Other functions may end in the same code.
        struct allocation_in_progress *open = call_at(process, PT_REGS_SP(regs));
        if (open && open->return_address && open->return_address == return_address(regs))
            finish_call(process, open, pointer);
    } else {
        return begin_call(regs, process, site, pointer);
    }
    return false;
}

static __always_inline void allocator_returned(struct pt_regs *regs, struct followed *process) {
    spend(&process->meter->probe_cost, process->target->return_cost);
    struct allocation_in_progress *open = call_at(process, PT_REGS_SP(regs) - RETURN_POPS);
    if (open && !open->return_address)
        finish_call(process, open, PT_REGS_RC(regs));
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

// For the sites whose return is never wanted. The kernel gives a session's return probe to every other process that
// reaches the breakpoint, without asking the program, and an exception that meets a return probe ends the process.
SEC("uprobe.multi")
int allocator_entry_only(struct pt_regs *regs) {
    struct followed process;
    if (find_followed(&process))
        allocator_entered(regs, &process);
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
