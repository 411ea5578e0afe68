//! Reads ranges of the heap from one object to the next.

use memsampler_facts::AddrRange;
use memsampler_process::{CachedMemory, TargetMemory};

use crate::jvm::hotspot::heap::walk::extents::{self, Extents};
use crate::jvm::hotspot::heap::walk::objects::Object;
use crate::jvm::hotspot::heap::walk::threads;
use crate::jvm::hotspot::heap::walk::tracer::Tracer;
use crate::jvm::hotspot::heap::walk::window::Window;

const WINDOW: u64 = 512 << 10;

/// How far a range has been read.
#[derive(Clone, Copy)]
struct Position {
    address: u64,
    /// Whether the end of the last object is unknown, so that the next must be searched for.
    is_lost: bool,
    unread: u64,
}

/// Reports the old objects, and returns the bytes that could not be read.
pub(super) fn report_old(tracer: &mut Tracer<'_>) -> u64 {
    let mut unread = 0;
    for range in tracer.old.clone() {
        unread += in_steps(tracer, &range, |tracer, from| {
            tracer.step(|tracer, others| {
                let window = copy(tracer, from, &range);
                scan(tracer, &window, from, &range, |tracer, object| tracer.report(&window, others, object))
            })
        });
    }
    unread
}

/// Reports the young objects that were not traced, which are dead, for as long as no collection has run.
pub(super) fn report_young(tracer: &mut Tracer<'_>) -> u64 {
    let cached = CachedMemory::new(tracer.jvm.memory, u64::MAX);
    let young = Extents::read(tracer.jvm.with(&cached), tracer.collector).unwrap_or_default().young;
    let gaps = threads::allocation_gaps(tracer.jvm, tracer.reader.oops.alignment);
    let mut unread = 0;
    for range in extents::without(&young, &gaps) {
        unread += in_steps(tracer, &range, |tracer, from| {
            let window = copy(tracer, from, &range);
            (!tracer.epochs.has_collected()).then_some(())?;
            Some(scan(tracer, &window, from, &range, |tracer, object| tracer.report_dead(&window, &cached, object)))
        });
    }
    unread
}

fn in_steps(
    tracer: &mut Tracer<'_>,
    range: &AddrRange,
    mut step: impl FnMut(&mut Tracer<'_>, Position) -> Option<Position>,
) -> u64 {
    let mut position = Position { address: range.start, is_lost: false, unread: 0 };
    while position.address < range.end && !tracer.is_stopped {
        let Some(next) = step(tracer, position) else { break };
        tracer.is_stopped |= tracer.sink.should_stop(next.address - position.address);
        position = next;
    }
    position.unread
}

fn copy<'a>(tracer: &Tracer<'a>, from: Position, range: &AddrRange) -> Window<'a> {
    Window::copy(tracer.jvm.memory, from.address, WINDOW.min(range.end - from.address))
}

/// Visits the objects that begin in one window.
fn scan(
    tracer: &mut Tracer<'_>,
    memory: &dyn TargetMemory,
    mut position: Position,
    range: &AddrRange,
    mut visit: impl FnMut(&mut Tracer<'_>, &Object),
) -> Position {
    let end = range.end.min(position.address.saturating_add(WINDOW));
    while position.address < end {
        let is_likely = !position.is_lost || begins_a_series(tracer, memory, position.address, range);
        let object = is_likely.then(|| read_within(tracer, memory, position.address, range)).flatten();
        position.is_lost = object.is_none();
        match object {
            Some(object) => {
                position.address += object.size;
                if !object.has_moved {
                    visit(tracer, &object);
                }
            }
            None => {
                position.address = position.address.saturating_add(8);
                position.unread += 8;
            }
        }
    }
    position
}

fn read_within(tracer: &mut Tracer<'_>, memory: &dyn TargetMemory, address: u64, range: &AddrRange) -> Option<Object> {
    tracer.reader.read(memory, address, tracer.sink).filter(|object| object.size <= range.end - address)
}

/// After a dead object whose class is gone, or memory in swap, data may look like a header. So this wants an unlocked
/// object of a class that has been seen, and another object right after it.
fn begins_a_series(tracer: &mut Tracer<'_>, memory: &dyn TargetMemory, address: u64, range: &AddrRange) -> bool {
    const UNLOCKED: u64 = 0b01;
    let header = tracer.reader.oops.header(memory, address);
    if !header.is_some_and(|(mark, class)| mark & 0b11 == UNLOCKED && tracer.reader.layouts.is_known(class)) {
        return false;
    }
    let Some(next) = read_within(tracer, memory, address, range).map(|object| address + object.size) else {
        return false;
    };
    next == range.end || read_within(tracer, memory, next, range).is_some()
}
