//! Gives names and labels to the stacks that the kernel side took.

use memsampler_facts::Change;
use memsampler_model::Origin;
use memsampler_recording::schema::{Event, Label};

use super::Pipeline;
use crate::collector::Unwound;
use crate::finalizer::Look;
use crate::origins::{self, Origins};
use crate::{Sink, TracedCall};

impl Pipeline {
    pub(super) fn apply_look(&mut self, look: &Look) {
        self.journal.model.finalizer_thread = Some(look.tid);
        let Origins { symbolizer, code, .. } = &mut self.journal.origins;
        let is_idle = !code.is_managed(&look.stack);
        // A broken stack without managed frames says nothing.
        if is_idle && (!look.stack.whole || self.is_finalizer_idle) {
            return;
        }
        self.is_finalizer_idle = is_idle;
        let stack = if is_idle { 0 } else { symbolizer.user_stack(code, 0, &look.stack, look.time) };
        let number =
            |key: &str, number: u64| Label { key: key.to_owned(), text: String::new(), number: Some(number as i64) };
        let fields = vec![number("runs", look.runs), number("asleep", look.is_asleep.into())];
        let time = self.journal.relative(look.time);
        let name = Event::FINALIZER_SEEN.to_owned();
        self.journal.timeline.events.push(Event { time, name, tid: look.tid, stack, fields, ..Event::default() });
    }

    pub(super) fn origin(&mut self, time: u64, change: &Change, caller: &Unwound, sink: &mut impl Sink) -> Origin {
        let is_ring = match change {
            Change::Touched { address, .. } => self.journal.spans.history.is_in_ring(*address),
            Change::Mapped { span, .. } => {
                change.may_map_span_ring() && self.journal.spans.history.is_in_ring(span.start)
            }
            _ => false,
        };
        let mut origin = self.journal.origins.of_caller(caller, change, time, self.follow.min_size, is_ring);
        if !is_ring {
            origin.labels = self.journal.with_spans(origin.labels, caller.own_tid, time, time);
        }
        if let Some(stack) = &caller.stack {
            self.journal.quality.samples += 1;
            self.journal.quality.truncated_stacks += u64::from(!stack.whole);
        }
        let Unwound { tid, function, bytes, .. } = *caller;
        if !self.follow.lifetimes && bytes >= self.follow.min_size {
            self.journal.write_definitions(sink);
            let time = self.journal.relative(time);
            let thread_name = origins::thread_name(&caller.thread_name);
            sink.call(TracedCall { time, tid, thread_name, function, bytes, stack: origin.stack });
        }
        origin
    }
}
