//! Gives names and labels to the stacks that the kernel side took.

use memsampler_facts::Change;
use memsampler_model::Origin;
use memsampler_recording::schema::{Event, Label};

use super::Pipeline;
use crate::build::origins::Origins;
use crate::ingest::finalizer::FinalizerSample;
use crate::ingest::input::UnwoundCaller;
use crate::sink::{Sink, TracedCall};

impl Pipeline {
    pub(super) fn apply_finalizer_sample(&mut self, sample: &FinalizerSample) {
        self.builder.model.finalizer_thread = Some(sample.tid);
        let Origins { symbolizer, code, .. } = &mut self.builder.origins;
        let is_idle = !code.is_managed(&sample.stack);
        // A broken stack without managed frames says nothing.
        if is_idle && (!sample.stack.whole || self.is_finalizer_idle) {
            return;
        }
        self.is_finalizer_idle = is_idle;
        let stack = if is_idle { 0 } else { symbolizer.user_stack(code, 0, &sample.stack, sample.time) };
        let number =
            |key: &str, number: u64| Label { key: key.to_owned(), text: String::new(), number: Some(number as i64) };
        let fields = vec![number("runs", sample.runs), number("asleep", sample.is_asleep.into())];
        let time = self.builder.relative(sample.time);
        let name = Event::FINALIZER_SEEN.to_owned();
        self.builder.timeline.events.push(Event { time, name, tid: sample.tid, stack, fields, ..Event::default() });
    }

    pub(super) fn origin(&mut self, time: u64, change: &Change, caller: &UnwoundCaller, sink: &mut dyn Sink) -> Origin {
        let is_ring = match change {
            Change::Touched { address, .. } => self.builder.spans.history.is_in_ring(*address),
            Change::Mapped { range, .. } => {
                change.may_map_span_ring() && self.builder.spans.history.is_in_ring(range.start)
            }
            _ => false,
        };
        let mut origin = self.builder.origins.of_caller(caller, change, time, self.follow.min_size, is_ring);
        if !is_ring {
            origin.labels = self.builder.with_spans(origin.labels, caller.own_tid, time, time);
        }
        if let Some(stack) = &caller.stack {
            self.builder.quality.samples += 1;
            self.builder.quality.truncated_stacks += u64::from(!stack.whole);
        }
        let UnwoundCaller { tid, function, bytes, .. } = *caller;
        if !self.follow.lifetimes && bytes >= self.follow.min_size {
            self.builder.write_definitions(sink);
            let time = self.builder.relative(time);
            let thread_name = caller.thread_name();
            sink.call(TracedCall { time, tid, thread_name, function, bytes, stack: origin.stack });
        }
        origin
    }
}
