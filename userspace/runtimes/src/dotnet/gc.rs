//! The live session that follows garbage collections and finalizers.

mod events;
mod timeline;

use std::sync::Arc;

use super::commands::{LIVE_WRITE_TIMEOUT, Provider, Tracing};
use super::order::TimeOrder;
use super::providers::{GC_KEYWORD, RUNTIME_PROVIDER};
use super::session::Handler;
use crate::api::queue::Queue;
use crate::dotnet::nettrace::Event;
use events::GcEvent;
use timeline::Timeline;

/// The GC has its own session. At the verbose level that the session for names needs, the GC would send an event for
/// every 100 KB allocated.
pub(super) const TRACING: Tracing = Tracing {
    providers: &[Provider { name: RUNTIME_PROVIDER, keywords: GC_KEYWORD, level: 4, events: events::IDS }],
    stacks: false,
    // Every thread that starts a collection takes 100 KB of this until the next batch is sent.
    buffer_megabytes: 16,
    rundown_keywords: 0,
    write_timeout: LIVE_WRITE_TIMEOUT,
};

pub(super) struct LiveCollections {
    queue: Arc<Queue>,
    order: TimeOrder<GcEvent>,
    timeline: Timeline,
}

impl LiveCollections {
    pub fn new(queue: Arc<Queue>) -> Self {
        Self { queue, order: TimeOrder::default(), timeline: Timeline::default() }
    }
}

impl Handler for LiveCollections {
    fn event(&mut self, event: &Event, time: u64, pointer_size: usize) {
        let is_wanted = event.metadata.provider == RUNTIME_PROVIDER && events::is_of_use(event);
        let decoded = is_wanted.then(|| events::decode(event, pointer_size)).flatten();
        if is_wanted && decoded.is_none() {
            self.lost(1);
        }
        for (time, event) in self.order.add(time, event.is_sorted, decoded) {
            self.timeline.apply(time, event, &mut |fact| self.queue.push(fact));
        }
    }

    fn caught_up(&mut self) {
        for (time, event) in self.order.take_all() {
            self.timeline.apply(time, event, &mut |fact| self.queue.push(fact));
        }
    }

    fn lost(&mut self, events: u64) {
        self.queue.count_lost(events);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::trace::TraceReader;
    use crate::dotnet::nettrace::writer::{TestEvent, Writer, utf16, words};
    use memsampler_facts::runtime::RuntimeFact;

    #[test]
    fn a_damaged_event_counts_as_lost_and_one_of_no_use_does_not() {
        let cut_start = (1, words(&[7]));
        let debugger_suspends = (9, words(&[4]));
        let unknown = (35, Vec::new());
        let events = [cut_start, debugger_suspends, unknown, (39, utf16("HeapCountTuning"))];
        let mut writer = Writer::new(4);
        writer.events(&events.map(|(id, payload)| TestEvent {
            provider: RUNTIME_PROVIDER.into(),
            id,
            payload,
            ..TestEvent::default()
        }));
        let bytes = writer.finish();
        let mut replay = crate::dotnet::replay::Replay::new(&bytes[..]).unwrap();
        while replay.advance().unwrap() {}
        assert_eq!(replay.drain(), [RuntimeFact::CollectionsFollowed, RuntimeFact::Lost(1)]);
    }
}
