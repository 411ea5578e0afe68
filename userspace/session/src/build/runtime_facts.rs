//! Enters what a runtime says in the recording.

use memsampler_facts::runtime::RuntimeFact;
use memsampler_recording::schema::Label;

use super::builder::RecordingBuilder;
use crate::sink::Sink;

const MAX_TIMELINE_ENTRIES: usize = 1 << 14;

/// When the fact must be applied among the others, or 0 if at once.
pub(crate) fn time_of(fact: &RuntimeFact) -> u64 {
    match fact {
        RuntimeFact::CodeLoaded(code) => code.time,
        RuntimeFact::CodeUpdate(update) => update.since,
        RuntimeFact::CodeLines(lines) => lines.time,
        RuntimeFact::CodeUnloaded { time, .. } | RuntimeFact::DiagnosticsOverhead { time, .. } => *time,
        RuntimeFact::Allocated(objects) => objects.time,
        RuntimeFact::Raised(event) => event.time,
        _ => 0,
    }
}

impl RecordingBuilder {
    pub(crate) fn apply_runtime_fact(&mut self, fact: RuntimeFact, sink: &mut dyn Sink) {
        let has_room = self.timeline.collections.len() + self.timeline.finalizer_runs.len() < MAX_TIMELINE_ENTRIES;
        match fact {
            RuntimeFact::CollectionsFollowed => self.description.has_gc_events = true,
            RuntimeFact::Identified(name) => self.description.runtime = name,
            RuntimeFact::CodeLoaded(code) => self.origins.code.load(&mut self.origins.symbolizer.catalog, code),
            RuntimeFact::CodeLines(lines) => self.origins.code.add_lines(&mut self.origins.symbolizer.catalog, lines),
            RuntimeFact::CodeUpdate(update) => self.origins.code.learn(&mut self.origins.symbolizer.catalog, update),
            RuntimeFact::CodeUnloaded { start, .. } => self.origins.code.unload(start),
            RuntimeFact::NamesComplete(complete) => self.origins.code.set_names_complete(complete),
            RuntimeFact::Collected(mut collection) if has_room => {
                collection.start = self.relative(collection.start);
                collection.end = self.relative(collection.end);
                self.timeline.collections.push(collection);
            }
            RuntimeFact::Finalizers(mut run) if has_room => {
                run.time = self.relative(run.time);
                self.timeline.finalizer_runs.push(run);
            }
            RuntimeFact::Collected(_) | RuntimeFact::Finalizers(_) => self.quality.lost_runtime_events += 1,
            RuntimeFact::Allocated(objects) => self.add_objects(&objects),
            RuntimeFact::Raised(event) => self.add_event(*event, sink),
            RuntimeFact::Spans(update) => self.add_ring_update(*update),
            RuntimeFact::Setting(key, value) => {
                self.description.settings.retain(|setting| setting.key != key);
                self.description.settings.extend((!value.is_empty()).then(|| Label::new(key, value)));
            }
            RuntimeFact::Lost(events) => {
                self.quality.lost_runtime_events = self.quality.lost_runtime_events.saturating_add(events)
            }
            RuntimeFact::DiagnosticsOverhead { bytes, .. } => {
                self.diagnostics_bytes = self.diagnostics_bytes.saturating_add_signed(bytes)
            }
            RuntimeFact::Warning(message) => self.warn(message, sink),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::build::runtime_stacks::RuntimeStacks;
    use memsampler_facts::runtime::{Callsite, RaisedEvent, Value};
    use memsampler_recording::Recording;

    fn builder_after(facts: impl IntoIterator<Item = RuntimeFact>) -> RecordingBuilder {
        let mut builder = RecordingBuilder::new(Default::default(), RuntimeStacks::default());
        let mut sink = Recording::default();
        facts.into_iter().for_each(|fact| builder.apply_runtime_fact(fact, &mut sink));
        builder
    }

    #[test]
    fn an_empty_value_takes_a_setting_back() {
        let facts =
            [("a", "1"), ("b", "2"), ("a", "")].map(|(key, value)| RuntimeFact::Setting(key.into(), value.into()));
        assert_eq!(builder_after(facts).description.settings, [Label::new("b", "2")]);
    }

    #[test]
    fn collections_and_finalizer_runs_past_the_limit_are_counted() {
        let pair = |_| [RuntimeFact::Collected(Default::default()), RuntimeFact::Finalizers(Default::default())];
        assert_eq!(builder_after((0..=MAX_TIMELINE_ENTRIES / 2).flat_map(pair)).quality.lost_runtime_events, 2);
    }

    #[test]
    fn payloads_past_the_limit_are_counted() {
        let event = |_| {
            let callsite = Callsite { thread: 1, stack: Default::default(), is_whole: true };
            let fields = vec![("text".into(), Value::Text("x".repeat(1024)))];
            RuntimeFact::Raised(Box::new(RaisedEvent {
                time: 1,
                callsite,
                provider: "a".into(),
                name: "b".into(),
                fields,
            }))
        };
        let RecordingBuilder { timeline, quality, .. } = builder_after((0..200).map(event));
        assert!((100..=128).contains(&timeline.events.len()));
        assert_eq!(timeline.events.len() as u64 + quality.unstored_events, 200);
    }
}
