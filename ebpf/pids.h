// Process and thread ids as memsampler sees them, which may be from inside a PID namespace.
#pragma once

u32 own_pid_level;
u64 own_pid_namespace;

static __always_inline struct upid *pid_at_level(struct pid *pid, u32 level) {
    return (void *)pid + bpf_core_field_offset(pid->numbers) + level * bpf_core_type_size(struct upid);
}

// User space runs this once, on its own thread.
SEC("raw_tp")
int learn_namespace(void *ctx) {
    struct pid *pid = BPF_CORE_READ((struct task_struct *)bpf_get_current_task(), thread_pid);
    own_pid_level = BPF_CORE_READ(pid, level);
    struct upid *own = pid_at_level(pid, own_pid_level);
    own_pid_namespace = (u64)BPF_CORE_READ(own, ns);
    return 0;
}

// The task's id in memsampler's namespace, or zero for a task that memsampler cannot see.
static __always_inline u32 visible_tid(struct task_struct *task) {
    if (!own_pid_level)
        return task->pid;
    struct pid *pid = BPF_CORE_READ(task, thread_pid);
    if (BPF_CORE_READ(pid, level) < own_pid_level)
        return 0;
    struct upid *seen = pid_at_level(pid, own_pid_level);
    return (u64)BPF_CORE_READ(seen, ns) == own_pid_namespace ? BPF_CORE_READ(seen, nr) : 0;
}

static __always_inline u32 visible_pid(struct task_struct *task) {
    return own_pid_level ? visible_tid(task->group_leader) : task->tgid;
}
