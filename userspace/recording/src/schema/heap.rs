//! A snapshot of the managed heap.

use prost::Message;

use super::Changes;

/// A managed heap at one moment, summed by path from a root.
#[derive(Clone, PartialEq, Message)]
pub struct HeapSnapshot {
    /// The process.
    #[prost(uint32, tag = "1")]
    pub process: u32,
    /// When.
    #[prost(uint64, tag = "2")]
    pub time: u64,
    /// Whole values of `gc-live`, not changes.
    #[prost(message, optional, tag = "3")]
    pub retained: Option<Changes>,
    /// Whether any of it was lost.
    #[prost(bool, tag = "4")]
    pub incomplete: bool,
}
