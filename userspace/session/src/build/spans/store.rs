//! Adds the program's own spans and events to the recording.

use std::sync::Arc;

use memsampler_facts::FrameKind;
use memsampler_facts::runtime::Value;
use memsampler_facts::spans::{Action, EventType, OpenSpan, RingUpdate, Step};
use memsampler_model::Origin;
use memsampler_recording::schema::{Event, Label};
use rustc_hash::FxHashMap;

use super::state::PastSpan;
use crate::build::builder::RecordingBuilder;
use crate::build::runtime_stacks::label;
use crate::sink::Sink;

/// The most span ends and events that may wait to be processed. Further ones are counted as lost.
const MAX_WAITING: usize = 1 << 19;

fn fields(kind: &EventType, values: &[Value]) -> Vec<Label> {
    kind.keys.iter().cloned().zip(values.iter().cloned()).map(label).collect()
}

impl RecordingBuilder {
    pub(crate) fn add_ring_update(&mut self, update: RingUpdate) {
        self.spans.history.add(&update);
        if self.start == 0 {
            return;
        }
        if update.is_one_of_many {
            self.spans.spans.make_small();
            self.spans.events.make_small();
        }
        let mut lost = update.lost;
        let mut thread = 0;
        let is_wanted = |step: &Step| matches!(step.action, Action::Ended(_) | Action::Raised(..));
        for step in update.steps.into_iter().filter(|step| is_wanted(step) && step.time > self.start) {
            // Look the thread up now, since it may have exited by the time that the step is processed.
            if std::mem::replace(&mut thread, step.thread) != step.thread {
                self.runtime_stacks.thread(thread);
            }
            if self.spans.waiting.len() < MAX_WAITING {
                self.spans.waiting.push_back((update.ring, step));
            } else {
                lost += 1;
            }
        }
        if self.spans.history.rings() > 1 {
            self.spans.waiting.make_contiguous().sort_by_key(|(_, step)| step.time);
        }
        self.quality.lost_span_records = self.quality.lost_span_records.saturating_add(lost);
    }

    /// Extends the set `labels` with the labels of the spans that `thread` was in from `since` until `time`.
    pub(crate) fn with_spans(&mut self, labels: u32, thread: u32, since: u64, time: u64) -> u32 {
        let Some(innermost) = self.spans.history.spans_of(thread, since, time, None) else {
            self.quality.unlabelled_samples += 1;
            return labels;
        };
        self.label_with(labels, innermost.iter().flat_map(OpenSpan::outwards))
    }

    fn label_with<'a>(&mut self, labels: u32, spans: impl Iterator<Item = &'a Arc<OpenSpan>>) -> u32 {
        let (set, is_whole) = self.spans.labeller.extend(&mut self.origins.symbolizer.catalog, labels, spans);
        self.quality.dropped_labels += u64::from(!is_whole);
        set
    }

    /// Enters the spans that have ended by `time` and the events up to it, and writes the intervals before it.
    pub(crate) fn pass_time(&mut self, time: u64, sink: &mut dyn Sink) {
        while self.spans.waiting.front().is_some_and(|(_, step)| step.time <= time) {
            let Some((ring, step)) = self.spans.waiting.pop_front() else { break };
            self.close_intervals(step.time, sink);
            match step.action {
                Action::Ended(span) => self.add_span(ring, step.thread, span, step.time, false),
                _ => self.add_own_event(step, sink),
            }
        }
        for (ring, thread, innermost, end) in self.spans.history.pass(time) {
            let end = self.description.exited.map_or(end, |exited| end.min(self.start + exited));
            innermost.outwards().for_each(|span| self.add_span(ring, thread, span.clone(), end, true));
        }
        self.close_intervals(time, sink);
    }

    fn add_span(&mut self, ring: u64, thread: u32, span: Arc<OpenSpan>, end: u64, is_unfinished: bool) {
        let others = self.spans.history.spans_of(thread, end, end, Some(ring)).unwrap_or_default();
        let group = Arc::as_ptr(&span.kind) as usize;
        let length = end.saturating_sub(span.began);
        self.spans.spans.offer(group, length, PastSpan { span, thread, end, is_unfinished, others });
        self.quality.spans += 1;
    }

    /// An event has no stack, since taking one would cost a system call.
    fn add_own_event(&mut self, step: Step, sink: &mut dyn Sink) {
        let Action::Raised(kind, _) = &step.action else { return };
        let group = Arc::as_ptr(kind) as usize;
        let (origin, _) = *self.spans.event_origins.entry((step.thread, group)).or_insert_with(|| {
            let mut labels = vec![Label::new("event", &kind.name), Label::new("provider", &kind.provider)];
            labels.extend(self.runtime_stacks.thread(step.thread).map(|thread| Label::new("thread", &thread.name)));
            let catalog = &mut self.origins.symbolizer.catalog;
            let stack = catalog.push(0, FrameKind::Data, &format!("{}/{}", kind.provider, kind.name));
            (Origin { stack, labels: catalog.label_set(labels) }, kind.clone())
        });
        let labels = self.with_spans(origin.labels, step.thread, step.time, step.time);
        self.model.add_event(step.time, Origin { labels, ..origin });
        if sink.is_tracing() {
            self.write_definitions(sink);
            if let Some(event) = self.event(&step, labels) {
                sink.event(event);
            }
        } else {
            self.spans.events.offer(group, 0, (step, labels));
        }
    }

    fn event(&mut self, step: &Step, label_set: u32) -> Option<Event> {
        let Action::Raised(kind, values) = &step.action else { return None };
        Some(Event { label_set, fields: fields(kind, values), ..self.bare_event(kind, step.thread, step.time) })
    }

    fn bare_event(&mut self, kind: &EventType, thread: u32, time: u64) -> Event {
        let provider = kind.provider.clone();
        let name = kind.name.clone();
        let tid = self.runtime_stacks.thread(thread).map_or(thread, |thread| thread.tid);
        Event { time: self.relative(time), provider, name, tid, ..Event::default() }
    }

    fn span(&mut self, past: &PastSpan) -> Event {
        let PastSpan { span, thread, end, is_unfinished, others } = past;
        let name = self.runtime_stacks.thread(*thread).map(|thread| vec![Label::new("thread", &thread.name)]);
        let labels = name.map_or(0, |name| self.origins.symbolizer.catalog.label_set(name));
        let around = others.iter().flat_map(OpenSpan::outwards).filter(|other| other.began <= span.began);
        Event {
            duration: Some(end.saturating_sub(span.began.max(self.start))),
            label_set: self.label_with(labels, span.outwards().chain(around)),
            fields: fields(&span.kind, span.values.as_deref().unwrap_or_default()),
            is_partial: *is_unfinished || span.values.is_none() || span.began < self.start,
            ..self.bare_event(&span.kind, *thread, span.began)
        }
    }

    /// Moves to the timeline as many of this interval's spans and events as there is room for.
    pub(crate) fn store_spans(&mut self) {
        let spans = self.spans.spans.take();
        let events = self.spans.events.take();
        self.quality.unstored_spans += spans.left_out;
        self.quality.unstored_events += events.left_out;
        let mut stored: Vec<Event> = spans.kept.iter().map(|span| self.span(span)).collect();
        stored.extend(events.kept.iter().filter_map(|(step, labels)| self.event(step, *labels)));
        stored.sort_by_key(|event| event.time);
        self.timeline.events.extend(stored);
        self.spans.event_origins = FxHashMap::default();
    }
}
