// The kernel side: filter, sample, copy, count. Every other decision is made in user space.

#include "vmlinux.h"

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_tracing.h>

#include "arch.h"
#include "events.h"
#include "pids.h"
#include "state.h"

#include "process_events.h"

#include "code_files.h"
#include "costs.h"
#include "emit.h"
#include "sampling.h"
#include "stack_pages.h"

#include "script_frames.h"

#include "runtime_state.h"
#include "stacks.h"
#include "threads.h"

#include "allocator.h"
#include "lifecycle.h"
#include "perf_events.h"
#include "stack_walks.h"
#include "syscalls.h"

#include "syscalls_by_exit.h"
#include "syscalls_by_lock.h"

// The kernel lets only programs under a GPL-compatible licence read memory.
char LICENSE[] SEC("license") = "Dual MIT/GPL";

// Puts the layouts that no map or function mentions into the BTF, for the test that compares them with user space's.
const struct deep_sample *deep_sample_layout;
const struct process_event *process_event_layout;
const struct size_range *size_range_layout;
const struct release *release_layout;
const struct kernel_stack *kernel_stack_layout;
const struct code_file *code_file_layout;
