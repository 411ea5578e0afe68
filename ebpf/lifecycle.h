// Fork, exec and exit.
#pragma once

SEC("tp_btf/sched_process_fork")
int BPF_PROG(forked, struct task_struct *parent, struct task_struct *child) {
    struct followed process;
    if (find_followed(&process) && BPF_CORE_READ(child, mm) != BPF_CORE_READ(parent, mm))
        count(&process.meter->forks, 1);
    return 0;
}

SEC("tp_btf/sched_process_exec")
int BPF_PROG(executed, struct task_struct *task, int old_tid) {
    struct followed process;
    if (!find_followed(&process))
        return 0;
    // A thread that calls exec takes over the main thread's id.
    u32 tids[] = {old_tid, task->pid};
    bpf_map_delete_elem(&threads, &tids[0]);
    bpf_map_delete_elem(&threads, &tids[1]);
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
    struct followed process;
    u32 tid = task->pid;
    if (known_thread())
        bpf_map_delete_elem(&threads, &tid);
    if (task->signal->live.counter || !find_followed(&process))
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
