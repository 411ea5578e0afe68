// What the programs and user space exchange. userspace/capture/src/wire.rs mirrors these layouts, and a test compares
// the two.
#pragma once

// The unit in which stacks are copied. Every page size is a multiple of it.
#define STACK_PAGE 4096
#define NEAR_PAGES 32
#define FAR_PAGES 8
#define MAX_LINKS 2048
#define MAX_HIJACKS 4
#define MAX_KERNEL_FRAMES 64
#define PATH_BYTES 1024
#define NAME_BYTES 256
#define MAX_AIMED_RANGES 4
#define MAX_SCRIPT_FRAMES 256
#define IDENTITY_FIELDS 3

enum event_kind {
    EVENT_FREE = 1,
    EVENT_MALLOC,
    EVENT_SYSCALL,
    EVENT_FAULT,
    EVENT_CPU,
    EVENT_KERNEL_STACK,
    EVENT_CODE_FILE,
    EVENT_EXEC,
    EVENT_EXIT,
    EVENT_SHIM_MALLOC,
    EVENT_KEPT,
    EVENT_SCRIPT_FRAMES,
    EVENT_SECOND_STACK,
    EVENT_WRITE,
    EVENT_STACK_WALK,
};

// Every record begins with this, and an exit is no more than this.
struct header {
    u32 kind;
    u32 pid;
    u64 time;
    u64 address;
};

struct release {
    struct header header;
    u64 tid;
};

struct call {
    struct header header;
    // When the call began: the time of whatever it released.
    u64 entered;
    // A system call's own arguments. For an allocation: size, sampling interval, whether its free will be seen.
    // For a fault: how many faults it stands for. For a write to a watched counter: its new value.
    u64 args[5];
    // The system call's number, or the index of the allocator's entry point.
    u32 function;
    u32 tid;
    // The thread as its own PID namespace numbers it.
    u64 own_tid;
    char thread_name[16];
};

// A return address that a return probe replaced, and the stack pointer at the function's entry.
struct hijack {
    u64 slot;
    u64 address;
};

// Follows a call that has a stack, and is followed by the stack's bytes from the page that holds sp.
struct stack_header {
    u64 ip, sp, bp, link;
    u64 trampoline;
    struct hijack hijacks[MAX_HIJACKS];
    // Where the far bytes of a deep stack begin, or 0.
    u64 far_start;
    u32 pages;
    u32 link_count;
};

// A frame record beyond the copied bytes. Addresses are offsets from sp.
struct link {
    u32 at;
    u32 next;
    u64 return_address;
};

// What a runtime keeps of a thread's calls outside its stack. It is sent just ahead of the call that it belongs to, and
// is followed by `count` script frames, or by as many pages from the header's address.
struct runtime_state {
    struct header header;
    u32 tid;
    u32 count;
    // For frames in a list: the structure that points to the innermost one.
    u64 frame_holder;
    // For a second stack: the bounds of the task's stack, and where each of the two stacks was left.
    u64 task_bottom, task_top, task_sp, system_sp;
};

// The fields are those of ScriptFrame, in userspace/facts/src/stack.rs.
struct script_frame {
    u64 code, identity;
    u32 place, position;
};

enum frame_method {
    FRAMES_IN_LIST = 1,
    FRAMES_ON_STACK,
    FRAMES_ON_SECOND_STACK,
};

#define NO_FIELD 0xffff
// Marks an offset that counts from the frames' holder, and not from the thread's state.
#define IN_HOLDER 0x8000

// Where one process's runtime keeps its frames. The fields are those of userspace/facts/src/frame_recipe.rs. Written by
// user space only.
struct frame_recipe {
    u64 interpreters;
    int current_task;
    u16 method;
    u16 next_interpreter, first_thread, next_thread, thread_id, frame_holder, innermost;
    u16 previous, code, position, mark, least_mark;
    u16 identity_fields[IDENTITY_FIELDS], identity_pointer, identity_behind_pointer;
    u16 worker, saved_sp, running_task, unused[2];
};

struct kernel_stack {
    struct header header;
    u32 tid;
    u32 bytes;
    u64 frames[MAX_KERNEL_FRAMES];
};

// A file that was mapped as code. The path's parts come leaf first, each ending in a NUL.
struct code_file {
    struct header header;
    u64 size, offset, inode;
    u32 device;
    u32 path_bytes;
    char path[PATH_BYTES + NAME_BYTES];
};

// From `start` up to, and not including, `end`.
struct size_range {
    u64 start, end;
};

// Written by user space only.
struct target {
    // When following began, which tells this entry from an earlier one of the same process.
    u64 since;
    u64 min_size;
    // Mean bytes between samples, or ADAPTIVE.
    u64 interval;
    // The adaptive interval is never less, so that the table of live samples does not fill.
    u64 min_interval;
    // The sizes of block that pile up, of which every one is sampled, and the least interval for all other sizes.
    struct size_range aimed[MAX_AIMED_RANGES];
    u64 unaimed_interval;
    // The adaptive interval doubles with every (1 << pressure_shift) recent samples.
    u32 pressure_shift;
    // Changes with every attach of the allocator probes, so that a call whose return was missed is forgotten.
    u32 epoch;
    u32 sample_allocations;
    // Whether frees and page faults are watched.
    u32 track_frees;
    // Nanoseconds to add to the meter.
    u32 return_cost;
    u32 samples_cpu;
    // Whether user space is told of each fork, so that it can take the inherited breakpoints out of the child.
    u64 reports_forks;
};

// Written by user space whenever it attaches the hooks on system calls.
struct syscall_hooks {
    u64 since;
    // The nanoseconds that they add to a call that changes mappings, and to any other.
    u64 memory_call_cost, other_call_cost;
};

#define ADAPTIVE (~0ULL)

// A count of recent samples that fades with time.
struct pressure {
    u64 samples;
    u64 faded;
};

// Written by the programs only.
struct meter {
    // The nanoseconds that each kind of hook has cost.
    u64 probe_cost, syscall_cost, fault_cost, walk_cost;
    // Children with a copy of the address space, and children that borrow it until their exec.
    u64 forks, spawns;
    // The entries that it has in the table of threads.
    s64 threads;
    u64 lost_events;
    u64 lost_stacks;
    u64 untracked_blocks;
    struct pressure allocations, faults, mappings;
};

// A new process, or a new program in one. These have a ring of their own, since each must be acted on at once.
struct process_event {
    u32 pid;
    // Zero for an exec.
    u32 parent;
};

// What concerns no single process. Written by the programs only.
struct shared_state {
    // The entries in the table of threads.
    s64 threads;
    // The most bytes that a descendant of the command has mapped while its allocator was not watched, and which one.
    u64 unwatched_bytes, unwatched_pid;
    // The descendants that did not fit in their table.
    u64 lost_descendants;
};

// In the table of descendants, this marks a process whose allocator is watched.
#define WATCHED (~0ULL)
