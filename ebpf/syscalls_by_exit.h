// Sees the calls of syscalls.h at the entry and the exit of every system call, which slows each call on the host.
#pragma once

SEC("tp_btf/sys_enter")
int BPF_PROG(enter_syscall, struct pt_regs *regs, long number) {
    struct thread *thread = thread_in_memory_call(number);
    if (!thread)
        return 0;
    note_entry(thread, regs, number);
    if (number == SYS_SHMDT)
        thread->syscall.args[1] = area_at(thread->syscall.args[0]).end;
    return 0;
}

// Finding the process would double the cost of a call that is of no interest, so only one in this many is counted.
#define SYSCALLS_PER_COUNT 64

static __always_inline void count_other_syscall(void) {
    if (bpf_get_prandom_u32() % SYSCALLS_PER_COUNT)
        return;
    u64 cost = SYSCALLS_PER_COUNT * hook_settings().other_call_cost;
    struct followed process;
    u32 first = 0;
    u64 *meter = find_followed(&process) ? &process.meter->syscall_cost : bpf_map_lookup_elem(&bystander_costs, &first);
    if (meter && process.pid != own_pid)
        spend(meter, cost);
}

SEC("tp_btf/sys_exit")
int BPF_PROG(exit_syscall, struct pt_regs *regs, u64 result) {
    long number = syscall_number(regs);
    if (!is_memory_call(number)) {
        count_other_syscall();
        return 0;
    }
    if (holds_descendants)
        measure_unwatched();
    struct followed process;
    struct thread *thread = find_followed(&process) ? known_thread() : NULL;
    if (!thread || !is_in_call(thread))
        return 0;
    if (number == SYS_SHMAT)
        thread->syscall.args[1] = area_at(result).end;
    report_call(&process, thread, result);
    return 0;
}
