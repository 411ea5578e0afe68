// Page faults, the CPU clock and watchpoints. Their events belong to the processors, so these programs run for every
// process.
#pragma once

#define FAULT_PRESSURE_SHIFT 9
// Nanoseconds for a page fault that is not sampled.
#define FAULT_COST 200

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
    if (!find_followed(&process) || !process.target->track_frees)
        return 0;
    u64 one_in = 1ULL << fault_level(process.meter, ctx->addr);
    if (!is_sampled(1, one_in))
        return 0;
    spend(&process.meter->fault_cost, one_in * FAULT_COST + STACK_COST);
    one_in = thin_for_backlog(1, one_in);
    if (!one_in)
        return 0;
    struct call call = {.header.address = ctx->addr, .args = {one_in}};
    describe_call(&call, EVENT_FAULT, process.pid);
    count(&process.meter->faults.samples, 1);
    emit_with_stack(process.meter, &call);
    return 0;
}

SEC("perf_event")
int cpu_clock(struct bpf_perf_event_data *ctx) {
    struct followed process;
    if (!find_followed(&process) || !process.target->samples_cpu || !bpf_get_current_task_btf()->mm)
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

// The kernel switches a watchpoint off after a set number of writes. It counts only those for which this returns 1.
SEC("perf_event")
int counter_written(struct bpf_perf_event_data *ctx) {
    struct followed process;
    if (!find_followed(&process))
        return 1;
    u32 value;
    bpf_probe_read_user(&value, sizeof(value), (void *)ctx->addr);
    struct call call = {.header.address = ctx->addr, .args = {value}};
    describe_call(&call, EVENT_WRITE, process.pid);
    emit_with_stack(process.meter, &call);
    return 1;
}
