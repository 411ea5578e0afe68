//! All that flows back from a recording to its target. An answer comes as an ordinary input.

use memsampler_allocators::heaps::HeapId;
use memsampler_capture::Aim;
use memsampler_model::BlockToCheck;

/// Something for a process's attachment to do.
#[derive(PartialEq)]
pub(crate) enum Request {
    /// The process started another program at this time, so all that is known of its runtime is stale.
    RestartRuntime { executed_at: u64 },
    /// The process may have loaded a runtime or mapped a ring of spans.
    DetectRuntime,
    /// The process may have loaded an allocator or a runtime.
    RelocateProbes,
    /// The malloc probes can see nothing more.
    StopProbes,
    /// Tells the kernel side how many sampled blocks are live as of `time`, and which it need not watch any more. The
    /// answer is its counts of losses.
    SyncBlocks { time: u64, live: usize, forgotten: Vec<u64> },
    /// Asks the allocator's own headers which of these blocks have been freed, and what the others look like.
    CheckBlocks { heap: HeapId, blocks: Vec<BlockToCheck> },
    /// Tells the malloc probes what to spend their budget on.
    AimProbes(Aim),
    /// A stack that the runtime took has passed through native code.
    ProbeStackWalks,
}

/// The requests that wait to be served, in order.
#[derive(Default)]
pub(crate) struct Requests(Vec<Request>);

impl Requests {
    /// A program that loads many libraries repeats a request, and serving it once is enough.
    pub(crate) fn send(&mut self, request: Request) {
        self.0.retain(|waiting| *waiting != request);
        self.0.push(request);
    }

    pub(crate) fn take(&mut self) -> Vec<Request> {
        std::mem::take(&mut self.0)
    }
}
