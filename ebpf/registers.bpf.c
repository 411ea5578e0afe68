// Reads the registers that one thread had when it last entered the kernel. It hooks nothing, and runs only when read.

#include "vmlinux.h"

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_tracing.h>

#include "arch.h"
#include "pids.h"

u32 wanted_tid;

SEC("iter/task")
int read_registers(struct bpf_iter__task *ctx) {
    struct task_struct *task = ctx->task;
    if (!task || visible_tid(task) != wanted_tid)
        return 0;
    struct pt_regs *regs = (struct pt_regs *)bpf_task_pt_regs(task);
    u64 registers[] = {PT_REGS_IP(regs), PT_REGS_SP(regs), PT_REGS_FP(regs), link_register(regs), thread_pointer(task)};
    bpf_seq_write(ctx->meta->seq, registers, sizeof(registers));
    return 0;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
