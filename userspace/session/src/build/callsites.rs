//! Charges managed allocations and events to the stacks that the runtime took.

use memsampler_facts::FrameKind;
use memsampler_facts::runtime::{Allocations, Callsite, RaisedEvent};
use memsampler_model::Origin;
use memsampler_recording::notes;
use memsampler_recording::schema::{Event, Label};

use super::builder::RecordingBuilder;
use super::origins::Origins;
use super::runtime_stacks::label;
use crate::sink::Sink;

/// The payloads that one interval may store, which keeps an hour's recording readable. The counts stay exact.
const MAX_STORED_BYTES: usize = 128 << 10;

impl RecordingBuilder {
    /// The callsite's stack, and the origin that has `leaf` on top of it, for what happened between two times.
    fn origin_at(
        &mut self,
        callsite: &Callsite,
        (since, time): (u64, u64),
        leaf: &str,
        mut labels: Vec<Label>,
    ) -> (u32, Origin) {
        let Origins { symbolizer, code, .. } = &mut self.origins;
        let root = if callsite.is_whole { 0 } else { symbolizer.catalog.push(0, FrameKind::Note, notes::TRUNCATED) };
        let caller = symbolizer.user_stack(code, root, &self.runtime_stacks.raw_stack(callsite), time);
        self.quality.samples += 1;
        self.quality.truncated_stacks += u64::from(!callsite.is_whole);
        let thread = self.runtime_stacks.thread(callsite.thread);
        labels.extend(thread.map(|thread| Label::new("thread", &thread.name)));
        let stack = symbolizer.catalog.push(caller, FrameKind::Data, leaf);
        let labels = symbolizer.catalog.label_set(labels);
        (caller, Origin { stack, labels: self.with_spans(labels, callsite.thread, since, time) })
    }

    pub(crate) fn add_objects(&mut self, objects: &Allocations) {
        let Allocations { since, time, ref callsite, ref type_name, heap, estimate } = *objects;
        let labels = vec![Label::new("type", &**type_name), Label::new("heap", heap)];
        let (_, origin) = self.origin_at(callsite, (since, time), type_name, labels);
        self.model.add_objects(time, origin, estimate);
    }

    pub(crate) fn add_event(&mut self, event: RaisedEvent, sink: &mut dyn Sink) {
        let RaisedEvent { time, callsite, provider, name, fields } = event;
        self.runtime_stacks.silent_providers.retain(|silent| !silent.eq_ignore_ascii_case(&provider));
        let labels = vec![Label::new("event", &name), Label::new("provider", &provider)];
        let (stack, origin) = self.origin_at(&callsite, (time, time), &format!("{provider}/{name}"), labels);
        self.model.add_event(time, origin);

        let thread = self.runtime_stacks.thread(callsite.thread);
        let time = time.saturating_sub(self.start);
        let tid = thread.map_or(callsite.thread, |thread| thread.tid);
        let fields = fields.into_iter().map(label).collect();
        let event = Event { time, provider, name, tid, stack, label_set: origin.labels, fields, ..Event::default() };
        if sink.is_tracing() {
            self.write_definitions(sink);
            sink.event(event);
        } else if self.stored_payload_bytes < MAX_STORED_BYTES {
            self.stored_payload_bytes += prost::Message::encoded_len(&event);
            self.timeline.events.push(event);
        } else {
            self.quality.unstored_events += 1;
        }
    }
}
