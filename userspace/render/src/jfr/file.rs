//! A file while its events are added.

use memsampler_analysis::{View, descriptions, metrics};
use memsampler_recording::schema::{Label, Metric};
use rustc_hash::FxHashMap;

use super::bytes::Bytes;
use super::pools::Pools;
use super::types::FieldType::{self, Pooled};
use super::types::{self, TEXT, Types};

pub(super) const THREAD_AND_STACK: [(&str, FieldType); 2] =
    [("eventThread", Pooled(types::THREAD)), ("stackTrace", Pooled(types::STACK))];

/// The events of a file that is being put together, with the types and constants that they need.
pub(super) struct File<'a> {
    pub(super) view: &'a View<'a>,
    pub(super) types: Types,
    pub(super) pools: Pools<'a>,
    pub(super) events: Bytes,
    /// The numbers in the pools, by a row's stack and labels and the stack that is shown for it.
    pub(super) threads_and_stacks: FxHashMap<(u32, u32, u32), [u64; 2]>,
    /// A buffer for one event, kept to save allocations.
    event: Bytes,
}

/// Labels as one text, such as `span=resize, width=640`.
pub(super) fn labels_text(labels: &[Label]) -> String {
    let one = |label: &Label| format!("{}={}", label.key, label.value());
    labels.iter().map(one).collect::<Vec<_>>().join(", ")
}

impl<'a> File<'a> {
    pub(super) fn new(view: &'a View<'a>) -> Self {
        Self {
            view,
            types: Types::new(),
            pools: Pools::new(view.tables),
            events: Bytes::default(),
            threads_and_stacks: FxHashMap::default(),
            event: Bytes::default(),
        }
    }

    /// Without `--metric`, the file has all that was recorded.
    pub(super) fn wants(&self, metric: Metric) -> bool {
        let is_chosen = |chosen| chosen == metric || (metrics::is_malloc(chosen) && metric == Metric::MallocTotal);
        self.view.has(metric) && self.view.query.metric.is_none_or(is_chosen)
    }

    pub(super) fn add(&mut self, encode: impl FnOnce(&mut Bytes) -> &mut Bytes) {
        self.event.0.clear();
        self.events.record(encode(&mut self.event));
    }

    pub(super) fn add_description(&mut self) {
        let fields = [("process", TEXT), ("labels", TEXT), ("warnings", TEXT)];
        let view = self.view;
        let kind = self.types.event("memsampler.Recording", "Recording", "memsampler", &fields);
        let labels = labels_text(&[&view.recording.header.labels[..], &view.record.process.labels].concat());
        let warnings = view.timeline_warnings().join("; ");
        self.add(|event| {
            event.numbers(&[kind, view.from]).text(&descriptions::subject(view)).text(&labels).text(&warnings)
        });
    }
}
