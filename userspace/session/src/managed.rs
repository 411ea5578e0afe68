//! Charges managed allocations and events to the stacks that the runtime took.

use std::sync::Arc;

use memsampler_facts::runtime::{Allocations, Callsite, RaisedEvent, Value};
use memsampler_facts::{FrameKind, RangeMap};
use memsampler_model::Origin;
use memsampler_process::Process;
use memsampler_recording::notes;
use memsampler_recording::schema::{Event, Label};
use memsampler_unwind::{Image, RawFrame, RawStack};

use crate::Sink;
use crate::journal::Journal;
use crate::origins::Origins;
use crate::thread_names::{Thread, ThreadNames};

/// Of payloads in each interval, which keeps an hour's recording readable. The counts stay exact.
const MAX_STORED_BYTES: usize = 128 << 10;

/// What it takes to place a runtime's stacks. A trace from a file has no process.
#[derive(Default)]
pub(crate) struct Managed {
    threads: Option<ThreadNames>,
    /// By the unwinder's numbers.
    images: RangeMap<u32>,
    image_count: u32,
    /// Providers that were asked for, and have not been heard.
    silent: Vec<String>,
    pub(crate) stored_bytes: usize,
}

impl Managed {
    pub(crate) fn of(process: &Arc<Process>, providers: Vec<String>) -> Self {
        Self { threads: Some(ThreadNames::new(process.clone())), silent: providers, ..Self::default() }
    }

    pub(crate) fn add_images(&mut self, images: &[Arc<Image>]) {
        for image in images {
            self.images.insert(image.mapping.start..image.mapping.end, self.image_count);
            self.image_count += 1;
        }
    }

    /// By the id that the process itself sees.
    pub(crate) fn thread(&mut self, own_tid: u32) -> Option<&Thread> {
        self.threads.as_mut()?.find(own_tid)
    }

    /// A warning for each provider that has been silent until now.
    pub(crate) fn silences(&self) -> impl Iterator<Item = String> {
        self.silent.iter().map(|provider| {
            format!(
                "no event has come from {provider}; check that the process runs .NET, that this is the EventSource's exact \
                 name, and that the keywords and level let its events through"
            )
        })
    }

    fn raw_stack(&self, callsite: &Callsite) -> RawStack {
        let frame = |return_address: &u64| {
            let address = return_address.wrapping_sub(1);
            RawFrame { address, image: self.images.get(address).map(|(_, &number)| number) }
        };
        RawStack { frames: callsite.stack.iter().map(frame).collect(), whole: callsite.is_whole }
    }
}

pub(crate) fn label((key, value): (String, Value)) -> Label {
    match value {
        Value::Number(number) => Label { key, text: String::new(), number: Some(number) },
        Value::Text(text) => Label::new(key, text),
    }
}

impl Journal {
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
        let caller = symbolizer.user_stack(code, root, &self.managed.raw_stack(callsite), time);
        self.quality.samples += 1;
        self.quality.truncated_stacks += u64::from(!callsite.is_whole);
        let thread = self.managed.thread(callsite.thread);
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

    pub(crate) fn add_event(&mut self, event: RaisedEvent, sink: &mut impl Sink) {
        let RaisedEvent { time, callsite, provider, name, fields } = event;
        self.managed.silent.retain(|silent| !silent.eq_ignore_ascii_case(&provider));
        let labels = vec![Label::new("event", &name), Label::new("provider", &provider)];
        let (stack, origin) = self.origin_at(&callsite, (time, time), &format!("{provider}/{name}"), labels);
        self.model.add_event(time, origin);

        let thread = self.managed.thread(callsite.thread);
        let time = time.saturating_sub(self.start);
        let tid = thread.map_or(callsite.thread, |thread| thread.tid);
        let fields = fields.into_iter().map(label).collect();
        let event = Event { time, provider, name, tid, stack, label_set: origin.labels, fields, ..Event::default() };
        if sink.is_tracing() {
            self.write_definitions(sink);
            sink.event(event);
        } else if self.managed.stored_bytes < MAX_STORED_BYTES {
            self.managed.stored_bytes += prost::Message::encoded_len(&event);
            self.timeline.events.push(event);
        } else {
            self.quality.unstored_events += 1;
        }
    }
}
