//! The spans and events that a program writes to its ring.

use std::sync::Arc;

use crate::addr_range::AddrRange;
use crate::change::Change;
use crate::managed::Value;

/// The size of a ring's mapping.
pub const RING_BYTES: u64 = 4864 << 10;

impl Change {
    /// Whether a new mapping looks like a ring.
    pub fn may_map_span_ring(&self) -> bool {
        matches!(self, Self::Mapped { range, anonymous: false, .. } if range.end.wrapping_sub(range.start) == RING_BYTES)
    }
}

/// A kind of event or span.
#[derive(Debug, PartialEq)]
pub struct EventType {
    /// The provider's name, which is never empty.
    pub provider: String,
    /// Its name.
    pub name: String,
    /// The names of its values.
    pub keys: Vec<String>,
}

/// A span that a thread is in, or has been.
#[derive(Debug, PartialEq)]
pub struct OpenSpan {
    /// Its type.
    pub kind: Arc<EventType>,
    /// When it began, or was found to be open.
    pub began: u64,
    /// Its labels in the order of the type's keys, if its beginning was seen.
    pub values: Option<Vec<Value>>,
    /// The span of the same ring that it is in.
    pub outer: Option<Arc<OpenSpan>>,
}

impl OpenSpan {
    /// This span and those around it, from the inside out.
    pub fn outwards(self: &Arc<Self>) -> impl Iterator<Item = &Arc<Self>> {
        std::iter::successors(Some(self), |span| span.outer.as_ref())
    }
}

/// What a thread did.
#[derive(Debug, Clone, PartialEq)]
pub enum Action {
    /// From here on this is its innermost span.
    Inside(Option<Arc<OpenSpan>>),
    /// It ended its innermost span.
    Ended(Arc<OpenSpan>),
    /// From here on its spans are not known.
    Unknown,
    /// It raised an event.
    Raised(Arc<EventType>, Vec<Value>),
}

/// One thing that one thread did.
#[derive(Debug, Clone, PartialEq)]
pub struct Step {
    /// The time of the action.
    pub time: u64,
    /// The thread, as the process itself numbers it.
    pub thread: u32,
    /// What the thread did.
    pub action: Action,
}

/// What one poll of one ring found. None of these may be dropped, since each builds on the one before.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct RingUpdate {
    /// An id that no other ring has.
    pub ring: u64,
    /// Where the process has mapped it.
    pub addresses: AddrRange,
    /// In order of time.
    pub steps: Vec<Step>,
    /// All steps that affect samples up to this time have been delivered.
    pub complete_until: u64,
    /// The beginnings, ends and events that were missed since the last poll.
    pub lost: u64,
    /// Whether this is the ring's last poll.
    pub is_last: bool,
    /// Whether many processes are recorded, so that smaller limits apply to each.
    pub is_one_of_many: bool,
}
