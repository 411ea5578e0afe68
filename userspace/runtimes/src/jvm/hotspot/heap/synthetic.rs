//! A made-up JVM with the serial collector, for property tests and the fuzzer.

use memsampler_facts::AddrRange;
use memsampler_facts::contents::Root;
use memsampler_heapgraph::sink::{HeapSink, TypeId};
use memsampler_process::{FakeMemory, TargetMemory};
use rustc_hash::FxHashMap;

use crate::jvm::hotspot::heap::jvm::Description;
use crate::jvm::hotspot::tables::Tables;

/// The JVM's structures are followed by its old generation and its eden.
pub(super) const MEMORY: AddrRange = 0x1000..0x5000;
const OLD: u64 = 0x3000;
const EDEN: u64 = 0x4000;
/// Each field of each type has a word of its own, and no type has more than 12.
const STRUCTURE_BYTES: u64 = 128;

#[derive(Default)]
pub(super) struct Builder {
    memory: FakeMemory,
    fields: FxHashMap<String, u64>,
    flags: FxHashMap<String, u64>,
    used: u64,
}

impl Builder {
    fn add(&mut self, bytes: &[u8]) -> u64 {
        let address = MEMORY.start + self.used;
        self.memory.write(address, bytes);
        self.used += bytes.len().next_multiple_of(8) as u64;
        address
    }

    fn put(&mut self, address: u64, words: &[u64]) {
        self.memory.write(address, &words.iter().flat_map(|word| word.to_ne_bytes()).collect::<Vec<_>>());
    }

    fn words(&mut self, words: &[u64]) -> u64 {
        let address = self.add(&vec![0; 8 * words.len()]);
        self.put(address, words);
        address
    }

    /// A structure with the fields in this order, of which `""` is one that is not exported.
    fn structure(&mut self, fields: &[(&str, u64)]) -> u64 {
        self.fields.extend(fields.iter().zip(0..).map(|((name, _), index)| ((*name).to_owned(), 8 * index)));
        self.words(&fields.iter().map(|&(_, value)| value).collect::<Vec<_>>())
    }

    fn global(&mut self, name: &str, value: u64) {
        let address = self.words(&[value]);
        self.fields.insert(name.to_owned(), address);
    }

    fn symbol(&mut self, text: &str) -> u64 {
        let symbol = self.structure(&[("Symbol::_length", text.len() as u64)]);
        self.add(text.as_bytes());
        symbol
    }

    /// A class with one static field, `all`, and with `references` after the header of each object.
    fn class(&mut self, name: &str, helper: u32, references: u64, next: u64) -> u64 {
        let name = self.symbol(name);
        let field = self.symbol("all");
        let pool = self.words(&[0, field]);
        // One field and no injected one: its name, its type, its offset, that it is static, and no flags.
        let fields = self.words(&[7, u64::from_ne_bytes([2, 1, 1, 1, 25, 9, 1, 0])]);
        let mirror = self.words(&[if references > 0 { OLD } else { 0 }]);
        let class = MEMORY.start + self.used;
        let object = self.memory.pointer_at(next, 0).unwrap_or(class);
        self.structure(&[
            ("Klass::_primary_supers[0]", object),
            ("Klass::_name", name),
            ("Klass::_layout_helper", helper.into()),
            ("Klass::_next_link", next),
            ("Klass::_java_mirror", mirror),
            ("InstanceKlass::_constants", pool),
            ("InstanceKlass::_fieldinfo_stream", fields),
            ("InstanceKlass::_static_oop_field_count", 1),
            ("InstanceKlass::_nonstatic_oop_map_size", references.min(1)),
            ("Klass::_vtable_len", 0),
            ("InstanceKlass::_itable_len", 0),
            ("InstanceKlass::_reference_type", 0),
        ]);
        self.words(&[0, 0, 0, 0, 16 | references << 32]);
        class
    }

    fn space(&mut self, start: u64, used: u64, size: u64) -> u64 {
        let ends = [("Space::_bottom", start), ("Space::_top", start + used), ("Space::_end", start + size)];
        self.structure(&ends)
    }

    /// `Node.all` holds an old array, with an old `Node` that holds a young one. Eden also has a dead `byte[]`.
    fn objects(&mut self) {
        let object = self.class("java/lang/Object", 16, 0, 0);
        let class = self.class("java/lang/Class", 24, 0, object);
        let node = self.class("Node", 24, 1, class);
        let nodes = self.class("[LNode;", 0x8018_0c03, 0, node);
        let bytes = self.class("[B", 0xc018_0800, 0, nodes);
        let loader = self.structure(&[("", 0), ("ClassLoaderData::_klasses", bytes), ("ClassLoaderData::_next", 0)]);
        self.global("ClassLoaderDataGraph::_head", loader);
        self.global("java_lang_Class::_klass_offset", 8);
        self.global("java_lang_Class::_oop_size_offset", 16);
        self.global("java_lang_Class::_static_oop_field_count_offset", 20);
        self.put(OLD, &[1, class, 4 | 1 << 32, OLD + 32, 1, nodes, 1, OLD + 64, 1, node, EDEN]);
        self.put(EDEN, &[1, node, 0, 1, bytes, 40]);
    }

    fn heap(&mut self) {
        let young = [
            ("DefNewGeneration::_eden_space", self.space(EDEN, 88, 0x800)),
            ("DefNewGeneration::_from_space", self.space(EDEN + 0x800, 0, 0x400)),
            ("DefNewGeneration::_to_space", self.space(EDEN + 0xc00, 0, 0x400)),
        ];
        let old = [("TenuredGeneration::_the_space", self.space(OLD, 88, 0x1000))];
        let heap = [
            ("CollectedHeap::_reserved", OLD),
            ("", (MEMORY.end - OLD) / 8),
            ("CollectedHeap::_total_collections", 3 | 1 << 32),
            ("CollectedHeap::_is_gc_active", 0),
            ("SerialHeap::_young_gen", self.structure(&young)),
            ("SerialHeap::_old_gen", self.structure(&old)),
        ];
        let heap = self.structure(&heap);
        self.global("Universe::_collectedHeap", heap);
    }

    pub fn build(mut self) -> (Description, FakeMemory) {
        self.objects();
        self.heap();
        for (flag, value) in [("UseSerialGC", 1), ("MaxHeapSize", MEMORY.end - OLD)] {
            let address = self.words(&[value]);
            self.flags.insert(flag.to_owned(), address);
        }
        let seconds = ["MemRegion::_word_size", "Symbol::_body", "Array<u1>::_data"].map(|name| (name.to_owned(), 8));
        self.fields.extend(seconds.into_iter().chain([("MemRegion::_start".to_owned(), 0)]));
        let sizes = [("InstanceKlass", STRUCTURE_BYTES), ("ConstantPool", 8)].map(|(name, size)| (name.into(), size));
        let tables = Tables::of(self.fields, sizes.into_iter().collect());
        (
            Description { name: String::new(), release: 21, tables, flags: self.flags, code_cache: Vec::new() },
            self.memory,
        )
    }
}

/// Lists what a walk reports, and ends it after a megabyte.
#[derive(Default)]
pub(super) struct Listing {
    types: Vec<String>,
    pub lines: Vec<String>,
    walked: u64,
}

impl HeapSink for Listing {
    fn type_id(&mut self, name: &str) -> TypeId {
        self.types.push(name.to_owned());
        TypeId(self.types.len() as u32 - 1)
    }

    fn object(&mut self, address: u64, size: u64, type_id: TypeId, references: &[u64]) {
        self.lines.push(format!("{address:x} {size} {} {references:x?}", self.types[type_id.0 as usize]));
    }

    fn root(&mut self, _: Root, name: &str, target: u64) {
        self.lines.push(format!("{name} {target:x}"));
    }

    fn should_stop(&mut self, walked: u64) -> bool {
        self.walked = self.walked.saturating_add(walked);
        self.walked > 1 << 20
    }

    fn object_in_malloc(&mut self, _: u64, _: TypeId, _: &[u64]) {}
    fn root_range(&mut self, _: Root, _: &str, _: AddrRange) {}
    fn dependent(&mut self, _: u64, _: u64) {}
    fn birth(&mut self, _: u64, _: u64, _: &[u64]) {}
}
