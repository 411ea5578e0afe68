//! Reports every object and root of a JVM that keeps running.
//!
//! Old objects seldom move, so they are read in the order of their addresses. Young ones move at every collection, so
//! they are traced: each is read as soon as a root or an old object is seen to refer to it. If no collection has run by
//! the end, the rest of the young generation is read in order too. ZGC's pages cannot be read in order, and all of its
//! objects are traced.

mod cleaners;
mod epochs;
mod extents;
mod layouts;
mod linear;
mod objects;
mod output;
mod roots;
mod threads;
mod tracer;
mod visited;
mod window;

use memsampler_heapgraph::sink::{HeapSink, Walk};
use memsampler_process::{CachedMemory, TargetView};

use crate::jvm::hotspot::heap::collector::Collector;
use crate::jvm::hotspot::heap::jvm::Jvm;
use crate::jvm::hotspot::heap::state::StateReader;
use epochs::Epochs;
use tracer::Tracer;

pub(super) fn walk(jvm: Jvm<'_>, state: &StateReader, target: &TargetView<'_>, sink: &mut dyn HeapSink) -> Walk {
    let Some(collector) = Collector::of(jvm) else { return Walk::default() };
    let metadata = CachedMemory::new(jvm.memory, u64::MAX);
    let epochs = Epochs::begin(jvm, collector, state, target.running.is_some());
    let Some(mut tracer) = epochs.and_then(|epochs| Tracer::new(jvm, jvm.with(&metadata), collector, epochs, sink))
    else {
        let note = format!("The objects of {} cannot be read under {}.", jvm.description.name, collector.name());
        return Walk { notes: vec![note], ..Walk::default() };
    };
    let has_all_roots = roots::report(&mut tracer, target).is_some();
    let unread = linear::report_old(&mut tracer).saturating_add(linear::report_young(&mut tracer));
    let is_torn = tracer.epochs.is_torn();
    let mut notes = Vec::new();
    if !has_all_roots && !tracer.is_stopped {
        notes
            .push("Some of the JVM's roots could not be read, so dead objects are not told from live ones.".to_owned());
    }
    if matches!(collector, Collector::Z { .. }) {
        notes.push("Under ZGC only the objects that something refers to are found, so garbage is left out.".to_owned());
    } else if tracer.epochs.has_collected() {
        notes.push("The JVM collected during the look, so young garbage is left out.".to_owned());
    }
    Walk { unread, is_torn, knows_garbage: has_all_roots, notes }
}
