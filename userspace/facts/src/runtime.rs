//! What a managed runtime says about itself.

pub use crate::code::*;
pub use crate::managed::*;

/// One thing that a runtime reported.
#[derive(Debug, Clone, PartialEq)]
pub enum RuntimeFact {
    /// The runtime's name and version, such as `.NET 8.0.15`. A later one replaces an earlier one.
    Identified(String),
    /// Reports the name of a body of code.
    CodeLoaded(Code),
    /// Reports the source lines of code that already has a name.
    CodeLines(CodeLines),
    /// A perf map or a jitdump has an entry.
    CodeUpdate(CodeUpdate),
    /// The code that starts at this address is gone, and the address may be reused.
    CodeUnloaded {
        /// The time at which it happened.
        time: u64,
        /// Its first address.
        start: u64,
    },
    /// Whether every method that can run has been reported: true after a whole rundown, false after a gap.
    NamesComplete(bool),
    /// Collections are reported from now on, so if none is reported, none has happened.
    CollectionsFollowed,
    /// A garbage collection ended.
    Collected(Collection),
    /// The finalizer thread began or ended a run.
    Finalizers(FinalizerRun),
    /// Managed objects were allocated.
    Allocated(Box<Allocations>),
    /// The program raised an event.
    Raised(Box<RaisedEvent>),
    /// The result of reading the program's ring of spans and events, even if nothing was new.
    Spans(Box<crate::spans::RingUpdate>),
    /// A setting in force, such as `server GC` = `on`. An empty value takes an earlier one back.
    Setting(String, String),
    /// The runtime has taken this much more from malloc because of memsampler, or has given this much back.
    DiagnosticsOverhead {
        /// When that was measured.
        time: u64,
        /// The bytes taken, or given back if negative.
        bytes: i64,
    },
    /// This many events were lost.
    Lost(u64),
    /// One line for the user that gives a cause and its remedy.
    Warning(String),
}

impl RuntimeFact {
    /// Estimates the bytes that it holds on the heap, in addition to its own size.
    pub fn weight(&self) -> usize {
        let field = |(key, value): &(String, Value)| {
            size_of::<(String, Value)>() + key.len() + if let Value::Text(text) = value { text.len() } else { 0 }
        };
        match self {
            Self::CodeLoaded(code) => code.name.capacity(),
            Self::CodeUpdate(update) => update.change.weight(),
            Self::CodeLines(lines) => lines.weight(),
            Self::Collected(gc) => gc.reason.len() + 8 * (gc.sizes.len() + gc.fragmentation.len()),
            Self::Allocated(objects) => {
                let lists = 8 * objects.callsite.stack.len() + size_of_val(&objects.samples[..]);
                size_of_val(&**objects) + objects.type_name.len() + lists
            }
            Self::Raised(event) => {
                let names = event.provider.len() + event.name.len();
                let fields = event.fields.iter().map(field);
                size_of_val(&**event) + names + 8 * event.callsite.stack.len() + fields.sum::<usize>()
            }
            // 128 bytes covers a step, with its share of a span and of a few short values.
            Self::Spans(update) => size_of_val(&**update) + 128 * update.steps.len(),
            Self::Identified(text) | Self::Warning(text) => text.len(),
            Self::Setting(key, value) => key.len() + value.len(),
            _ => 0,
        }
    }
}

/// One garbage collection. Stored in recordings: never change or reuse a tag.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Collection {
    /// When it began.
    #[prost(uint64, tag = "1")]
    pub start: u64,
    /// When it ended.
    #[prost(uint64, tag = "2")]
    pub end: u64,
    /// Its number since the process started.
    #[prost(uint32, tag = "3")]
    pub index: u32,
    /// The oldest generation collected.
    #[prost(uint32, tag = "4")]
    pub generation: u32,
    /// Why it ran, such as `small allocation` or `induced`.
    #[prost(string, tag = "5")]
    pub reason: String,
    /// Whether it ran beside the program, as opposed to blocking it.
    #[prost(bool, tag = "6")]
    pub background: bool,
    /// Whether it compacted, as opposed to sweeping.
    #[prost(bool, tag = "7")]
    pub compacting: bool,
    /// Nanoseconds for which the program was suspended.
    #[prost(uint64, tag = "8")]
    pub pause: u64,
    /// Bytes afterwards, gaps included, in generations 0, 1 and 2 and the large and pinned object heaps.
    #[prost(uint64, repeated, tag = "9")]
    pub sizes: Vec<u64>,
    /// The gaps within each of `sizes`.
    #[prost(uint64, repeated, tag = "10")]
    pub fragmentation: Vec<u64>,
    /// The heap's size beforehand, gaps included.
    #[prost(uint64, tag = "11")]
    pub size_before: u64,
    /// Bytes that survived it.
    #[prost(uint64, tag = "12")]
    pub promoted: u64,
    /// Bytes that the GC has committed afterwards, bookkeeping included, or 0 if the runtime does not say.
    #[prost(uint64, tag = "13")]
    pub committed: u64,
    /// The part of `committed` that is the GC's own bookkeeping.
    #[prost(uint64, tag = "14")]
    pub bookkeeping: u64,
    /// Objects that it found pinned.
    #[prost(uint32, tag = "15")]
    pub pinned_objects: u32,
    /// Objects that it kept only so that their finalizers can run.
    #[prost(uint64, tag = "16")]
    pub finalizable_objects: u64,
    /// The bytes of those objects.
    #[prost(uint64, tag = "17")]
    pub finalizable_bytes: u64,
    /// Percent of the machine's or container's memory in use, or 0 if the runtime does not say.
    #[prost(uint32, tag = "18")]
    pub memory_load: u32,
    /// The number of heaps.
    #[prost(uint32, tag = "19")]
    pub heaps: u32,
    /// Bytes that may be allocated before the next collection of generation 0, over all heaps.
    #[prost(uint64, tag = "20")]
    pub young_budget: u64,
    /// GC handles in use.
    #[prost(uint32, tag = "21")]
    pub handles: u32,
}

impl Collection {
    /// The heap's size afterwards, gaps included.
    pub fn size(&self) -> u64 {
        self.sizes.iter().copied().fold(0, u64::saturating_add)
    }

    /// The gaps that are included in [`Self::size`].
    pub fn gaps(&self) -> u64 {
        self.fragmentation.iter().copied().fold(0, u64::saturating_add)
    }
}

/// The start or the end of a run of finalizers. Stored in recordings: never change or reuse a tag.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct FinalizerRun {
    /// The time at which it happened.
    #[prost(uint64, tag = "1")]
    pub time: u64,
    /// How many finalizers ran. Absent at the start of a run.
    #[prost(uint32, optional, tag = "2")]
    pub finished: Option<u32>,
}
