// Fork, exec and exit.
#pragma once

SEC("tp_btf/sched_process_fork")
int BPF_PROG(forked, struct task_struct *parent, struct task_struct *child) {
    if (child->tgid == parent->tgid)
        return 0;
    u32 child_pid = visible_tid(child), parent_pid = visible_pid(parent);
    if (find_descendant(parent_pid))
        add_descendant(child, child_pid, parent_pid);
    struct followed process;
    if (!find_followed(&process))
        return 0;
    bool has_own_memory = BPF_CORE_READ(child, mm) != BPF_CORE_READ(parent, mm);
    count(has_own_memory ? &process.meter->forks : &process.meter->spawns, 1);
    if (has_own_memory && process.target->reports_forks)
        emit_process_event(child_pid, parent_pid);
    return 0;
}

SEC("tp_btf/sched_process_exec")
int BPF_PROG(executed, struct task_struct *task, int old_tid) {
    if (find_descendant(visible_pid(task)))
        add_descendant(task, visible_pid(task), 0);
    struct followed process;
    if (!find_followed(&process))
        return 0;
    // A thread that calls exec takes over the main thread's id.
    forget_thread(old_tid);
    forget_thread(task->pid);
    struct call exec = {};
    describe_call(&exec, EVENT_EXEC, process.pid);
    emit(process.meter, &exec, sizeof(exec));

    // The kernel has mapped the program and its loader without any system call.
    struct pt_regs *regs = (struct pt_regs *)bpf_task_pt_regs(bpf_get_current_task_btf());
    struct area program = area_at(task->mm->start_code), loader = area_at(PT_REGS_IP(regs));
    int lost = emit_code_file(program.file, program.start, program.end - program.start, program.offset);
    if (loader.start != program.start)
        lost += emit_code_file(loader.file, loader.start, loader.end - loader.start, loader.offset);
    count(&process.meter->lost_events, lost);
    return 0;
}

SEC("tp_btf/sched_process_exit")
int BPF_PROG(exited, struct task_struct *task) {
    forget_thread(task->pid);
    if (task->signal->live.counter)
        return 0;
    u32 pid = visible_pid(task);
    if (find_descendant(pid))
        bpf_map_delete_elem(&descendants, &pid);
    struct followed process;
    if (!find_followed(&process))
        return 0;
    // Removed here, before the pid can be given to another process.
    struct header exit = {EVENT_EXIT, process.pid, bpf_ktime_get_ns()};
    // The OOM killer also marks a process that was exiting by itself.
    const int SIGKILL = 9;
    exit.address = BPF_CORE_READ(task, signal, oom_mm) && task->signal->group_exit_code == SIGKILL;
    if (!bpf_map_delete_elem(&targets, &exit.pid))
        emit(process.meter, &exit, sizeof(exit));
    return 0;
}
