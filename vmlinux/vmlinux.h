// The kernel types that the programs use, and no others. Field offsets are relocated at load time (CO-RE), so only
// names and kinds need to match the running kernel.
#pragma once

// libbpf looks for this to learn how registers are named.
#define __VMLINUX_H__

typedef unsigned char __u8, u8;
typedef unsigned short __u16, __be16, u16;
typedef unsigned int __u32, __be32, __wsum, u32;
typedef unsigned long long __u64, u64;
typedef short __s16;
typedef int __s32;
typedef long long __s64, s64;
typedef _Bool bool;
enum {
    false,
    true
};

enum {
    BPF_MAP_TYPE_HASH = 1,
    BPF_MAP_TYPE_ARRAY = 2,
    BPF_MAP_TYPE_PERCPU_ARRAY = 6,
    BPF_MAP_TYPE_RINGBUF = 27,
    BPF_ANY = 0,
    BPF_NOEXIST = 1,
    BPF_RB_NO_WAKEUP = 1,
    BPF_RB_FORCE_WAKEUP = 2,
    BPF_RB_AVAIL_DATA = 0,
    BPF_RB_RING_SIZE = 1,
};

enum bpf_func_id {
    BPF_FUNC_find_vma = 180,
    BPF_FUNC_loop = 181,
};

#ifdef __TARGET_ARCH_arm64
// Part of the user ABI, and the start of `struct pt_regs`.
struct user_pt_regs {
    u64 regs[31], sp, pc, pstate;
};
typedef struct user_pt_regs bpf_user_pt_regs_t;
#else
typedef struct pt_regs bpf_user_pt_regs_t;
#endif

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

#ifdef __TARGET_ARCH_arm64
struct pt_regs {
    u64 orig_x0;
    __s32 syscallno;
};

struct thread_info {
    unsigned long flags;
};

struct thread_struct {
    struct {
        unsigned long tp_value;
    } uw;
};
#else
// Part of the user ABI, and read from a probe's context, so the whole layout is given.
struct pt_regs {
    unsigned long r15, r14, r13, r12, bp, bx, r11, r10, r9, r8, ax, cx, dx, si, di, orig_ax, ip, cs, flags, sp, ss;
};

struct thread_info {
    u32 status;
};

struct thread_struct {
    unsigned long fsbase;
};
#endif

struct upid {
    int nr;
    struct pid_namespace *ns;
};

struct pid {
    unsigned int level;
    struct upid numbers[1];
};

struct qstr {
    const unsigned char *name;
};

struct dentry {
    struct dentry *d_parent;
    struct qstr d_name;
};

struct vfsmount {
    struct dentry *mnt_root;
};

struct mount {
    struct mount *mnt_parent;
    struct dentry *mnt_mountpoint;
    struct vfsmount mnt;
};

struct path {
    struct vfsmount *mnt;
    struct dentry *dentry;
};

struct super_block {
    u32 s_dev;
};

struct inode {
    struct super_block *i_sb;
    unsigned long i_ino;
};

struct file {
    struct path f_path;
    struct inode *f_inode;
};

struct fdtable {
    unsigned int max_fds;
    struct file **fd;
};

struct files_struct {
    struct fdtable *fdt;
};

struct vm_area_struct {
    unsigned long vm_start, vm_end, vm_pgoff;
    struct file *vm_file;
};

// The tree of mappings before Linux 6.1.
struct rb_node {
    struct rb_node *rb_right, *rb_left;
};

struct rb_root {
    struct rb_node *rb_node;
};

struct vm_area_struct___with_tree {
    struct rb_node vm_rb;
};

struct mm_struct___with_tree {
    struct rb_root mm_rb;
};

struct xol_area {
    unsigned long vaddr;
};

struct uprobes_state {
    struct xol_area *xol_area;
};

struct mm_struct {
    unsigned long start_code, brk, start_stack, total_vm, data_vm;
    struct uprobes_state uprobes_state;
};

struct return_instance {
    unsigned long stack, orig_ret_vaddr;
    struct return_instance *next;
};

struct uprobe_task {
    unsigned long vaddr;
    struct uprobe *active_uprobe;
    struct return_instance *return_instances;
};

typedef struct {
    int counter;
} atomic_t;

struct signal_struct {
    atomic_t live;
    int group_exit_code;
    struct mm_struct *oom_mm;
};

struct task_struct {
    struct thread_info thread_info;
    struct mm_struct *mm;
    int pid, tgid;
    struct task_struct *group_leader;
    struct pid *thread_pid;
    char comm[16];
    struct files_struct *files;
    struct signal_struct *signal;
    struct uprobe_task *utask;
    unsigned long sas_ss_sp, min_flt;
    struct thread_struct thread;
};

struct vm_unmapped_area_info {
    unsigned long flags, length;
};

struct bpf_iter_meta {
    struct seq_file *seq;
};

struct bpf_iter__task {
    struct bpf_iter_meta *meta;
    struct task_struct *task;
};

#pragma clang attribute pop

// The verifier translates this context itself, so it takes no relocation.
struct bpf_perf_event_data {
    u8 regs[sizeof(bpf_user_pt_regs_t)];
    u64 sample_period;
    u64 addr;
};
