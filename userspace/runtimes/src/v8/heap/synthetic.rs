//! A made-up heap of Node 20, which the tests and the fuzzer corrupt.

use std::collections::BTreeMap;

use memsampler_facts::AddrRange;
use memsampler_facts::contents::Root;
use memsampler_heapgraph::sink::{HeapSink, TypeId, Walk};
use memsampler_process::{FakeMemory, Mapping, TargetView};

use super::inspector::V8Heap;
use super::pages::PAGE;
use crate::api::heap::{HeapInspector, Measurement};
use crate::v8::binary::{Binary, Constants};
use crate::v8::words::WORD;

const ISOLATE: u64 = 0x1000_0000;
const HEAP: u64 = ISOLATE + 0x1000;
const OLD_SPACE: u64 = 0x2000_0000;
const HANDLES: u64 = 0x3000_0000;
const HANDLE_TABLE: u64 = HANDLES + 0x100;
const HANDLE_BLOCK: u64 = HANDLES + 0x1000;
const PAGES: [u64; 2] = [0x4000_0000, 0x4000_0000 + PAGE];
const AREA: AddrRange = 0x200..0x1000;
const LIMIT: u64 = 64 << 20;

const CONSTANTS: [(&str, u32); 17] = [
    ("TaggedSize", 8),
    ("FIXED_ARRAY_TYPE", 175),
    ("BYTE_ARRAY_TYPE", 190),
    ("FirstContextType", 205),
    ("LastContextType", 214),
    ("FEEDBACK_VECTOR_TYPE", 249),
    ("FREE_SPACE_TYPE", 251),
    ("INSTRUCTION_STREAM_TYPE", 252),
    ("MAP_TYPE", 255),
    ("SCOPE_INFO_TYPE", 261),
    ("JS_PROXY_TYPE", 278),
    ("JS_FUNCTION_TYPE", 2066),
    ("JSFunction::shared", 24),
    ("SharedFunctionInfo::name_or_scope_info", 16),
    ("JSArrayBuffer::backing_store", 48),
    ("prop_index_mask", 0x1ff8_0000),
    ("prop_location_mask", 32),
];

/// The words of the target, by their addresses.
#[derive(Default)]
struct Image {
    words: BTreeMap<u64, u64>,
    top: u64,
}

/// What a walk has reported.
#[derive(Default)]
struct Report {
    names: Vec<String>,
    objects: Vec<(AddrRange, TypeId)>,
    variables: Vec<String>,
}

fn integer(number: u64) -> u64 {
    number << 32
}

impl Image {
    /// A module whose variable `orders` holds an array with three `Line`s.
    fn new() -> Self {
        let mut image = Self { top: PAGES[0] + AREA.start, ..Self::default() };
        let realm = image.add_objects();
        image.add_isolate(realm);
        image
    }

    fn put(&mut self, base: u64, index: u64, words: &[u64]) {
        self.words.extend((index..).map(|index| base + index * WORD).zip(words.iter().copied()));
    }

    /// Returns the tagged address of the new object.
    fn object(&mut self, words: &[u64]) -> u64 {
        let address = self.top;
        self.put(address, 0, words);
        self.top += words.len() as u64 * WORD;
        address + 1
    }

    /// The first map is the map of all maps.
    fn map(&mut self, instance_type: u64, words: u64, constructor: u64) -> u64 {
        self.object(&[PAGES[0] + AREA.start + 1, (1 << 56) | (instance_type << 32) | words, 0, 0, constructor, 0])
    }

    /// Returns the native context.
    fn add_objects(&mut self) -> u64 {
        self.map(255, 6, 0);
        let [string, array, scope, context, native, free] = [8, 175, 261, 210, 212, 251].map(|n| self.map(n, 0, 0));
        let shared_map = self.map(262, 3, 0);
        let function_map = self.map(2066, 4, 0);
        let class_name = self.object(&[string, integer(4), u64::from_le_bytes(*b"Line\0\0\0\0")]);
        let variable = self.object(&[string, integer(6), u64::from_le_bytes(*b"orders\0\0")]);
        let shared = self.object(&[shared_map, 0, class_name]);
        let class = self.object(&[function_map, 0, 0, shared]);
        let line_map = self.map(1057, 3, class);
        let [first, second, third] = [(); 3].map(|()| self.object(&[line_map, 0, 0]));
        let lines = self.object(&[array, integer(3), first, second, third]);
        let scope_info = self.object(&[scope, 0, integer(5), integer(1), variable, 0, 0, 0]);
        let realm = self.object(&[native, integer(3), 0, 0, 0, 0]);
        self.object(&[context, integer(3), scope_info, realm, lines]);
        self.put(self.top, 0, &[free, integer(PAGES[0] + AREA.end - self.top)]);
        self.put(PAGES[1] + AREA.start, 0, &[free, integer(AREA.end - AREA.start)]);
        realm
    }

    fn add_isolate(&mut self, realm: u64) {
        let [first, second] = PAGES;
        for (page, allocated, links) in [(first, self.top - first - AREA.start, [second, 0]), (second, 0, [0, first])] {
            self.put(page, 0, &[AREA.end, 0, HEAP, page + AREA.start, page + AREA.end, allocated]);
            self.put(page, 8, &[OLD_SPACE, 0, page]);
            self.put(page, 33, &links);
        }
        self.put(OLD_SPACE, 0, &[0, HEAP, 2, 0, 0, first]);
        self.put(HEAP, 7, &[5000, LIMIT, 4000, ISOLATE, 0]);
        self.put(HEAP, 25, &[16 << 20, 1 << 20, 0, LIMIT, 0, 2 * LIMIT, LIMIT]);
        self.put(HEAP, 45, &[OLD_SPACE]);
        self.put(HEAP, 69, &[0, 0, 0, (9 << 32) | 2, 0, 0, 1]);
        self.put(HEAP, 204, &[LIMIT, LIMIT, realm, 0, realm, realm]);
        let text = u64::from_le_bytes(*b"Scavenge");
        self.put(HEAP, 317, &[800, 400, 0, text, text, text, text, HANDLES]);
        self.put(HANDLES, 0, &[ISOLATE, 0, HANDLE_TABLE]);
        self.put(HANDLE_TABLE, 0, &[HANDLES, HANDLE_BLOCK, 0, 0, 1, 1]);
        self.put(HANDLE_BLOCK, 0, &[realm, 1 << 24]);
        self.put(HANDLE_BLOCK, 1024, &[0, HANDLES]);
    }

    /// Each edit picks a word, and gives it any value, or flips one of its bits, or copies another word over it.
    fn corrupt(&mut self, edits: &[u8]) {
        let addresses: Vec<u64> = self.words.keys().copied().collect();
        for &[low, high, how, ref value @ ..] in edits.as_chunks::<11>().0 {
            let address = addresses[usize::from(u16::from_le_bytes([low, high])) % addresses.len()];
            let value = u64::from_le_bytes(*value);
            let word = match how % 4 {
                0 => value,
                1 => self.words[&address] ^ (1 << (value % 64)),
                2 => u64::MAX - value % 16,
                _ => self.words[&addresses[value as usize % addresses.len()]],
            };
            self.words.insert(address, word);
        }
    }

    fn read(&self, version: (u32, u32)) -> (Option<Measurement>, Walk, Report) {
        let mut memory = FakeMemory::default();
        self.words.iter().for_each(|(&address, word)| memory.write(address, &word.to_ne_bytes()));
        let mappings = [Mapping { start: PAGES[0], end: PAGES[1] + PAGE, readable: true, ..Mapping::default() }];
        let resident = PAGES.map(|page| page..page + AREA.end);
        let target = TargetView::of_fake(&memory, &mappings, &resident);
        let constants = Constants(CONSTANTS.map(|(name, value)| (name.to_owned(), value)).into());
        let mut heap = V8Heap::with_binary("Node.js", Some(Binary { version, constants }));
        let mut report = Report::default();
        (heap.measure(&target), heap.walk(&target, &mut report), report)
    }
}

impl HeapSink for Report {
    fn type_id(&mut self, name: &str) -> TypeId {
        self.names.push(name.to_owned());
        TypeId(self.names.len() as u32 - 1)
    }

    fn object(&mut self, address: u64, size: u64, type_id: TypeId, _: &[u64]) {
        self.objects.push((address..address + size, type_id));
    }

    fn root(&mut self, kind: Root, name: &str, _: u64) {
        self.variables.extend((kind == Root::Global).then(|| name.to_owned()));
    }

    fn should_stop(&mut self, _: u64) -> bool {
        false
    }

    fn object_in_malloc(&mut self, _: u64, _: TypeId, _: &[u64]) {}
    fn root_range(&mut self, _: Root, _: &str, _: AddrRange) {}
    fn dependent(&mut self, _: u64, _: u64) {}
    fn birth(&mut self, _: u64, _: u64, _: &[u64]) {}
}

/// Measures and walks the made-up heap after the corruption that `edits` describes.
pub fn fuzz(edits: &[u8]) {
    let mut image = Image::new();
    image.corrupt(edits);
    let (measurement, _, report) = image.read((11, 3));
    if let Some(state) = measurement.and_then(|measurement| measurement.state) {
        assert!(state.used <= state.committed);
    }
    for (range, type_id) in &report.objects {
        assert!(!range.is_empty() && !report.names[type_id.0 as usize].contains(char::is_control));
    }
    assert!(report.variables.iter().all(|name| !name.contains(char::is_control)));
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_made_up_heap_is_read_in_full() {
        let (measurement, walk, report) = Image::new().read((11, 3));
        let state = measurement.unwrap().state.unwrap();
        assert_eq!(state.used, report.objects.iter().map(|(range, _)| range.end - range.start).sum::<u64>());
        assert_eq!((state.limit, state.live, state.external), (Some(LIMIT), Some(400), Some(5000)));
        assert_eq!((state.collections, state.full_collections, state.handles), (Some(9), Some(2), Some(1)));
        assert_eq!(walk, Walk { knows_garbage: true, ..Walk::default() });
        let count = |name| report.objects.iter().filter(|(_, id)| report.names[id.0 as usize] == name).count();
        assert_eq!([count("Line"), count("closure Line"), count("context (orders)")], [3, 1, 1]);
        assert_eq!(report.variables, ["orders"]);
    }

    #[test]
    fn an_unknown_release_has_regions_but_no_numbers() {
        let (measurement, walk, report) = Image::new().read((11, 4));
        let measurement = measurement.unwrap();
        assert_eq!(measurement.regions[0].ranges.len(), PAGES.len());
        assert!(measurement.state.is_none() && measurement.unread.is_some());
        assert!(report.objects.is_empty() && !walk.knows_garbage);
    }

    #[test]
    fn a_list_of_pages_with_a_cycle_gives_no_numbers() {
        let mut image = Image::new();
        image.put(PAGES[1], 33, &[PAGES[0]]);
        assert!(image.read((11, 3)).0.unwrap().state.is_none());
    }

    #[test]
    fn a_walk_in_the_middle_of_a_collection_is_torn() {
        let mut image = Image::new();
        image.put(HEAP, 69, &[2]);
        let (_, walk, _) = image.read((11, 3));
        assert!(walk.is_torn && !walk.knows_garbage);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 1000, ..crate::seeded() })]

        #[test]
        fn a_corrupt_heap_does_no_harm(edits in prop::collection::vec(any::<u8>(), 11..66)) {
            fuzz(&edits);
        }
    }
}
