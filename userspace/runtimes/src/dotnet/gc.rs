//! The live session that follows garbage collections and finalizers.

mod events;
mod timeline;

use std::sync::Arc;

use super::RUNTIME_PROVIDER;
use super::commands::{Provider, Tracing};
use super::order::TimeOrder;
use super::session::Handler;
use crate::nettrace::Event;
use crate::queue::Queue;
use events::GcEvent;
use timeline::Timeline;

const GC_KEYWORD: u64 = 0x1;

/// A session apart from the one for names, whose level would bring an event for every 100 KB allocated.
pub(super) const TRACING: Tracing = Tracing {
    providers: &[Provider { name: RUNTIME_PROVIDER, keywords: GC_KEYWORD, level: 4, events: events::IDS }],
    stacks: false,
    // Every thread that starts a collection takes 100 KB of this until the next batch is sent.
    buffer_megabytes: 16,
    rundown_keywords: 0,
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
        let is_wanted = event.metadata.provider == RUNTIME_PROVIDER;
        let decoded = is_wanted.then(|| events::decode(event, pointer_size)).flatten();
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
