//! What a step of the walk has found, kept until it is known to be true.

use memsampler_facts::contents::Root;
use memsampler_heapgraph::sink::{HeapSink, TypeId};

struct Object {
    address: u64,
    size: u64,
    type_id: TypeId,
    reference_count: usize,
}

#[derive(Default)]
pub(super) struct Output {
    objects: Vec<Object>,
    /// The references of all objects, in order.
    references: Vec<u64>,
    pub roots: Vec<(Root, String, u64)>,
    pub dependents: Vec<(u64, u64)>,
}

impl Output {
    pub fn add_object(&mut self, address: u64, size: u64, type_id: TypeId, references: &[u64]) {
        self.objects.push(Object { address, size, type_id, reference_count: references.len() });
        self.references.extend_from_slice(references);
    }

    pub fn send_to(self, sink: &mut dyn HeapSink) {
        let mut rest = &self.references[..];
        for object in self.objects {
            let references;
            (references, rest) = rest.split_at(object.reference_count);
            sink.object(object.address, object.size, object.type_id, references);
        }
        for (kind, name, object) in self.roots {
            sink.root(kind, &name, object);
        }
        for (key, value) in self.dependents {
            sink.dependent(key, value);
        }
    }
}
