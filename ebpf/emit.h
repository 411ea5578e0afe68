// Writing records to the ring.
//
// One ring keeps events in their true order. Stacks may fill only three quarters of it, so a flood of them cannot crowd
// out a release, and a call whose stack does not fit is still sent without it.
#pragma once

// User space also polls, so it is woken only when this much has piled up.
#define WAKE_BYTES (256 * 1024)

static __always_inline u64 wake_flag(u64 backlog, u64 size) {
    return backlog < WAKE_BYTES && backlog + size >= WAKE_BYTES ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP;
}

static __always_inline bool emit(struct meter *meter, void *record, u64 size) {
    u64 flag = wake_flag(bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA), size + 8);
    if (!bpf_ringbuf_output(&ring, record, size, flag))
        return true;
    count(&meter->lost_events, 1);
    return false;
}

static __always_inline bool has_space_for_stack(u64 backlog) {
    return backlog < bpf_ringbuf_query(&ring, BPF_RB_RING_SIZE) / 4 * 3;
}

static __always_inline void describe_call(struct call *call, u32 kind, u32 pid) {
    call->header.kind = kind;
    call->header.pid = pid;
    call->header.time = bpf_ktime_get_ns();
    struct task_struct *task = bpf_get_current_task_btf();
    struct pid *ids = BPF_CORE_READ(task, thread_pid);
    struct upid *innermost = pid_at_level(ids, BPF_CORE_READ(ids, level));
    call->tid = visible_tid(task);
    call->own_tid = (u32)BPF_CORE_READ(innermost, nr);
    bpf_get_current_comm(call->thread_name, sizeof(call->thread_name));
}
