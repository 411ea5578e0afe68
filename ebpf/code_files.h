// Reports each file that is mapped as code, with its path: a short-lived process or library is gone from /proc before
// user space can look.
#pragma once

#define MAX_PATH_PARTS 32

struct path_cursor {
    u64 dentry;
    u64 mount;
};

// Moves to the parent, and returns the name that was passed: 0 at a mount point, and -1 at the root.
__noinline long step_to_parent(struct path_cursor *cursor) {
    if (!cursor)
        return -1;
    struct dentry *dentry = (void *)cursor->dentry;
    struct mount *mount = (void *)cursor->mount;
    if (dentry == BPF_CORE_READ(mount, mnt.mnt_root)) {
        cursor->dentry = (u64)BPF_CORE_READ(mount, mnt_mountpoint);
        cursor->mount = (u64)BPF_CORE_READ(mount, mnt_parent);
        return cursor->mount == (u64)mount ? -1 : 0;
    }
    cursor->dentry = (u64)BPF_CORE_READ(dentry, d_parent);
    // A memfd is its own parent. A cleared cursor ends the walk at the next step.
    if (cursor->dentry == (u64)dentry)
        *cursor = (struct path_cursor){};
    return (long)BPF_CORE_READ(dentry, d_name.name);
}

// Returns how many events it lost.
__noinline int emit_code_file(u64 file_address, u64 start, u64 size, u64 offset) {
    struct file *file = (void *)file_address;
    if (!file)
        return 0;
    struct code_file *record = bpf_ringbuf_reserve(&ring, sizeof(*record), 0);
    if (!record)
        return 1;
    record->header =
        (struct header){EVENT_CODE_FILE, visible_pid(bpf_get_current_task_btf()), bpf_ktime_get_ns(), start};
    record->size = size;
    record->offset = offset;
    record->inode = BPF_CORE_READ(file, f_inode, i_ino);
    record->device = BPF_CORE_READ(file, f_inode, i_sb, s_dev);
    record->path_bytes = 0;
    struct path_cursor cursor = {
        .dentry = (u64)BPF_CORE_READ(file, f_path.dentry),
        .mount = (u64)BPF_CORE_READ(file, f_path.mnt) - bpf_core_field_offset(struct mount, mnt),
    };
    for (int part = 0; part < MAX_PATH_PARTS; part++) {
        long name = step_to_parent(&cursor);
        // Read back from the record, so that the verifier sees one state per round.
        u64 used = *(volatile u32 *)&record->path_bytes;
        if (name == -1 || used >= PATH_BYTES)
            break;
        long length = bpf_probe_read_kernel_str(record->path + used, NAME_BYTES, (void *)name);
        if (length > 0)
            record->path_bytes = used + length;
    }
    bpf_ringbuf_submit(record, BPF_RB_FORCE_WAKEUP);
    return 0;
}

static __always_inline u64 open_file(struct task_struct *task, u32 fd) {
    struct fdtable *table = task->files->fdt;
    u64 file = 0;
    if (fd < table->max_fds)
        bpf_probe_read_kernel(&file, sizeof(file), BPF_CORE_READ(table, fd) + fd);
    return file;
}

struct area {
    u64 start, end, offset, file;
};

static long describe_area(struct task_struct *task, struct vm_area_struct *vma, struct area *area) {
    *area = (struct area){vma->vm_start, vma->vm_end, vma->vm_pgoff << page_shift, (u64)BPF_CORE_READ(vma, vm_file)};
    return 0;
}

// This is enough for a red-black tree of 2^20 mappings.
#define MAX_TREE_DEPTH 40

// Before Linux 5.17 there is no helper for this. The search takes no lock, so it may miss a mapping while the tree
// changes.
__noinline int search_area_tree(u64 address, struct area *area) {
    struct mm_struct___with_tree *mm = (void *)BPF_CORE_READ(bpf_get_current_task_btf(), mm);
    if (!area || !bpf_core_field_exists(mm->mm_rb))
        return 0;
    struct rb_node *node = BPF_CORE_READ(mm, mm_rb.rb_node);
    for (int depth = 0; depth < MAX_TREE_DEPTH && node; depth++) {
        struct vm_area_struct *vma = (void *)node - bpf_core_field_offset(struct vm_area_struct___with_tree, vm_rb);
        u64 start = BPF_CORE_READ(vma, vm_start), end = BPF_CORE_READ(vma, vm_end);
        if (start <= address && address < end) {
            u64 offset = BPF_CORE_READ(vma, vm_pgoff) << page_shift;
            *area = (struct area){start, end, offset, (u64)BPF_CORE_READ(vma, vm_file)};
            break;
        }
        node = address < start ? BPF_CORE_READ(node, rb_left) : BPF_CORE_READ(node, rb_right);
    }
    return 0;
}

// The mapping at `address`, or all zeros if the address space is being changed. The next census then makes up for it.
static __always_inline struct area area_at(u64 address) {
    struct area area = {};
    if (bpf_core_enum_value_exists(enum bpf_func_id, BPF_FUNC_find_vma))
        bpf_find_vma(bpf_get_current_task_btf(), address, describe_area, &area, 0);
    else
        search_area_tree(address, &area);
    return area;
}
