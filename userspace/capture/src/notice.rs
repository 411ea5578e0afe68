//! What the hooks and probes report about themselves.

use std::collections::BTreeSet;
use std::sync::Arc;

use memsampler_facts::Fingerprint;

/// Which probes are attached.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Coverage {
    /// Allocations are sampled and frees are seen.
    Full,
    /// Frees are seen.
    FreesOnly,
    /// Nothing is seen, so the fate of every live block is unknown from here on.
    None,
}

/// What the overhead budget can take off for a while.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hook {
    /// The allocator probes.
    Malloc,
    /// The hooks on system calls.
    Mappings,
    /// The perf events for page faults.
    PageFaults,
    /// The probes on a runtime's walks of the stack.
    StackWalks,
}

/// A report from the hooks and probes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Notice {
    /// From this time on, the allocator probes have this coverage.
    Coverage(u64, Coverage),
    /// The sampled blocks that were live at this time, when their frees ceased to be seen, by their addresses.
    Survivors(u64, Vec<(u64, Fingerprint)>),
    /// Whether each of a runtime's walks of the stack is seen from this time on.
    StackWalks(u64, bool),
    /// This hook has cost more than its budget for the first time.
    Overrun(Hook),
    /// One line for the user.
    Warning(String),
}

pub(crate) type Notify = Arc<dyn Fn(Notice) + Send + Sync>;

/// The warnings that one process has had. Each is sent once, however often the process loads a library.
#[derive(Default)]
pub(crate) struct Warnings(BTreeSet<String>);

impl Warnings {
    pub(crate) fn send_once(&mut self, notify: &Notify, warning: String) {
        const MAX_WARNINGS: usize = 32;
        if self.0.len() < MAX_WARNINGS && self.0.insert(warning.clone()) {
            notify(Notice::Warning(warning));
        }
    }
}
