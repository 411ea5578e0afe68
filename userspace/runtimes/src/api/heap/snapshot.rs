//! What a reader of a managed heap returns.

use memsampler_heapgraph::Retention;

/// A managed heap at one moment.
#[derive(Debug, Clone, Default)]
pub struct Snapshot {
    /// When the walk began.
    pub time: u64,
    /// What holds what.
    pub retention: Retention,
    /// The numbers of the collections in which the heap was walked. Only the first walk is kept.
    pub collections: Vec<u32>,
    /// Nanoseconds that those took together.
    pub pause: u64,
    /// Why part of the heap is missing, if it is.
    pub gap: Option<Gap>,
    /// How many types the runtime did not name.
    pub unnamed_types: usize,
    /// The conditions that called for it, or nothing.
    pub trigger: String,
}

/// Why a snapshot is incomplete.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Gap {
    /// The runtime dropped events, at least this many.
    Lost(u64),
    /// The events end in the middle of the walk, or make no sense.
    CutShort,
    /// memsampler had no room for the whole graph.
    TooLarge,
}

impl Snapshot {
    /// What the user must know before trusting it, each with its remedy.
    pub fn warnings(&self) -> Vec<String> {
        let gap = self.gap.map(|gap| match gap {
            Gap::Lost(events) => format!(
                "the runtime's buffer overflowed, and it dropped {events} or more events; take another with a larger \
                 buffer (memsampler heap --exact --buffer SIZE)"
            ),
            Gap::CutShort => "the runtime's walk of the heap breaks off; take another".to_owned(),
            Gap::TooLarge => "memsampler has too little memory for the graph; run it where it has more".to_owned(),
        });
        // Lost names are part of a gap.
        let unnamed = (self.unnamed_types > 0 && gap.is_none()).then(|| {
            format!(
                "{} types in the heap snapshot have no name, since the runtime names each only once while another \
                 session asks for types; end that session, such as --gc-alloc=every, and take another",
                self.unnamed_types
            )
        });
        gap.map(|cause| format!("the heap snapshot is incomplete: {cause}")).into_iter().chain(unnamed).collect()
    }
}
