//! What is known of a program's spans and events, until they are stored.

use std::collections::VecDeque;
use std::sync::Arc;

use memsampler_facts::SECOND;
use memsampler_facts::spans::{EventType, OpenSpan, Step};
use memsampler_model::Origin;
use rustc_hash::FxHashMap;

use super::history::{History, Innermost};
use super::labels::Labeller;
use super::reservoir::Reservoir;

/// Samples wait this long for a ring's reader, and then go on without labels.
const LONGEST_WAIT: u64 = 3 * SECOND;

/// A span that has ended, or is still open when its ring is read no more.
pub(super) struct PastSpan {
    pub(super) span: Arc<OpenSpan>,
    pub(super) thread: u32,
    pub(super) end: u64,
    pub(super) is_unfinished: bool,
    /// The thread's spans in the other rings.
    pub(super) others: Innermost,
}

#[derive(Default)]
pub(crate) struct Spans {
    pub(crate) history: History,
    /// The span ends and events that the recording's time has not reached yet, each with its ring, in order of time.
    pub(super) waiting: VecDeque<(u64, Step)>,
    pub(super) labeller: Labeller,
    pub(super) spans: Reservoir<PastSpan>,
    pub(super) events: Reservoir<(Step, u32)>,
    /// The origins of this interval's events, by thread and by the address of the event's type. Each entry holds its
    /// type, so that the address cannot be reused.
    pub(super) event_origins: FxHashMap<(u32, usize), (Origin, Arc<EventType>)>,
}

impl Spans {
    /// How far the facts up to `time` can be applied without getting ahead of a ring's reader.
    pub(crate) fn hold_back(&self, time: u64) -> u64 {
        self.history.complete_until().clamp(time.saturating_sub(LONGEST_WAIT), time)
    }
}
