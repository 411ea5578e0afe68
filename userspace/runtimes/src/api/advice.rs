//! What to do about each kind of finding, in the words of one runtime.

use memsampler_facts::heaps::GcState;

/// A runtime's advice, and the numbers by which the findings judge it.
///
/// Where a list has no tip that applies, or a text is absent, the analysis uses words that suit any program.
#[derive(Debug, Clone, Copy)]
pub struct Advice {
    /// The usual causes of leaks, which come before the advice on their kind.
    pub causes: &'static [Tip],
    /// How to free blocks from malloc that nothing holds.
    pub free: &'static [Tip],
    /// How to stop keeping objects.
    pub held: &'static [Tip],
    /// How to stop loading code.
    pub code: &'static [Tip],
    /// How to stop starting threads.
    pub threads: &'static [Tip],
    /// How to call glibc's `malloc_trim`.
    pub trim: Option<&'static str>,
    /// What to do about mappings that grow.
    pub mappings: Option<&'static str>,
    /// How a program comes to call `free` through a pointer that was bound early, such as `a call by X`.
    pub early_binding: Option<&'static str>,
    /// How to make its heap give back free memory. It gives `None` if the settings ask the heap to keep it.
    pub release: fn(&GcState) -> Option<&'static str>,
    /// What to do about its garbage collector, if memsampler follows each collection.
    pub gc: Option<&'static GcAdvice>,
    /// What to do about native memory that dead objects own.
    pub finalizers: Option<FinalizerAdvice>,
    /// What to do about memory that the runtime allocates for its own work. This goes by the stack, and not by the
    /// runtime that the recording names.
    pub own_work: Option<&'static str>,
    /// How to find the code that allocates a type of object. `{pid}` is filled in.
    pub find_allocator: Option<&'static str>,
    /// How much it grows after it starts, if that is more than the findings allow for anyway.
    pub warm_up: Option<WarmUp>,
    /// The only part of `runtime-code` that can grow without a bound, if the rest cannot.
    pub unbounded_code: Option<CodePart>,
    /// What [`GcState::code_units`] counts.
    pub code_units: Option<Countable>,
    /// What [`GcState::tasks`] counts, and how to stop starting them.
    pub tasks: Option<(Countable, &'static str)>,
    /// The format of its own trace files, if memsampler reads them.
    pub trace_format: Option<TraceFormat>,
    /// How to show its settings.
    pub settings: SettingStyles,
}

impl Advice {
    /// No advice of its own. A new runtime takes the fields that it does not fill from here.
    pub const NONE: Self = Self {
        causes: &[],
        free: &[],
        held: &[],
        code: &[],
        threads: &[],
        trim: None,
        mappings: None,
        early_binding: None,
        release: |_| Some("Lower the peak itself, by working in smaller batches."),
        gc: None,
        finalizers: None,
        own_work: None,
        find_allocator: None,
        warm_up: None,
        unbounded_code: None,
        code_units: None,
        tasks: None,
        trace_format: None,
        settings: SettingStyles { defaults: &[], sizes: &[], phrases: &[] },
    };
}

/// Advice that depends on what a finding is about. The first of a list that applies is given.
#[derive(Debug, Clone, Copy)]
pub struct Tip {
    /// The findings that it applies to.
    pub when: Condition,
    /// What to do.
    pub text: &'static str,
}

/// A test of a finding's stacks, type and holder.
#[derive(Debug, Clone, Copy)]
pub enum Condition {
    /// It holds for every finding.
    Always,
    /// One of these is part of the name of the culprit, of something that it called, or of a step of the holder.
    Involves(&'static [&'static str]),
    /// The stack has a managed frame.
    Managed,
}

/// Things of which a runtime may have too many.
#[derive(Debug, Clone, Copy)]
pub struct Countable {
    /// Their name in the plural.
    pub plural: &'static str,
    /// Steady growth by fewer than this may be a warm-up.
    pub fewest_new: i64,
    /// Hardly any healthy program has this many.
    pub too_many: u64,
}

/// What to do about finalizers, or whatever frees native memory once an object is dead.
#[derive(Debug, Clone, Copy)]
pub struct FinalizerAdvice {
    /// The prefixes of the methods whose native memory a finalizer frees, if the finalizer thread is followed.
    pub finalized_types: &'static [&'static str],
    /// For memory that waits for a finalizer.
    pub backlog: &'static [Tip],
    /// For a finalizer that does not return.
    pub blocked: &'static str,
}

/// The growth of a runtime's first minute.
#[derive(Debug, Clone, Copy)]
pub struct WarmUp {
    /// Less growth than this is no finding.
    pub bytes: i64,
    /// The clause that explains it, such as `the runtime is still warming up`.
    pub explanation: &'static str,
}

/// A part of the ledger's `runtime-code`.
#[derive(Debug, Clone, Copy)]
pub struct CodePart {
    /// Its name in the ledger.
    pub name: &'static str,
    /// The start of the finding's summary, without a full stop.
    pub summary: &'static str,
}

/// A format of trace files.
#[derive(Debug, Clone, Copy)]
pub struct TraceFormat {
    /// Its name in the header of a converted recording.
    pub name: &'static str,
    /// The command that records a trace with GC events.
    pub gc_command: &'static str,
}

/// How a report shows settings. One that is not listed reads `key=value`, or `key value` if its key has a space.
#[derive(Debug, Clone, Copy)]
pub struct SettingStyles {
    /// The keys and values that are too usual to mention.
    pub defaults: &'static [(&'static str, &'static str)],
    /// The keys whose values are bytes.
    pub sizes: &'static [&'static str],
    /// The keys that read `key value` though they have no space.
    pub phrases: &'static [&'static str],
}

/// What to do about the findings on a garbage collector.
#[derive(Debug, Clone, Copy)]
pub struct GcAdvice {
    /// The setting that makes the GC collect sooner.
    pub collect_sooner: &'static str,
    /// How to set a hard limit. `{size}`, `{hex}` and `{bytes}` are filled in with three forms of the limit.
    pub hard_limit: &'static str,
    /// For gaps in the large object heap.
    pub large_gaps: &'static str,
    /// For gaps around pinned objects.
    pub pinned_gaps: &'static str,
    /// For gaps that a GC left because it did not compact.
    pub swept_gaps: &'static str,
    /// For a heap in hugetlbfs pages that is mostly unused.
    pub large_pages: &'static str,
    /// The key of the setting that, when `on`, tells the GC to keep freed memory.
    pub retain_setting: &'static str,
    /// How to turn that setting off.
    pub stop_retaining: &'static str,
    /// The call that makes the GC give unused memory back at once.
    pub release_call: &'static str,
    /// The key of the setting that holds the memory load, in percent, from which the GC compacts at every chance.
    pub high_load_setting: &'static str,
    /// That load where it is not set, from the bytes of memory and the number of processors.
    pub default_high_load: fn(u64, u32) -> u64,
    /// How to raise that load.
    pub raise_high_load: &'static str,
}
