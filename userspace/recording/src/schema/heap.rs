//! A snapshot of the managed heap.

use prost::Message;

use super::interval::Changes;

/// A managed heap at one moment, summed by path from a root.
#[derive(Clone, PartialEq, Message)]
pub struct HeapSnapshot {
    /// The process.
    #[prost(uint32, tag = "1")]
    pub process: u32,
    /// The time from the start of the recording.
    #[prost(uint64, tag = "2")]
    pub time: u64,
    /// Whole values of `gc-live`, not changes.
    #[prost(message, optional, tag = "3")]
    pub retained: Option<Changes>,
    /// Whether any of it was lost.
    #[prost(bool, tag = "4")]
    pub incomplete: bool,
    /// The total duration of the collections in which the heap was walked, or 0 if that is not known.
    #[prost(uint64, tag = "5")]
    pub pause: u64,
    /// The numbers of those collections, as in [`super::Collection::index`].
    #[prost(uint32, repeated, tag = "6")]
    pub collections: Vec<u32>,
    /// The conditions that called for it, such as `gen=2,survived=1GiB`, or nothing.
    #[prost(string, tag = "7")]
    pub trigger: String,
    /// Bytes of dead objects that the walk also met, which are not in `retained`.
    #[prost(uint64, tag = "8")]
    pub garbage: u64,
    /// Whether it was read from the running process, and so has no generations and no finalizable types.
    #[prost(bool, tag = "9")]
    pub is_from_outside: bool,
}
