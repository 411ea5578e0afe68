//! Made-up heaps for the tests and fuzzers of their readers.

use std::collections::BTreeMap;

use memsampler_facts::AddrRange;
use memsampler_facts::contents::Root;
use memsampler_heapgraph::sink::{HeapSink, TypeId};
use memsampler_process::{FakeMemory, Mapping, TargetView};

/// A target that remembers which words were written, so that those can be corrupted.
#[derive(Default)]
pub(crate) struct MadeUpTarget {
    memory: FakeMemory,
    mappings: Vec<Mapping>,
    resident: Vec<AddrRange>,
    /// Each word's address and value.
    written: Vec<(u64, u64)>,
}

impl MadeUpTarget {
    /// `ranges` are its mappings, in order.
    pub fn new(ranges: &[AddrRange]) -> Self {
        let mapping = |range: &AddrRange| Mapping {
            start: range.start,
            end: range.end,
            readable: true,
            writable: true,
            ..Mapping::default()
        };
        Self { mappings: ranges.iter().map(mapping).collect(), resident: ranges.to_vec(), ..Self::default() }
    }

    pub fn put(&mut self, address: u64, words: &[u64]) {
        for (at, &word) in (address..).step_by(8).zip(words) {
            self.memory.write(at, &word.to_ne_bytes());
            self.written.push((at, word));
        }
    }

    pub fn put_bytes(&mut self, address: u64, bytes: &[u8]) {
        self.memory.write(address, bytes);
    }

    /// Each 12 bytes of `plan` choose a word, how to change it, and a value.
    pub fn corrupt(&mut self, plan: &[u8]) {
        for &[low, high, how, amount, ref value @ ..] in plan.as_chunks::<12>().0 {
            let value = u64::from_ne_bytes(*value);
            let pick = |index: usize| self.written[index % self.written.len()];
            let (address, old) = pick(u16::from_ne_bytes([low, high]).into());
            let new = match how % 6 {
                0 => value,
                1 => value >> (amount % 64),
                2 => old ^ 1 << (amount % 64),
                3 => u64::MAX - u64::from(amount),
                4 => pick(value as usize).0,
                _ => pick(value as usize).1,
            };
            self.memory.write(address, &new.to_ne_bytes());
        }
    }

    pub fn view(&self) -> TargetView<'_> {
        TargetView::of_fake(&self.memory, &self.mappings, &self.resident)
    }
}

/// Keeps what a walk reports.
#[derive(Default)]
pub(crate) struct KeptWalk {
    types: Vec<String>,
    /// The type and the references of each object, by its address.
    pub objects: BTreeMap<u64, (String, Vec<u64>)>,
    /// The name and the target of each root.
    pub roots: Vec<(String, u64)>,
    /// The address and the stack of each sampled object.
    pub births: Vec<(u64, Vec<u64>)>,
}

impl HeapSink for KeptWalk {
    fn type_id(&mut self, name: &str) -> TypeId {
        self.types.push(name.to_owned());
        TypeId(self.types.len() as u32 - 1)
    }

    fn object(&mut self, address: u64, _: u64, type_id: TypeId, references: &[u64]) {
        self.object_in_malloc(address, type_id, references);
    }

    fn object_in_malloc(&mut self, address: u64, type_id: TypeId, references: &[u64]) {
        self.objects.insert(address, (self.types[type_id.0 as usize].clone(), references.to_vec()));
    }

    fn root(&mut self, _: Root, name: &str, target: u64) {
        self.roots.push((name.to_owned(), target));
    }

    fn root_range(&mut self, _: Root, _: &str, _: AddrRange) {}

    fn dependent(&mut self, _: u64, _: u64) {}

    fn birth(&mut self, address: u64, _: u64, stack: &[u64]) {
        self.births.push((address, stack.to_vec()));
    }

    fn should_stop(&mut self, _: u64) -> bool {
        false
    }
}
