//! What the running kernel can do. Features get backported, so its types tell more than its version.

use libbpf_rs::Btf;
use libbpf_rs::btf::types::Struct;

/// The features that decide how the programs are loaded.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct KernelFeatures {
    /// Before Linux 6.14 the tracepoint of the address space's lock builds a cgroup's path at every page fault.
    pub(crate) has_cheap_lock_tracepoint: bool,
    /// Before Linux 6.1 a tracing program may deadlock in a hash table that allocates on demand. The kernel warns
    /// of such a table, which taints it, and stops a host that has `panic_on_warn` set.
    pub(crate) has_bpf_allocator: bool,
}

impl KernelFeatures {
    /// A kernel whose types cannot be read is taken to have none of them.
    pub(crate) fn read() -> Self {
        let Ok(types) = Btf::from_vmlinux() else { return Self::default() };
        let has_field = |type_name: &str, field_name: &str| {
            let found: Option<Struct<'_>> = types.type_by_name(type_name);
            found.is_some_and(|found| found.iter().any(|field| field.name.is_some_and(|name| name == field_name)))
        };
        Self {
            has_cheap_lock_tracepoint: has_field("trace_event_raw_mmap_lock", "memcg_id"),
            has_bpf_allocator: has_field("bpf_htab", "ma"),
        }
    }
}

/// The first two numbers of the kernel's release.
pub fn kernel_version() -> [u32; 2] {
    let system = rustix::system::uname();
    let release = system.release().to_string_lossy();
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(str::parse);
    [(); 2].map(|()| numbers.next().and_then(Result::ok).unwrap_or(0))
}
