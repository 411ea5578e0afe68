// Tells user space of new processes, and keeps track of all that a process starts.
#pragma once

#define MAX_DESCENDANTS 8192

// Set by user space if it holds each new descendant until its probes are on. Otherwise it only reads the table.
const volatile bool holds_descendants;

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 64 << 10);
} process_events SEC(".maps");

// A process and its descendants. Each is WATCHED, or else has its pages of data as of its fork or its last exec.
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, MAX_DESCENDANTS);
    __type(key, u32);
    __type(value, u64);
} descendants SEC(".maps");

static __always_inline void emit_process_event(u32 pid, u32 parent) {
    struct process_event event = {pid, parent};
    bpf_ringbuf_output(&process_events, &event, sizeof(event), BPF_RB_FORCE_WAKEUP);
}

static __always_inline u64 *find_descendant(u32 pid) {
    return bpf_map_lookup_elem(&descendants, &pid);
}

// `task` is a new descendant, or one that runs a new program. It stays unwatched until user space has dealt with it.
static __always_inline void add_descendant(struct task_struct *task, u32 pid, u32 parent) {
    u64 data_pages = BPF_CORE_READ(task, mm, data_vm);
    struct shared_state *shared = shared_state();
    bool fits = !bpf_map_update_elem(&descendants, &pid, &data_pages, BPF_ANY);
    if (fits && holds_descendants)
        emit_process_event(pid, parent);
    if (!fits && shared)
        count(&shared->lost_descendants, 1);
}

// A process cannot leak more than it maps, so this bounds what is missed before its probes are on.
static __always_inline void measure_unwatched(void) {
    struct task_struct *task = bpf_get_current_task_btf();
    u32 pid = visible_pid(task);
    u64 *pages_before = find_descendant(pid);
    struct shared_state *shared = shared_state();
    if (!pages_before || !shared)
        return;
    u64 before = *pages_before, pages = BPF_CORE_READ(task, mm, data_vm);
    if (pages > before && (pages - before) << page_shift > shared->unwatched_bytes) {
        shared->unwatched_bytes = (pages - before) << page_shift;
        shared->unwatched_pid = pid;
    }
}
