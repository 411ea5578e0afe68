//! What to do about each kind of finding, in the words of one runtime.

/// A runtime's advice, and the numbers by which the findings judge it.
///
/// Where the runtime of a recording has no words for a finding, the analysis takes those of the fallback runtime.
#[derive(Debug, Clone, Copy)]
pub struct Advice {
    /// Whether this is the fallback runtime, which also stands in when a recording names none. Exactly one is.
    pub is_fallback: bool,
    /// How to free blocks from malloc.
    pub free: &'static [Tip],
    /// How to stop loading code.
    pub code: &'static [Tip],
    /// How to stop starting threads.
    pub threads: &'static [Tip],
    /// How to make malloc return its free memory.
    pub trim: Option<&'static str>,
    /// What to do about anonymous mappings that grow.
    pub anonymous_mappings: Option<&'static str>,
    /// What to do about shared memory that grows.
    pub shared_memory: Option<&'static str>,
    /// How a program comes to call `free` through a pointer that was bound early, such as `a call by X`.
    pub early_binding: Option<&'static str>,
    /// What to do about its garbage collector, if memsampler follows the collections.
    pub gc: Option<&'static GcAdvice>,
    /// What to do about memory that the runtime allocates for its own work. This goes by the stack, and not by the
    /// runtime that the recording names.
    pub own_work: Option<&'static str>,
    /// The next step when its heap grows and no collections are followed. `{size}` and `{pid}` are filled in. This
    /// field and those below never fall back.
    pub heap_growth: Option<&'static str>,
    /// Whether anonymous mappings that grow are its heap, even if malloc's heap could not be read.
    pub maps_its_heap: bool,
    /// How much it grows after it starts, if that is more than the findings allow for anyway.
    pub warm_up: Option<WarmUp>,
    /// The only part of `runtime-code` that can grow without a bound, if the rest cannot.
    pub unbounded_code: Option<CodePart>,
    /// The format of its own trace files, if memsampler reads them.
    pub trace_format: Option<TraceFormat>,
    /// How to show its settings.
    pub settings: SettingStyles,
}

impl Advice {
    /// No advice at all, so that everything falls back.
    pub const NONE: Self = Self {
        is_fallback: false,
        free: &[],
        code: &[],
        threads: &[],
        trim: None,
        anonymous_mappings: None,
        shared_memory: None,
        early_binding: None,
        gc: None,
        own_work: None,
        heap_growth: None,
        maps_its_heap: false,
        warm_up: None,
        unbounded_code: None,
        trace_format: None,
        settings: SettingStyles { defaults: &[], sizes: &[], phrases: &[] },
    };

    /// Words that suit any runtime. A new runtime takes the fields that it does not fill from here.
    pub const GENERIC: Self = Self {
        code: &[Tip {
            when: Condition::Always,
            text: "Compile each script, function and regular expression once, and reuse it.",
        }],
        trim: Some("Call malloc_trim(0) after a peak."),
        shared_memory: Some("Unmap these segments, and close them. `--metric reserved` shows who mapped them."),
        ..Self::NONE
    };
}

/// Advice that depends on the culprit's stack. The first of a list that applies is given.
#[derive(Debug, Clone, Copy)]
pub struct Tip {
    /// The stacks that it applies to.
    pub when: Condition,
    /// What to do.
    pub text: &'static str,
}

/// A test of the culprit's stack.
#[derive(Debug, Clone, Copy)]
pub enum Condition {
    /// It holds even without a culprit.
    Always,
    /// The name of the culprit, or of something that it called, begins with one of these.
    Calls(&'static [&'static str]),
    /// The stack has a managed frame.
    Managed,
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

/// What to do about the findings on a garbage collector and its finalizers.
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
    /// The prefixes of the types whose native memory a finalizer frees. It is empty if finalizers are not followed.
    pub finalized_types: &'static [&'static str],
    /// The method by which a program frees such memory without waiting for the finalizer.
    pub release_method: &'static str,
    /// For memory that waits for a finalizer.
    pub finalizer_backlog: &'static str,
    /// For a finalizer that does not return.
    pub finalizer_blocked: &'static str,
}
