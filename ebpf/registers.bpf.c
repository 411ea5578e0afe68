// Reads the registers that threads had when they last entered the kernel. It hooks nothing, and runs only when read.

#include "vmlinux.h"

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_tracing.h>

#include "arch.h"
#include "pids.h"

// Both architectures keep the registers for general use at the start of pt_regs.
#ifdef __TARGET_ARCH_arm64
#define GENERAL_REGISTERS 31
#else
#define GENERAL_REGISTERS 15
#endif

u32 wanted_tid;
u32 wanted_pid;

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

// Writes 33 words for each thread of a process: its id, the base of its signal stack, and its registers.
SEC("iter/task")
int read_pointers(struct bpf_iter__task *ctx) {
    struct task_struct *task = ctx->task;
    if (!task || visible_pid(task) != wanted_pid)
        return 0;
    u64 words[33] = {visible_tid(task), task->sas_ss_sp};
    if (bpf_probe_read_kernel(&words[2], GENERAL_REGISTERS * sizeof(u64), (void *)bpf_task_pt_regs(task)) == 0)
        bpf_seq_write(ctx->meta->seq, words, sizeof(words));
    return 0;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
