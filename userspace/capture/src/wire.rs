//! The layouts of `ebpf/events.h`, which documents each field.

use bytemuck::{Pod, Zeroable};

pub(crate) const STACK_PAGE: usize = 4096;
pub(crate) const FAR_PAGES: usize = 8;
pub(crate) const MAX_AIMED_RANGES: usize = 4;
pub(crate) const MAX_SCRIPT_FRAMES: usize = 256;
pub(crate) const NO_FIELD: u16 = 0xffff;
pub(crate) const IN_HOLDER: u16 = 0x8000;
pub(crate) const ADAPTIVE: u64 = u64::MAX;
pub(crate) const WATCHED: u64 = u64::MAX;

pub(crate) mod kind {
    pub(crate) const FREE: u32 = 1;
    pub(crate) const MALLOC: u32 = 2;
    pub(crate) const SYSCALL: u32 = 3;
    pub(crate) const FAULT: u32 = 4;
    pub(crate) const CPU: u32 = 5;
    pub(crate) const KERNEL_STACK: u32 = 6;
    pub(crate) const CODE_FILE: u32 = 7;
    pub(crate) const EXEC: u32 = 8;
    pub(crate) const EXIT: u32 = 9;
    pub(crate) const SHIM_MALLOC: u32 = 10;
    pub(crate) const KEPT: u32 = 11;
    pub(crate) const SCRIPT_FRAMES: u32 = 12;
    pub(crate) const SECOND_STACK: u32 = 13;
    pub(crate) const WRITE: u32 = 14;
    pub(crate) const STACK_WALK: u32 = 15;
}

pub(crate) mod frame_method {
    pub(crate) const IN_LIST: u16 = 1;
    pub(crate) const ON_STACK: u16 = 2;
    pub(crate) const ON_SECOND_STACK: u16 = 3;
}

/// Declares structs, and for the test, each one's name in C, size and field offsets.
macro_rules! layouts {
    ($($name:ident = $c_name:literal { $($field:ident: $type:ty),* $(,)? })*) => {
        $(
            #[repr(C)]
            #[derive(Debug, Clone, Copy, Pod, Zeroable)]
            pub(crate) struct $name { $(pub(crate) $field: $type),* }
        )*
        #[cfg(test)]
        const LAYOUTS: &[(&str, usize, &[(&str, usize)])] =
            &[$(($c_name, size_of::<$name>(), &[$((stringify!($field), std::mem::offset_of!($name, $field))),*])),*];
    };
}

layouts! {
    Header = "header" { kind: u32, pid: u32, time: u64, address: u64 }
    Release = "release" { header: Header, tid: u64 }
    Call = "call" {
        header: Header, entered: u64, args: [u64; 5], function: u32, tid: u32, own_tid: u64, thread_name: [u8; 16],
    }
    StackHeader = "stack_header" {
        ip: u64, sp: u64, bp: u64, link: u64, trampoline: u64, hijacks: [[u64; 2]; 4], far_start: u64,
        pages: u32, link_count: u32,
    }
    RuntimeState = "runtime_state" {
        header: Header, tid: u32, count: u32, frame_holder: u64, task_bottom: u64, task_top: u64, task_sp: u64,
        system_sp: u64,
    }
    FrameRecipe = "frame_recipe" {
        interpreters: u64, current_task: i32, method: u16, next_interpreter: u16, first_thread: u16, next_thread: u16,
        thread_id: u16, frame_holder: u16, innermost: u16, previous: u16, code: u16, position: u16, mark: u16,
        least_mark: u16, identity_fields: [u16; 3], identity_pointer: u16, identity_behind_pointer: u16, worker: u16,
        saved_sp: u16, running_task: u16, unused: [u16; 2],
    }
    KernelStack = "kernel_stack" { header: Header, tid: u32, bytes: u32, frames: [u64; 64] }
    CodeFile = "code_file" {
        header: Header, size: u64, offset: u64, inode: u64, device: u32, path_bytes: u32, path: [u8; 1280],
    }
    SizeRange = "size_range" { start: u64, end: u64 }
    Target = "target" {
        since: u64, min_size: u64, interval: u64, min_interval: u64, aimed: [SizeRange; MAX_AIMED_RANGES],
        unaimed_interval: u64, pressure_shift: u32, epoch: u32, sample_allocations: u32, track_frees: u32,
        return_cost: u32, samples_cpu: u32, reports_forks: u64,
    }
    SyscallHooks = "syscall_hooks" { since: u64, memory_call_cost: u64, other_call_cost: u64 }
    Meter = "meter" {
        probe_cost: u64, syscall_cost: u64, fault_cost: u64, walk_cost: u64, forks: u64, spawns: u64, threads: i64,
        lost_events: u64, lost_stacks: u64, untracked_blocks: u64, allocations: [u64; 2], faults: [u64; 2],
        mappings: [u64; 2],
    }
    ProcessEvent = "process_event" { pid: u32, parent: u32 }
    SharedState = "shared_state" {
        threads: i64, unwatched_bytes: u64, unwatched_pid: u64, lost_descendants: u64,
    }
}

/// Splits a record into a struct and what follows it. The ring aligns records to eight bytes.
pub(crate) fn split<T: Pod>(record: &[u8]) -> Option<(&T, &[u8])> {
    let (head, rest) = record.split_at_checked(size_of::<T>())?;
    Some((bytemuck::try_from_bytes(head).ok()?, rest))
}

#[cfg(test)]
mod tests {
    use libbpf_rs::btf::types::{MemberAttr, Struct};
    use libbpf_rs::skel::{OpenSkel, SkelBuilder};
    use libbpf_rs::{AsRawLibbpf, HasSize};

    use super::*;

    #[test]
    #[expect(unsafe_code, reason = "libbpf-rs reaches an unloaded object's BTF only through the raw object")]
    fn layouts_match_the_compiled_programs() {
        let mut storage = std::mem::MaybeUninit::uninit();
        let open = crate::programs::skeleton::MemsamplerSkelBuilder::default().open(&mut storage).unwrap();
        // SAFETY: the object is open, and outlives the reference.
        let object = unsafe { open.open_object().as_libbpf_object().as_ref() };
        let btf = libbpf_rs::Btf::from_bpf_object(object).unwrap().unwrap();
        for &(name, size, fields) in LAYOUTS {
            let in_c: Struct<'_> = btf.type_by_name(name).unwrap();
            let members = in_c.iter().map(|member| match member.attr {
                MemberAttr::Normal { offset } => (member.name.unwrap().to_str().unwrap(), offset as usize / 8),
                MemberAttr::BitField { .. } => panic!("{name} has a bit field"),
            });
            assert_eq!((in_c.size(), &members.collect::<Vec<_>>()[..]), (size, fields), "{name}");
        }
    }
}
