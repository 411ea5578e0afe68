// What a probe knows of the function that it is in.
#pragma once

// Mirrors `Kind` in userspace/allocators.
enum site_kind {
    SITE_ALLOCATE,
    SITE_STORE,
    SITE_RESIZE,
    SITE_FREE,
    SITE_SHIM_SAMPLE,
    SITE_SHIM_KEPT,
    SITE_EXIT,
    SITE_DUPLICATE,
};

#define COST_UNIT_NS 16

// What user space attaches to each probe. `Signature` in userspace/allocators explains the fields.
union cookie {
    u64 bits;
    struct {
        u64 kind : 3;
        u64 block : 3;
        u64 size : 3;
        u64 count : 3;
        u64 is_leaf : 1;
        u64 may_throw : 1;
        u64 is_slow_path : 1;
        u64 function : 10;
        u64 cost : 15;
        u64 fixed_size : 24;
    };
};

// The argument at `position`, counted from 1, or `otherwise` for 0. Branches would multiply the verifier's work.
static __always_inline u64 argument(struct pt_regs *regs, u64 position, u64 otherwise) {
    u64 values[8] = {otherwise,           PT_REGS_PARM1(regs), PT_REGS_PARM2(regs), PT_REGS_PARM3(regs),
                     PT_REGS_PARM4(regs), PT_REGS_PARM5(regs), PT_REGS_PARM6(regs)};
    barrier_var(position);
    return values[position & 7];
}

// The size of a string with its NUL, up to 64 KiB. It is a global function, so that the verifier goes through its loop
// only once.
__noinline int string_size(u64 address) {
    char part[129];
    int size = 1;
    for (int parts = 0; parts < 512; parts++) {
        long read = bpf_probe_read_user_str(part, sizeof(part), (void *)(address + parts * (sizeof(part) - 1)));
        if (read != sizeof(part))
            return size + (read > 0 ? read - 1 : 0);
        size += sizeof(part) - 1;
    }
    return size;
}

#if defined(__TARGET_ARCH_x86)

// This is valid only at a function's entry and at its exits.
static __always_inline u64 return_address(struct pt_regs *regs) {
    u64 address = 0;
    bpf_probe_read_user(&address, sizeof(address), (void *)PT_REGS_SP(regs));
    return address;
}

// Whether the stack still has the frame of `call`. The first call after a catch overwrites its return address.
static __always_inline bool has_frame_of(struct allocation_in_progress *call, struct pt_regs *regs) {
    u64 address = 0;
    bpf_probe_read_user(&address, sizeof(address), (void *)call->sp);
    return address == call->return_address;
}

#else

#define MAX_NESTED_FRAMES 16
// A signature may fill the rest of a saved return address.
#define ADDRESS_MASK ((1ULL << 48) - 1)

static __always_inline u64 return_address(struct pt_regs *regs) {
    return PT_REGS_RET(regs);
}

// The return address may be saved anywhere in its frame, so the frame records must lead to it.
static __always_inline bool has_frame_of(struct allocation_in_progress *call, struct pt_regs *regs) {
    u64 record[2] = {PT_REGS_FP(regs)};
    for (int depth = 0; depth < MAX_NESTED_FRAMES; depth++) {
        if (record[0] >= call->sp || bpf_probe_read_user(record, sizeof(record), (void *)record[0]))
            return false;
        if (!((record[1] ^ call->return_address) & ADDRESS_MASK))
            return true;
    }
    return false;
}

#endif
