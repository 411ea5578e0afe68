//! What a process's heaps hold at one moment. Stored in recordings: never change or reuse a tag or a number.
//!
//! Nothing here may come from the program's data. Every text is the name of a type, a variable or a file of code, or
//! memsampler's own description.

use prost::{Enumeration, Message};

use crate::fingerprint::Fingerprint;
use crate::ledger::Owner;

/// Stands in a holder for the steps that were left out.
pub const ELIDED: &str = "...";

/// What keeps a block or an object. Where several do, the earliest of these that is not `Unknown` is given.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Enumeration)]
#[repr(i32)]
pub enum Root {
    /// It was not found out, or the pointer lies in memory that has no name.
    Unknown = 0,
    /// A global variable, a static field or a module's variable.
    Global = 1,
    /// A handle that also stops the object from moving.
    PinnedHandle = 2,
    /// A handle by which native code or the runtime keeps an object.
    Handle = 3,
    /// A thread's stack or its thread-local storage.
    Thread = 4,
    /// The runtime's own tables.
    Runtime = 5,
    /// A dead object that waits for its finalizer or cleaner.
    FinalizerQueue = 6,
    /// Nothing but dead objects that have yet to be collected. A dead object itself counts here too.
    Garbage = 7,
    /// Nothing: two looks found no pointer to this native block.
    Lost = 8,
}

/// The result of one look at all of a process's heaps.
#[derive(Clone, PartialEq, Message)]
pub struct Contents {
    /// The process.
    #[prost(uint32, tag = "1")]
    pub process: u32,
    /// When the look began.
    #[prost(uint64, tag = "2")]
    pub time: u64,
    /// The nanoseconds that it took.
    #[prost(uint64, tag = "3")]
    pub duration: u64,
    /// Largest first. No byte is in two rows, and rows too small to keep are summed into one for each owner.
    #[prost(message, repeated, tag = "4")]
    pub rows: Vec<Content>,
    /// Why the rows may be incomplete or estimated, each as a sentence.
    #[prost(string, repeated, tag = "5")]
    pub notes: Vec<String>,
    /// The bytes of heaps that are in no row.
    #[prost(uint64, tag = "6")]
    pub unread: u64,
    /// Whether every heap was read well enough to tell its live objects from its dead ones.
    #[prost(bool, tag = "7")]
    pub knows_garbage: bool,
    /// Whether all memory that could hold a pointer was read, so that a block can be called lost.
    #[prost(bool, tag = "8")]
    pub knows_lost: bool,
    /// Whether it was stopped before its end, so that it cannot be compared with another.
    #[prost(bool, tag = "9")]
    pub is_cut_short: bool,
}

/// The blocks or objects of one type that are held along one path.
#[derive(Clone, PartialEq, Message)]
pub struct Content {
    /// `gc-heap` or `malloc-in-use`.
    #[prost(enumeration = "Owner", tag = "1")]
    pub owner: i32,
    /// A class's name, or the managed type that points to the blocks, or a description such as `text, 4 KiB each`.
    #[prost(string, tag = "2")]
    pub type_name: String,
    /// Their own bytes, without what they point to.
    #[prost(uint64, tag = "3")]
    pub bytes: u64,
    /// Their number.
    #[prost(uint64, tag = "4")]
    pub blocks: u64,
    /// The kind of root that `holder` starts from.
    #[prost(enumeration = "Root", tag = "5")]
    pub root: i32,
    /// The root's name, and then the types on the way, with the last step for these blocks themselves. It is empty
    /// for lost blocks and for garbage.
    #[prost(string, repeated, tag = "6")]
    pub holder: Vec<String>,
    /// Whether they are a runtime's objects, or the contents of its buffers, though malloc may have provided them.
    #[prost(bool, tag = "7")]
    pub is_managed: bool,
    /// The stacks that allocated those of them whose birth was sampled: the doubtful last, and else largest first.
    #[prost(message, repeated, tag = "8")]
    pub births: Vec<Birth>,
    /// The last step of `holder` that is a runtime's object, if they are native blocks below one.
    #[prost(string, tag = "9")]
    pub managed_holder: String,
    /// Whether they are native blocks that only dead objects point to, none of which has a finalizer to free them.
    #[prost(bool, tag = "10")]
    pub is_abandoned: bool,
    /// The stacks that were seen to add to the container which holds them. Only `samples` says how often.
    #[prost(message, repeated, tag = "11")]
    pub additions: Vec<Birth>,
    /// How often that container was seen to shrink meanwhile.
    #[prost(uint64, tag = "12")]
    pub removals: u64,
}

/// The sampled blocks of a row that one stack allocated.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Birth {
    /// The stack, by its number in the recording.
    #[prost(uint32, tag = "1")]
    pub stack: u32,
    /// The bytes that the samples stand for.
    #[prost(uint64, tag = "2")]
    pub bytes: u64,
    /// The number of samples.
    #[prost(uint64, tag = "3")]
    pub samples: u64,
    /// Whether the stack is known to free blocks unseen, so that another may have allocated these at the same addresses.
    #[prost(bool, tag = "4")]
    pub is_doubtful: bool,
}

/// A live block whose birth was sampled. It is not stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Sample {
    /// Where the block is.
    pub address: u64,
    /// The bytes that it stands for.
    pub bytes: u64,
    /// Its stack's number in the recording.
    pub stack: u32,
    /// How to tell it from a later block, if its free may have gone unseen.
    pub candidate: Option<Candidate>,
}

/// What is known of a sampled block whose free may have gone unseen. It is not stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Candidate {
    /// The bytes that were asked for.
    pub size: u64,
    /// What it looked like.
    pub fingerprint: Option<Fingerprint>,
    /// See [`Birth::is_doubtful`].
    pub is_doubtful: bool,
}

/// A field in which a container seems to count its entries. It is not stored.
#[derive(Debug, Clone, PartialEq)]
pub struct Counter {
    /// Where its 32 bits are.
    pub address: u64,
    /// What it was at the look.
    pub value: u32,
    /// All that the containers on this path hold.
    pub held_bytes: u64,
    /// Whether it is the only container on its path.
    pub is_single: bool,
    /// The row of the largest kind of their entries, without its figures.
    pub entries: Content,
}

impl Content {
    /// The numbers of all the stacks that it mentions.
    pub fn stacks_mut(&mut self) -> impl Iterator<Item = &mut u32> {
        self.births.iter_mut().chain(&mut self.additions).map(|birth| &mut birth.stack)
    }

    /// What keeps them, where blocks that nothing will free count as lost even if a dead object still points to them.
    pub fn fate(&self) -> Root {
        if self.is_abandoned { Root::Lost } else { self.root() }
    }

    /// The bytes that nothing alive points to. For a runtime's objects that is garbage, and no leak.
    pub fn unreachable(&self) -> u64 {
        if matches!(self.root(), Root::Garbage | Root::Lost) { self.bytes } else { 0 }
    }
}
