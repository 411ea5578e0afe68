//! Measures and walks all the isolates of one target.

use memsampler_facts::heaps::GcState;
use memsampler_heapgraph::sink::{HeapSink, Walk};
use memsampler_process::{FileId, TargetView};
use rustc_hash::FxHashMap;

use super::handles::Handles;
use super::release::Release;
use super::survey::{Survey, Surveyor};
use super::{pages, state, walk};
use crate::api::heap::{HeapInspector, Measurement};
use crate::v8::binary::{self, Binary};
use crate::v8::layout::Layout;

/// A census waits for a scavenge to end, but not for a mark-compact.
const CENSUS_ATTEMPTS: u32 = 4;
const NOT_WALKED: &str =
    "The objects in a heap of V8 could not be read: it is partly in swap, or has an unknown layout.";

/// The inspector of V8's heaps in one target.
pub(crate) struct V8Heap {
    title: &'static str,
    /// The code that was last searched for V8, so that each file is read only once.
    searched: Vec<(FileId, u64)>,
    binary: Option<Binary>,
    /// The table of handles of each heap, which takes many reads to find.
    handles: FxHashMap<u64, Option<Handles>>,
    /// Whether any census has had a state. A later one without has then only come at a bad moment.
    was_read: bool,
}

impl V8Heap {
    pub fn new(title: &'static str) -> Self {
        Self::with_binary(title, None)
    }

    pub(super) fn with_binary(title: &'static str, binary: Option<Binary>) -> Self {
        Self { title, searched: Vec::new(), binary, handles: FxHashMap::default(), was_read: false }
    }

    fn find_binary(&mut self, target: &TargetView<'_>) -> Option<&Binary> {
        let candidates: Vec<_> = binary::candidates(target).map(|code| (code.file, code.start)).collect();
        if candidates != self.searched {
            let binary = binary::candidates(target).find_map(|code| Binary::open(target, code));
            *self = Self { searched: candidates, ..Self::with_binary(self.title, binary) };
        }
        self.binary.as_ref()
    }

    /// Gives nothing unless every isolate can be read, since a sum without one of them would be wrong.
    fn state(&mut self, surveyor: &Surveyor<'_>) -> Option<GcState> {
        let heaps = surveyor.heaps();
        let take = |&heap: &u64| surveyor.take(heap, CENSUS_ATTEMPTS, |_| ()).map(|(survey, ..)| survey);
        let surveys: Vec<Survey> = heaps.iter().map(take).collect::<Option<_>>().filter(|_| !heaps.is_empty())?;
        self.handles.retain(|heap, _| heaps.contains(heap));
        let handles = surveys.iter().map(|survey| self.count_handles(surveyor.target, survey)).sum();
        Some(GcState { runtime: self.title.to_owned(), handles, ..state::sum(&surveys, surveyor.scanned) })
    }

    fn count_handles(&mut self, target: &TargetView<'_>, survey: &Survey) -> Option<u64> {
        let isolate = &survey.isolate;
        let handles = self.handles.entry(isolate.heap).or_insert_with(|| Handles::find(target.memory, isolate));
        let count = handles.as_ref()?.count(target.memory);
        if count.is_none() {
            // A new worker may have its heap where an earlier one had.
            self.handles.remove(&isolate.heap);
        }
        count
    }
}

impl HeapInspector for V8Heap {
    fn measure(&mut self, target: &TargetView<'_>) -> Option<Measurement> {
        let version @ (major, minor) = self.find_binary(target)?.version;
        let release = Release::nearest(version);
        // A header proves itself, so the pages of an unknown release can still be told.
        let scanned = pages::scan(target, &release.header);
        let surveyor = Surveyor { target, release, scanned: &scanned };
        let is_known = release.version == version;
        let state = is_known.then(|| self.state(&surveyor)).flatten();
        self.was_read |= state.is_some();
        let unread = if !is_known {
            Some(format!(
                "The heap of V8 {major}.{minor} cannot be read; memsampler knows that of Node 18, 20, 22, 24 and 25."
            ))
        } else if !self.was_read && !scanned.is_empty() {
            Some(format!(
                "The heap of V8 {major}.{minor} was changing, or is partly in swap, or has an unknown layout."
            ))
        } else {
            None
        };
        Some(Measurement { regions: state::regions(&surveyor), state, unread })
    }

    fn walk(&mut self, target: &TargetView<'_>, sink: &mut dyn HeapSink) -> Walk {
        let Some(binary) = &self.binary else { return Walk::default() };
        let release = Release::nearest(binary.version);
        let scanned = pages::scan(target, &release.header);
        let surveyor = Surveyor { target, release, scanned: &scanned };
        let layout =
            Layout::new(&binary.constants).filter(|_| release.version == binary.version && release.can_be_walked);
        let heaps = surveyor.heaps();
        let mut total = Walk { knows_garbage: !heaps.is_empty(), ..Walk::default() };
        for heap in heaps {
            let walk = layout.as_ref().and_then(|layout| walk::walk(&surveyor, layout, heap, sink));
            let walk = walk.unwrap_or_else(|| {
                total.notes = vec![NOT_WALKED.to_owned()];
                let unread = scanned.iter().filter(|page| page.heap == heap).map(|page| page.size()).sum();
                Walk { unread, ..Walk::default() }
            });
            total.unread += walk.unread;
            total.is_torn |= walk.is_torn;
            total.knows_garbage &= walk.knows_garbage;
        }
        total
    }
}
