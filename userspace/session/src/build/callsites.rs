//! Charges managed allocations and events to the stacks that the runtime took.

use std::sync::Arc;

use memsampler_facts::FrameKind;
use memsampler_facts::runtime::{Allocations, Callsite, Estimate, RaisedEvent};
use memsampler_model::Origin;
use memsampler_recording::notes;
use memsampler_recording::schema::{Event, Label};
use memsampler_unwind::RawStack;
use rustc_hash::FxHashMap;

use super::builder::RecordingBuilder;
use super::native_frames::{self, CalledBy};
use super::origins::Origins;
use super::runtime_stacks::label;
use crate::sink::Sink;

/// The payloads that one interval may store, which keeps an hour's recording readable. The counts stay exact.
const MAX_STORED_BYTES: usize = 128 << 10;

impl RecordingBuilder {
    /// The callsite's stack, with the native frames of `copy`, which a probe took at the same moment.
    fn stack_at(&mut self, callsite: &Callsite, copy: Option<&RawStack>, time: u64) -> u32 {
        let Origins { symbolizer, code, .. } = &mut self.origins;
        let root = if callsite.is_whole { 0 } else { symbolizer.catalog.push(0, FrameKind::Note, notes::TRUNCATED) };
        let mut managed = self.runtime_stacks.raw_stack(callsite);
        let managed_only = symbolizer.user_stack(code, root, &managed, time);
        // Behind an inlined P/Invoke the runtime lists the one native frame that called the callback, and not the others.
        managed.frames.dedup_by(|caller, callee| code.native_mapping(*caller).is_some() && code.is_callback(*callee));
        let is_callback: Vec<bool> = managed.frames.iter().map(|&frame| code.is_callback(frame)).collect();
        let native_file = |frame| code.native_mapping(frame).map(|mapping| mapping.file);
        let callers = native_frames::callers(&managed, &is_callback, copy, native_file);
        if callers.iter().all(|&caller| caller == CalledBy::Managed) {
            return managed_only;
        }
        self.runtime_stacks.has_met_native_code = true;
        let mut stack = root;
        for (&frame, caller) in managed.frames.iter().zip(callers).rev() {
            let mut frames = vec![frame];
            match caller {
                CalledBy::Managed => {}
                CalledBy::Native(native) => frames.extend(native),
                CalledBy::UnknownNative => stack = symbolizer.catalog.push(stack, FrameKind::Note, notes::NATIVE_CODE),
            }
            stack = symbolizer.user_stack(code, stack, &RawStack { frames, whole: true }, time);
        }
        stack
    }

    /// The callsite's stack, and the origin that has `leaf` on top of it, for what happened between two times.
    fn origin_at(
        &mut self,
        callsite: &Callsite,
        copy: Option<&RawStack>,
        (since, time): (u64, u64),
        leaf: &str,
        mut labels: Vec<Label>,
    ) -> (u32, Origin) {
        let caller = self.stack_at(callsite, copy, time);
        self.quality.samples += 1;
        self.quality.truncated_stacks += u64::from(!callsite.is_whole);
        let thread = self.runtime_stacks.thread(callsite.thread);
        labels.extend(thread.map(|thread| Label::new("thread", &thread.name)));
        let catalog = &mut self.origins.symbolizer.catalog;
        let stack = catalog.push(caller, FrameKind::Data, leaf);
        let labels = catalog.label_set(labels);
        (caller, Origin { stack, labels: self.with_spans(labels, callsite.thread, since, time) })
    }

    pub(crate) fn add_objects(&mut self, objects: &Allocations) {
        let Allocations { since, time, ref callsite, ref type_name, heap, .. } = *objects;
        for (copy, estimate) in self.split_by_copy(objects) {
            let labels = vec![Label::new("type", &**type_name), Label::new("heap", heap)];
            let (_, origin) = self.origin_at(callsite, copy.as_deref(), (since, time), type_name, labels);
            self.model.add_objects(time, origin, estimate);
        }
    }

    /// Sums the samples by the stack that a probe copied for each, since their native frames may differ.
    fn split_by_copy(&mut self, objects: &Allocations) -> Vec<(Option<Arc<RawStack>>, Estimate)> {
        if objects.samples.is_empty() {
            return vec![(None, objects.estimate)];
        }
        let mut sums = FxHashMap::<_, Estimate>::default();
        for &(time, estimate) in &objects.samples {
            *sums.entry(self.runtime_stacks.walks.take(objects.callsite.thread, time)).or_default() += estimate;
        }
        sums.into_iter().collect()
    }

    pub(crate) fn add_event(&mut self, event: RaisedEvent, sink: &mut dyn Sink) {
        let RaisedEvent { time, callsite, provider, name, fields } = event;
        self.runtime_stacks.silent_providers.retain(|silent| !silent.eq_ignore_ascii_case(&provider));
        let labels = vec![Label::new("event", &name), Label::new("provider", &provider)];
        let copy = self.runtime_stacks.walks.take(callsite.thread, time);
        let leaf = format!("{provider}/{name}");
        let (stack, origin) = self.origin_at(&callsite, copy.as_deref(), (time, time), &leaf, labels);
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
