//! The facts that wait for the consumer. A producer never blocks here, since the target would block behind it.

use std::sync::Mutex;

use memsampler_facts::runtime::RuntimeFact;
use memsampler_process::lock;

pub(crate) const CAPACITY: usize = 32 << 20;
/// Further room for the rare facts that explain the others.
const RESERVE: usize = 1 << 20;

pub(crate) struct Queue {
    capacity: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    facts: Vec<RuntimeFact>,
    bytes: usize,
    lost: u64,
    /// How often names have been missed, ever.
    gaps: u64,
    has_unreported_gap: bool,
    has_spans: bool,
    /// Spans are counted apart from `bytes`, so that a flood of them cannot crowd out other facts.
    span_bytes: usize,
}

impl Queue {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, state: Mutex::default() }
    }

    /// Drops and counts the fact if there is no room.
    pub fn push(&self, fact: RuntimeFact) {
        use RuntimeFact::*;
        let limit = match &fact {
            // Spans must never be dropped, so their reader asks for room before it reads the ring.
            Spans(_) => {
                let mut state = lock(&self.state);
                state.span_bytes += size_of::<RuntimeFact>() + fact.weight();
                return state.facts.push(fact);
            }
            CodeLoaded(_) | CodeUpdate(_) | CodeLines(_) | Collected(_) | CodeUnloaded { .. } | Finalizers(_) => {
                self.capacity
            }
            // These may flood, and must leave room for the names that they need.
            Allocated(_) | Raised(_) => self.capacity / 2,
            Identified(_)
            | Warning(_)
            | Setting(..)
            | NamesComplete(_)
            | CollectionsFollowed
            | Lost(_)
            | DiagnosticsOverhead { .. } => self.capacity + RESERVE,
        };
        let mut state = lock(&self.state);
        let bytes = state.bytes + size_of::<RuntimeFact>() + fact.weight();
        if bytes <= limit {
            state.bytes = bytes;
            state.facts.push(fact);
        } else {
            let events = if let Allocated(objects) = &fact { objects.estimate.samples } else { 1 };
            state.lost = state.lost.saturating_add(events.into());
            if matches!(fact, CodeLoaded(_) | CodeUnloaded { .. }) {
                state.add_gap();
            }
        }
    }

    pub fn count_lost(&self, events: u64) {
        let mut state = lock(&self.state);
        state.lost = state.lost.saturating_add(events);
    }

    /// Notes that some code may have been loaded or unloaded without being reported.
    pub fn add_gap(&self) {
        lock(&self.state).add_gap();
    }

    pub fn gaps(&self) -> u64 {
        lock(&self.state).gaps
    }

    /// Reports that all code has a name, unless there was a gap after [`Self::gaps`] gave `gaps_before`.
    pub fn complete_names(&self, gaps_before: u64) {
        let mut state = lock(&self.state);
        if state.gaps == gaps_before && state.bytes <= self.capacity + RESERVE {
            state.report_gap();
            state.bytes += size_of::<RuntimeFact>();
            state.facts.push(RuntimeFact::NamesComplete(true));
        }
    }

    /// Whether a source that can wait, such as a file, should do so.
    pub fn is_backlogged(&self) -> bool {
        lock(&self.state).bytes > self.capacity / 4
    }

    /// Notes that the process has spans. Each sample then needs its own time, so that it gets the right labels.
    pub fn expect_spans(&self) {
        lock(&self.state).has_spans = true;
    }

    pub fn has_spans(&self) -> bool {
        lock(&self.state).has_spans
    }

    pub fn can_take_spans(&self) -> bool {
        lock(&self.state).span_bytes < self.capacity / 2
    }

    pub fn drain(&self) -> Vec<RuntimeFact> {
        let mut state = lock(&self.state);
        if let lost @ 1.. = std::mem::take(&mut state.lost) {
            state.facts.push(RuntimeFact::Lost(lost));
        }
        state.report_gap();
        state.bytes = 0;
        state.span_bytes = 0;
        std::mem::take(&mut state.facts)
    }
}

impl State {
    fn add_gap(&mut self) {
        self.gaps += 1;
        self.has_unreported_gap = true;
    }

    fn report_gap(&mut self) {
        if std::mem::take(&mut self.has_unreported_gap) {
            self.facts.push(RuntimeFact::NamesComplete(false));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use RuntimeFact::*;

    #[test]
    fn a_full_queue_counts_what_it_drops_and_still_takes_warnings() {
        let queue = Queue::new(2 * size_of::<RuntimeFact>());
        let unloaded = |start| CodeUnloaded { time: 1, start };
        (0..5).for_each(|start| queue.push(unloaded(start)));
        queue.push(Warning("why".into()));
        queue.complete_names(0);
        assert_eq!(queue.drain(), [unloaded(0), unloaded(1), Warning("why".into()), Lost(3), NamesComplete(false)]);
        queue.push(unloaded(5));
        assert_eq!(queue.drain(), [unloaded(5)]);
    }

    #[test]
    fn a_later_rundown_closes_a_gap() {
        let queue = Queue::new(CAPACITY);
        queue.add_gap();
        queue.complete_names(queue.gaps());
        assert_eq!(queue.drain(), [NamesComplete(false), NamesComplete(true)]);
    }
}
