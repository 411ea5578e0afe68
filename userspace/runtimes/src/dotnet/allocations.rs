//! The live session that follows managed allocations, by whichever of three events the runtime has.

use std::sync::Arc;

use memsampler_facts::MILLISECOND;
use memsampler_facts::runtime::{Allocations, Callsite, Estimate, RuntimeFact};
use memsampler_facts::text::shortened;
use rustc_hash::FxHashMap;

use super::commands::Provider;
use super::heap::Types;
use super::names::{self, UNKNOWN_TYPE};
use super::providers::{GC_KEYWORD, RUNTIME_PROVIDER};
use super::session::Handler;
use crate::api::cursor::Cursor;
use crate::api::options::AllocationDetail;
use crate::api::queue::Queue;
use crate::dotnet::nettrace::Event;

const TICK: u32 = 10;
const OBJECTS_OFTEN: u32 = 20;
const OBJECTS_RARELY: u32 = 32;
const SAMPLE: u32 = 303;

const SAMPLE_KEYWORD: u64 = 0x800_0000_0000;
/// The keywords for the high and the low rate together make the runtime report every object. The other two keywords
/// bring the names of types.
const EVERY_KEYWORDS: u64 = 0x20_0000 | 0x200_0000 | 0x8_0000 | 0x100_0000;

/// The mean distance between samples, in bytes.
const SAMPLE_DISTANCE: f64 = 102_400.0;
const LARGE_OBJECT: u64 = 85_000;
/// Allocations with the same callsite, type and heap are summed for this long, or until there are `MAX_HELD` sums.
const MAX_HELD_TIME: u64 = 100 * MILLISECOND;
/// A sum gets a span's labels only if all of it lies in that span. So in a process with spans, samples are not summed
/// at all, and the far denser stream of every object is summed only for this long.
const MAX_HELD_AMID_SPANS: u64 = MILLISECOND / 5;
const MAX_HELD: usize = 4096;
const MAX_HELD_SAMPLES: usize = 1 << 16;
const MAX_TYPE_NAMES: usize = 1 << 14;

impl AllocationDetail {
    pub(super) fn provider(self, major_version: u32) -> Provider<'static> {
        let (keywords, level, events): (_, _, &[u32]) = match self {
            Self::Every => (EVERY_KEYWORDS, 4, &[Types::EVENT, OBJECTS_OFTEN, OBJECTS_RARELY]),
            Self::Sampled if major_version >= 10 => (SAMPLE_KEYWORD, 4, &[SAMPLE]),
            Self::Sampled => (GC_KEYWORD, 5, &[TICK]),
        };
        Provider { name: RUNTIME_PROVIDER, keywords, level, events }
    }

    pub(super) fn buffer_megabytes(self) -> u32 {
        if self == Self::Every { 512 } else { 32 }
    }
}

/// A stream may hold several kinds of allocation event, each of which accounts for all allocations, so only one kind is
/// used. Later variants are more accurate, and take precedence.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum EventKind {
    Ticks,
    Samples,
    Objects,
}

/// A callsite, a type and a heap.
type Key = (Callsite, Arc<str>, &'static str);

struct Sum {
    /// The times of its earliest and its latest event.
    since: u64,
    time: u64,
    estimate: Estimate,
    samples: Vec<(u64, Estimate)>,
}

pub(super) struct LiveAllocations {
    queue: Arc<Queue>,
    event_kind: EventKind,
    types: Types,
    type_names: FxHashMap<String, Arc<str>>,
    /// The sums that are not yet reported.
    held: FxHashMap<Key, Sum>,
    held_samples: usize,
    held_until: u64,
}

/// Estimates allocations from a tick. The runtime sends one for the object that crosses each 100 KB of allocation, and
/// it stands for all bytes since the previous tick.
fn of_tick(bytes: u64, size: Option<u64>) -> Estimate {
    let bytes = bytes as f64;
    let size = size.filter(|&size| size > 0).map(|size| size as f64);
    let variance = bytes * (bytes - size.unwrap_or(0.0)).max(0.0);
    Estimate { bytes, objects: size.map_or(0.0, |size| bytes / size), samples: 1, variance }
}

/// Estimates allocations from a sampled object. Each byte is equally likely to be sampled, so the object's size is
/// divided by the probability that at least one of its bytes is chosen.
fn of_sample(size: u64) -> Estimate {
    let size = size.max(1) as f64;
    let chance = -(size * (-1.0 / SAMPLE_DISTANCE).ln_1p()).exp_m1();
    let bytes = size / chance;
    Estimate { bytes, objects: 1.0 / chance, samples: 1, variance: bytes * bytes * (1.0 - chance) }
}

fn heap(kind: u32) -> &'static str {
    match kind {
        0 => "small",
        1 => "large",
        _ => "pinned",
    }
}

impl LiveAllocations {
    pub fn new(queue: Arc<Queue>) -> Self {
        Self {
            queue,
            event_kind: EventKind::Ticks,
            types: Types::default(),
            type_names: FxHashMap::default(),
            held: FxHashMap::default(),
            held_samples: 0,
            held_until: 0,
        }
    }

    fn type_name(&mut self, spelling: String) -> Arc<str> {
        if self.type_names.len() >= MAX_TYPE_NAMES {
            self.type_names.clear();
        }
        let name = |spelling: &String| {
            if spelling.is_empty() { UNKNOWN_TYPE.into() } else { names::type_name(spelling).into() }
        };
        Arc::clone(self.type_names.entry(shortened(spelling)).or_insert_with_key(name))
    }

    fn decode(&mut self, payload: &[u8], pointer_size: usize) -> Option<(Arc<str>, &'static str, Estimate)> {
        let mut fields = Cursor::new(payload);
        Some(match self.event_kind {
            EventKind::Ticks => {
                let _short_bytes = fields.u32()?;
                let kind = fields.u32()?;
                let _instance = fields.u16()?;
                let bytes = fields.u64()?;
                let name = fields.skip(pointer_size)?.string()?;
                let size = fields.skip(4 + pointer_size).and_then(Cursor::u64);
                (self.type_name(name), heap(kind), of_tick(bytes, size))
            }
            EventKind::Samples => {
                let kind = fields.u32()?;
                let name = fields.skip(2 + pointer_size)?.string()?;
                (self.type_name(name), heap(kind), of_sample(fields.skip(pointer_size)?.u64()?))
            }
            EventKind::Objects => {
                let id = fields.skip(pointer_size)?.pointer(pointer_size)?;
                let objects = fields.u32()?;
                let bytes = fields.u64()?;
                // These events do not name the heap.
                let is_large = bytes / u64::from(objects.max(1)) >= LARGE_OBJECT;
                let estimate = Estimate { bytes: bytes as f64, objects: objects.into(), samples: 1, variance: 0.0 };
                (self.types.name(id).unwrap_or(UNKNOWN_TYPE).into(), heap(is_large.into()), estimate)
            }
        })
    }
}

impl Handler for LiveAllocations {
    fn event(&mut self, event: &Event, time: u64, pointer_size: usize) {
        let event_kind = match event.metadata.event_id {
            _ if event.metadata.provider != RUNTIME_PROVIDER => return,
            Types::EVENT => return self.types.add(event.payload).unwrap_or_else(|| self.lost(1)),
            TICK => EventKind::Ticks,
            SAMPLE => EventKind::Samples,
            OBJECTS_OFTEN | OBJECTS_RARELY => EventKind::Objects,
            _ => return,
        };
        if event_kind < self.event_kind {
            return;
        }
        self.event_kind = event_kind;
        let Some((type_name, heap, estimate)) = self.decode(event.payload, pointer_size) else { return self.lost(1) };
        if self.held.len() >= MAX_HELD || self.held_samples >= MAX_HELD_SAMPLES || time > self.held_until {
            self.caught_up();
            self.held_until = match event_kind {
                _ if !self.queue.has_spans() => time.saturating_add(MAX_HELD_TIME),
                EventKind::Objects => time.saturating_add(MAX_HELD_AMID_SPANS),
                EventKind::Ticks | EventKind::Samples => 0,
            };
        }
        let held = self.held.entry((event.callsite(), type_name, heap));
        let sum = held.or_insert(Sum { since: time, time, estimate: Estimate::default(), samples: Vec::new() });
        sum.since = time.min(sum.since);
        sum.time = time.max(sum.time);
        sum.estimate += estimate;
        // Samples with the same managed frames may have different native ones, which are found by their times.
        if event_kind != EventKind::Objects {
            sum.samples.push((time, estimate));
            self.held_samples += 1;
        }
    }

    fn caught_up(&mut self) {
        self.held_samples = 0;
        for ((callsite, type_name, heap), Sum { since, time, estimate, samples }) in self.held.drain() {
            self.queue.push(RuntimeFact::Allocated(Box::new(Allocations {
                since,
                time,
                callsite,
                type_name,
                heap,
                estimate,
                samples,
            })));
        }
    }

    fn lost(&mut self, events: u64) {
        self.queue.count_lost(events);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_times_its_chance_is_the_object() {
        for size in [24, 8000, 102_400, 5_000_000] {
            let chance = 1.0 - (1.0 - 1.0 / SAMPLE_DISTANCE).powi(size);
            let Estimate { bytes, objects, .. } = of_sample(size as u64);
            assert!((bytes * chance / f64::from(size) - 1.0).abs() < 1e-6 && (objects * chance - 1.0).abs() < 1e-6);
        }
        assert!(of_sample(5_000_000).variance < 1.0);
    }
}
