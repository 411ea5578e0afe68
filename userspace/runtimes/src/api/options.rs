//! What the user wants to know from a runtime.

/// When to have a runtime list the code that it has compiled already, which costs it memory and a stall.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum RundownPolicy {
    /// Never.
    #[default]
    Off,
    /// Only where that is safe.
    Auto,
    /// Whatever it costs.
    On,
}

/// What to ask of a runtime. Whatever is off costs the target nothing.
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// With `names`, whether to ask for the names of code that is already compiled.
    pub rundown: RundownPolicy,
    /// Follow the names of code.
    pub names: bool,
    /// Follow garbage collections and finalizer runs, and report the GC's settings.
    pub collections: bool,
    /// memsampler started the process, so its runtime is not there yet.
    pub launched: bool,
    /// Many processes are watched, so searches are rare and rundowns are spaced.
    pub is_one_of_many: bool,
    /// Follow managed allocations.
    pub allocations: Option<AllocationDetail>,
    /// Follow the events of these sources.
    pub events: Vec<EventSource>,
}

/// How closely to follow managed allocations.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AllocationDetail {
    /// About one object in every 100 KB.
    Sampled,
    /// Every object, which works only from the runtime's start.
    Every,
}

/// A provider of events to follow. It is parsed from `PROVIDER[:KEYWORDS[:LEVEL]]`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct EventSource {
    /// The provider's name.
    pub name: String,
    pub(crate) keywords: u64,
    pub(crate) level: u32,
}
