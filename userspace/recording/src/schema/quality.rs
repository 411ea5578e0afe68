//! What was lost.

use prost::Message;

/// How far one process's numbers can be trusted. The counts are totals, so a later message replaces an earlier one.
#[derive(Clone, PartialEq, Message)]
pub struct Quality {
    /// The process.
    #[prost(uint32, tag = "1")]
    pub process: u32,
    /// Stacks taken.
    #[prost(uint64, tag = "2")]
    pub samples: u64,
    /// Events that did not fit into the kernel side's ring.
    #[prost(uint64, tag = "3")]
    pub lost_events: u64,
    /// Events that kept their bytes, but lost their stack.
    #[prost(uint64, tag = "4")]
    pub lost_stacks: u64,
    /// Stacks that do not reach their thread's first frame.
    #[prost(uint64, tag = "5")]
    pub truncated_stacks: u64,
    /// Sampled blocks that count in `malloc-total` only, because their free could not be watched for.
    #[prost(uint64, tag = "6")]
    pub untracked_blocks: u64,
    /// Events that the runtime or its reader dropped.
    #[prost(uint64, tag = "7")]
    pub lost_runtime_events: u64,
    /// The processes that it started during the recording, whether or not they have recordings of their own.
    #[prost(uint64, tag = "8")]
    pub forks: u64,
    /// The time that the allocator probes cost the process.
    #[prost(uint64, tag = "9")]
    pub probe_cost: u64,
    /// Resident bytes that were inferred from faults, with no census after them.
    #[prost(uint64, tag = "10")]
    pub unchecked_resident: u64,
    /// Entries that did not fit one of memsampler's own tables.
    #[prost(uint64, tag = "11")]
    pub overflowed: u64,
    /// What the user was warned of.
    #[prost(string, repeated, tag = "12")]
    pub warnings: Vec<String>,
    /// Sampled blocks that turned out to be gone, though every free should have been seen.
    #[prost(uint64, tag = "13")]
    pub missed_frees: u64,
    /// Samples from bursts that were taken out of `malloc-live` as churn, with no free seen.
    #[prost(uint64, tag = "14")]
    pub dismissed_blocks: u64,
    /// Events that count in `events`, but came too fast for their payloads to be kept.
    #[prost(uint64, tag = "15")]
    pub unstored_events: u64,
    /// The program's spans that were seen.
    #[prost(uint64, tag = "16")]
    pub spans: u64,
    /// The spans that gave samples their labels, but came too fast to be kept in the timeline.
    #[prost(uint64, tag = "17")]
    pub unstored_spans: u64,
    /// Beginnings, ends and events that the program's ring dropped.
    #[prost(uint64, tag = "18")]
    pub lost_span_records: u64,
    /// Samples that have no span's labels, because it is not known which spans their thread was in.
    #[prost(uint64, tag = "19")]
    pub unlabelled_samples: u64,
    /// Samples and stored spans that lack a label's value, because there were too many different ones.
    #[prost(uint64, tag = "20")]
    pub dropped_labels: u64,
    /// Nanoseconds for which the budget kept the hooks on mapping calls off.
    #[prost(uint64, tag = "21")]
    pub mappings_unwatched: u64,
    /// Nanoseconds for which the budget kept the hooks on page faults off.
    #[prost(uint64, tag = "22")]
    pub faults_unwatched: u64,
    /// The children that it had at the attach, likewise.
    #[prost(uint64, tag = "23")]
    pub children: u64,
    /// The processes of its service that lasted, but could not be followed. One recording counts each.
    #[prost(uint64, tag = "40")]
    pub unfollowed: u64,
}

impl Quality {
    /// One of the `warnings` of an agent's window. Readers match this exact text, so it must never change.
    pub(crate) const EARLIER_GAPS: &str =
        "malloc was watched with gaps before this recording began, so older blocks are candidates, not proven leaks";

    /// Whether frees went unseen before the recording, so that its older blocks are only candidates.
    pub fn has_earlier_gaps(&self) -> bool {
        self.warnings.iter().any(|warning| warning == Self::EARLIER_GAPS)
    }
}
