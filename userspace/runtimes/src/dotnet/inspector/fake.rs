//! A made-up .NET 10 with a small heap, for tests and the fuzzer to damage.

use memsampler_facts::AddrRange;
use memsampler_facts::contents::Root;
use memsampler_facts::heaps::GcState;
use memsampler_heapgraph::sink::{HeapSink, TypeId, Walk};
use memsampler_process::{FakeMemory, TargetView};
use memsampler_symbolize::FoundCode;

use super::located::Located;
use super::{state, walk};
use crate::dotnet::clr::binary::Binary;
use crate::dotnet::code::outside::Resolver;
use crate::dotnet::collector::generations::Generations;
use crate::dotnet::collector::handles;

const ASSEMBLY: &[u8] = include_bytes!("../../../../symbolize/src/pdb/samples/Sample.dll");
const OBJECTS: u64 = 8;
const OBJECT_SIZE: u64 = 32;
const RUNTIME_CODE: u64 = 0x10_0000;
const COMPILED_CODE: u64 = 0x4000_0000;
const HANDLE_SEGMENT: u64 = 0x5000_0000;
const HEAP: u64 = 0x6000_0000;
const IMAGE: u64 = 0x7000_0000;

#[derive(Default)]
struct Fake {
    memory: FakeMemory,
    /// The address of each word that matters.
    words: Vec<u64>,
    structures: u64,
    globals_table: u64,
}

impl Fake {
    fn put(&mut self, address: u64, words: &[u64]) {
        for (address, word) in (address..).step_by(8).zip(words) {
            self.memory.write(address, &word.to_ne_bytes());
            self.words.push(address);
        }
    }

    /// Puts a structure on a page of its own.
    fn add(&mut self, words: &[u64]) -> u64 {
        self.structures += 1;
        let address = 2 * RUNTIME_CODE + 4096 * self.structures + 512;
        self.put(address, words);
        address
    }

    fn add_module(&mut self) -> u64 {
        self.memory.write(IMAGE, ASSEMBLY);
        let name = self.add(&[]);
        self.memory.write(name, b"System.Private.CoreLib");
        let image = self.add(&[]);
        let layout = self.add(&[RUNTIME_CODE, IMAGE, ASSEMBLY.len() as u64, image]);
        self.put(image + 120, &[layout]);
        let file = self.add(&[RUNTIME_CODE, image]);
        self.add(&[0, 0, name, file])
    }

    /// The type is always the assembly's second, `Sample`.
    fn add_type(&mut self, module: u64, flags: u64, size: u64) -> u64 {
        let class = self.add(&[]);
        let table = self.add(&[size << 32 | flags, 2 << 8, 0, module, 0, class, 0]);
        self.put(class + 16, &[table]);
        table
    }

    /// Generation 2 has a chain of objects and then a gap, and a handle holds the first object.
    fn add_collector(&mut self, node: u64, free: u64) -> u64 {
        // One reference, at offset 8.
        self.put(node - 24, &[8u64.wrapping_sub(OBJECT_SIZE), 8, 1]);
        for object in (0..OBJECTS).map(|number| HEAP + number * OBJECT_SIZE) {
            self.put(object, &[node, object + OBJECT_SIZE]);
        }
        let gap = HEAP + OBJECTS * OBJECT_SIZE;
        self.put(gap, &[free, 40]);
        let generations = 0x80_0000;
        let mut young = 0;
        for (number, size) in (0..).zip([0, 0, OBJECTS * OBJECT_SIZE + 64, 0, 0]) {
            let start = if number == 2 { HEAP } else { HEAP + (number + 1) * 4096 };
            let segment = self.add(&[start + size, start + 4096, start + 4096, 0, start, 0, 0]);
            young = if number == 0 { segment } else { young };
            self.put(generations + 256 * number + 56, &[segment, 0, 0, 0, 0, 12 << 32 | 7]);
            self.put(generations + 256 * number + 200, &[if number == 2 { 64 } else { 0 }, 0]);
            self.put(generations - 1024 + 168 * number + 88, &[3]);
            self.put(generations - 1024 + 168 * number + 160, &[RUNTIME_CODE + 56 * number]);
        }
        let table = self.add(&[HANDLE_SEGMENT]);
        self.memory.write(HANDLE_SEGMENT + 1560, &[0xff; 240]);
        self.memory.write(HANDLE_SEGMENT + 1560, &[2]);
        self.put(HANDLE_SEGMENT + 1998, &[0, table]);
        self.put(HANDLE_SEGMENT + 4096, &[HEAP]);
        let handle_map = (0..4).fold(table, |inner, _| self.add(&[inner]));
        let queue = self.add(&[HEAP; 7]);
        let variables = self.add(&[0, 256, 5]);
        self.put(variables + 0x30, &[generations]);
        self.put(variables + 0xe8, &[handle_map]);
        let values: [(u64, &[u64]); 6] = [
            (0x48, &[2]),
            (0x50, &[young]),
            (0x78, &[HEAP + 4096]),
            (0x90, &[queue]),
            (0xc0, &[0]),
            (0xf8, &[56 << 32, u64::MAX]),
        ];
        for (offset, words) in values {
            let address = self.add(words);
            self.put(variables + offset, &[address]);
        }
        variables
    }

    /// The assembly's second method is compiled, 32 bytes into the code heap.
    fn add_code(&mut self, declarer: u64) -> u64 {
        let chunk = self.add(&[declarer, 0, 0, 2]);
        let header = self.add(&[0, 0, 0, chunk + 24, 32 << 32 | 1, 96]);
        self.put(COMPILED_CODE + 24, &[header]);
        let nibbles = self.add(&[0x0100_0000]);
        let heap = self.add(&[0, 0, COMPILED_CODE, COMPILED_CODE + 4096, COMPILED_CODE, nibbles]);
        let section = self.add(&[COMPILED_CODE, COMPILED_CODE + 4096, 2, 0, 0, heap]);
        let fragment = self.add(&[0, COMPILED_CODE, COMPILED_CODE + 4096, section]);
        [17, 25, 33, 41, 49].into_iter().fold(fragment, |inner, shift| {
            let level = self.add(&[]);
            self.put(level + 8 * (COMPILED_CODE >> shift & 0xff), &[inner]);
            level
        })
    }

    fn new() -> Self {
        let mut fake = Self::default();
        let module = fake.add_module();
        let string = fake.add_type(module, 0x8000_0002, 22);
        let free = fake.add_type(module, 0x8000_0001, 24);
        let node = fake.add_type(module, 0x0100_0000, OBJECT_SIZE);
        let entry = fake.add(&[module]);
        let domain = fake.add(&[1, 0, 5, entry]);
        let variables = fake.add_collector(node, free);
        let mut slots = vec![fake.add_code(node)];
        slots.extend([variables, domain, string, free].map(|value| fake.add(&[value])));
        fake.globals_table = fake.add(&slots);
        fake
    }

    fn read(&self) -> Option<Reading> {
        let target = TargetView::of_fake(&self.memory, &[], &[]);
        let binary = Binary { version: 10, globals_table: self.globals_table, code: RUNTIME_CODE..2 * RUNTIME_CODE };
        let located = Located::find(&self.memory, &binary)?;
        let generations = Generations::read(&target, &located.tables, 1)?;
        let mut state = state::of_generations(&target, &located, &generations, &[], &[]);
        state::add_handles(&mut state, &self.memory, &handles::segments(&self.memory, &located.tables)?, &generations);
        let mut sink = Counter::default();
        let walk = walk::walk(&target, &located, &[], &mut sink);
        let code = Resolver::new(located.globals, located.modules).code_at(&self.memory, COMPILED_CODE + 40);
        Some(Reading { state, walk, sink, code })
    }
}

#[cfg_attr(not(test), allow(dead_code, reason = "only tests look at all of it"))]
struct Reading {
    state: GcState,
    walk: Walk,
    sink: Counter,
    code: Option<FoundCode>,
}

#[derive(Default)]
struct Counter {
    names: Vec<String>,
    bytes: u64,
    references: usize,
    roots: usize,
    walked: u64,
}

impl HeapSink for Counter {
    fn type_id(&mut self, name: &str) -> TypeId {
        self.names.push(name.to_owned());
        TypeId(0)
    }

    fn object(&mut self, _: u64, size: u64, _: TypeId, references: &[u64]) {
        self.bytes += size;
        self.references += references.len();
    }

    fn object_in_malloc(&mut self, _: u64, _: TypeId, _: &[u64]) {}

    fn root(&mut self, _: Root, _: &str, _: u64) {
        self.roots += 1;
    }

    fn root_range(&mut self, _: Root, _: &str, _: AddrRange) {}

    fn dependent(&mut self, _: u64, _: u64) {}

    fn birth(&mut self, _: u64, _: u64, _: &[u64]) {}

    fn should_stop(&mut self, walked: u64) -> bool {
        self.walked += walked;
        self.walked > 1 << 20
    }
}

/// Each eleven bytes change one word: which, whether to a number or to another word's address, and the number.
pub fn fuzz(bytes: &[u8]) {
    let mut fake = Fake::new();
    for &[low, high, kind, ref value @ ..] in bytes.as_chunks::<11>().0 {
        let word = |number: u64| fake.words[number as usize % fake.words.len()];
        let value = u64::from_ne_bytes(*value);
        let value = if kind % 2 == 0 { value >> (kind / 4) } else { word(value) };
        fake.memory.write(word(u16::from_ne_bytes([low, high]).into()), &value.to_ne_bytes());
    }
    if let Some(Reading { state, .. }) = fake.read() {
        assert!(state.used <= state.committed && state.old <= Some(state.used));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_sound_runtime_gives_its_figures_objects_and_methods() {
        let Reading { state, walk, sink, code } = Fake::new().read().unwrap();
        assert_eq!((state.used, state.gaps, state.handles), (OBJECTS * OBJECT_SIZE, Some(64), Some(1)));
        assert_eq!((sink.bytes, sink.references, sink.roots), (state.used, OBJECTS as usize, 1));
        assert!(sink.names == ["Sample"] && walk.unread == 0 && !walk.is_torn);
        assert_eq!(code.unwrap().name, "Sample.Loop(int)");
    }

    #[test]
    fn a_heap_in_swap_is_unread() {
        let mut fake = Fake::new();
        fake.memory.swap_out(HEAP..HEAP + 1);
        let Reading { walk, sink, .. } = fake.read().unwrap();
        assert!(sink.bytes == 0 && walk.unread >= OBJECTS * OBJECT_SIZE);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn damage_gives_consistent_figures_or_none(bytes in prop::collection::vec(any::<u8>(), 11..45)) {
            fuzz(&bytes);
        }
    }
}
