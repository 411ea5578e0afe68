//! Who is said to hold a finalizer's or a cleaner's record of an object.
//!
//! The JDK keeps all records in lists that hang from static fields. To follow those would charge the native memory of
//! every buffer to the list, and not to the buffer's owner. So a record belongs to its object instead.

use memsampler_heapgraph::sink::HeapSink;
use memsampler_process::TargetMemory;

use crate::jvm::hotspot::heap::walk::layouts::{Cleanup, Form};
use crate::jvm::hotspot::heap::walk::objects::{ObjectReader, References};

/// The static fields from which the lists hang.
pub(super) const LISTS: [(&str, &str); 2] =
    [("java/lang/ref/Finalizer", "unfinalized"), ("jdk/internal/ref/Cleaner", "first")];
/// An action is searched for its own object through this many objects.
const MAX_SEARCHED: usize = 16;

pub(super) enum Record {
    /// The object has not been found dead.
    Watching(u64),
    /// The action refers to the object, which therefore never dies.
    KeepsItsObject,
    /// It waits to be run. A finalizer still has its object then.
    Queued(Option<u64>),
    Done,
}

pub(super) fn read(
    reader: &mut ObjectReader<'_>,
    memory: &dyn TargetMemory,
    address: u64,
    cleanup: Cleanup,
    sink: &mut dyn HeapSink,
) -> Record {
    let field = |offset: u64| reader.oops.field(memory, address.wrapping_add(offset));
    let action = cleanup.action.and_then(field);
    match (field(cleanup.referent), field(cleanup.next)) {
        (Some(object), None) if action.is_some_and(|action| leads_to(reader, memory, action, object, sink)) => {
            Record::KeepsItsObject
        }
        (Some(object), None) => Record::Watching(object),
        (Some(object), Some(_)) => Record::Queued(Some(object)),
        // A reference that has left its queue is its own successor.
        (None, Some(next)) if next != address => Record::Queued(None),
        (None, _) => Record::Done,
    }
}

fn leads_to(
    reader: &mut ObjectReader<'_>,
    memory: &dyn TargetMemory,
    action: u64,
    wanted: u64,
    sink: &mut dyn HeapSink,
) -> bool {
    let mut reached = vec![action];
    let mut references = References::default();
    for index in 0..MAX_SEARCHED {
        let Some(&address) = reached.get(index) else { break };
        let object = reader.read(memory, address, sink);
        if let Some(object) = object.filter(|object| matches!(object.layout.form, Form::Instance)) {
            reader.references(memory, memory, &object, &mut references);
            reached.extend(&references.strong);
        }
    }
    reached.contains(&wanted)
}
