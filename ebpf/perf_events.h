// Page faults and the CPU clock.
#pragma once

#define FAULT_PRESSURE_SHIFT 9

// A thread that starts during the attach may have both an inherited event and one of its own. Only the first to fire
// counts.
static __always_inline bool is_own_event(struct bpf_perf_event_data *ctx, u64 *chosen) {
    struct perf_event *event = BPF_CORE_READ((struct bpf_perf_event_data_kern *)ctx, event);
    u64 original = (u64)BPF_CORE_READ(event, parent) ?: (u64)event;
    if (!*chosen)
        *chosen = original;
    return *chosen == original;
}

static __always_inline struct thread *sampled_thread(struct followed *process) {
    struct thread *thread = own_thread(process);
    if (thread && thread->since != process->target->since) {
        thread->since = process->target->since;
        thread->fault_event = thread->cpu_event = 0;
    }
    return thread;
}

// How many times to halve the sampling rate for this fault. One where a huge page begins may bring all of that page, so
// it is as likely to be sampled as all of its small pages together.
static __always_inline u64 fault_level(struct meter *meter, u64 address) {
    u64 level = pressure_level(&meter->faults, FAULT_PRESSURE_SHIFT, bpf_ktime_get_ns());
    // A huge page is what one page of 8-byte table entries maps.
    u64 huge_order = page_shift - 3;
    if (address >> page_shift & ((1ULL << huge_order) - 1))
        return level;
    return level > huge_order ? level - huge_order : 0;
}

SEC("perf_event")
int page_fault(struct bpf_perf_event_data *ctx) {
    struct followed process;
    if (!find_followed(&process))
        return 0;
    u64 one_in = 1ULL << fault_level(process.meter, ctx->addr);
    if (!is_sampled(1, one_in))
        return 0;
    count(&process.meter->page_faults, one_in);
    struct thread *thread = sampled_thread(&process);
    if (!thread || !is_own_event(ctx, &thread->fault_event))
        return 0;
    struct call call = {.header.address = ctx->addr, .args = {one_in}};
    describe_call(&call, EVENT_FAULT, process.pid);
    count(&process.meter->faults.samples, 1);
    count(&process.meter->fault_stacks, 1);
    emit_with_stack(process.meter, &call);
    return 0;
}

SEC("perf_event")
int cpu_clock(struct bpf_perf_event_data *ctx) {
    struct followed process;
    if (!find_followed(&process) || !bpf_get_current_task_btf()->mm)
        return 0;
    struct thread *thread = sampled_thread(&process);
    if (!thread || !is_own_event(ctx, &thread->cpu_event))
        return 0;
    struct call call = {};
    describe_call(&call, EVENT_CPU, process.pid);

    // The kernel stack is sent just ahead of the sample that it belongs to.
    bool has_space = has_space_for_stack(bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA));
    struct kernel_stack *kernel = has_space ? bpf_ringbuf_reserve(&ring, sizeof(*kernel), 0) : NULL;
    if (kernel) {
        long bytes = bpf_get_stack(ctx, kernel->frames, sizeof(kernel->frames), 0);
        kernel->header = (struct header){EVENT_KERNEL_STACK, process.pid, call.header.time};
        kernel->tid = call.tid;
        kernel->bytes = bytes > 0 ? bytes : 0;
        bpf_ringbuf_submit(kernel, BPF_RB_NO_WAKEUP);
    }
    emit_with_stack(process.meter, &call);
    return 0;
}
