//! Enters a look at the heaps in the recording.

use memsampler_contents::Look;
use memsampler_facts::FrameKind;
use memsampler_facts::contents::{Content, Contents, ELIDED, Root};
use memsampler_recording::Chunk;
use memsampler_recording::schema::{Changes, HeapSnapshot, Label, Metric};
use memsampler_symbolize::Catalog;

use super::builder::{PROCESS_ID, RecordingBuilder};
use super::origins::Origins;
use crate::sink::Sink;

impl RecordingBuilder {
    /// A look that failed becomes a warning.
    pub(crate) fn add_look(&mut self, look: std::io::Result<Look>, sink: &mut dyn Sink) {
        let look = match look {
            Ok(look) => look,
            Err(error) => return self.warn(format!("cannot look at the heaps: {error}"), sink),
        };
        let time = look.contents.time;
        let Origins { symbolizer, code, .. } = &mut self.origins;
        let contents = look.into_contents(|addresses| {
            Some(symbolizer.user_stack(code, 0, &self.runtime_stacks.raw_stack_of(addresses, true), time))
        });
        self.write_definitions(sink);
        sink.chunk(Chunk::Contents(Contents { process: PROCESS_ID, time: self.relative(time), ..contents }));
    }

    /// Adds the runtimes' objects as the metric `gc-live`, if there are any.
    pub(crate) fn add_live_objects(&mut self, contents: &Contents, sink: &mut dyn Sink) {
        let objects = contents.rows.iter().filter(|row| row.is_managed);
        let (dead, live): (Vec<_>, Vec<_>) = objects.partition(|row| row.root() == Root::Garbage);
        if live.is_empty() {
            return;
        }
        let catalog = &mut self.origins.symbolizer.catalog;
        let mut retained = Changes { metric: Metric::GcLive.into(), ..Changes::default() };
        let signed = |number: u64| i64::try_from(number).unwrap_or(i64::MAX);
        for row in live {
            retained.stacks.push(path_of(row, catalog));
            retained.label_sets.push(catalog.label_set(vec![Label::new("type", &row.type_name)]));
            retained.values.push(signed(row.bytes));
            retained.milli_objects.push(signed(row.blocks.saturating_mul(1000)));
        }
        self.write_definitions(sink);
        sink.chunk(Chunk::HeapSnapshot(HeapSnapshot {
            process: PROCESS_ID,
            time: self.relative(contents.time),
            retained: Some(retained),
            incomplete: contents.is_cut_short,
            garbage: dead.iter().map(|row| row.bytes).fold(0, u64::saturating_add),
            is_from_outside: true,
            ..HeapSnapshot::default()
        }));
        contents.notes.iter().for_each(|note| sink.message(note));
    }
}

/// A row's path, with the same first frames as an exact snapshot has.
fn path_of(row: &Content, catalog: &mut Catalog) -> u32 {
    let root = match row.root() {
        Root::Global => "[static]",
        Root::PinnedHandle => "[pinned handle]",
        Root::Handle => "[handle]",
        Root::Thread => "[stack]",
        Root::Runtime => "[runtime]",
        Root::FinalizerQueue => "[finalizer queue]",
        Root::Unknown | Root::Garbage | Root::Lost => "[root unknown]",
    };
    let is_nameless = row.holder.first().is_some_and(|first| first.starts_with('['));
    let mut stack = catalog.push(0, FrameKind::Note, root);
    for step in row.holder.iter().skip(usize::from(is_nameless)) {
        let (kind, name) = if step == ELIDED { (FrameKind::Note, "[...]") } else { (FrameKind::Data, step.as_str()) };
        stack = catalog.push(stack, kind, name);
    }
    if row.holder.last() == Some(&row.type_name) { stack } else { catalog.push(stack, FrameKind::Data, &row.type_name) }
}
