//! Reads one object: its size, and what it refers to.

use std::rc::Rc;

use memsampler_heapgraph::sink::HeapSink;
use memsampler_process::TargetMemory;

use crate::jvm::hotspot::heap::jvm::Jvm;
use crate::jvm::hotspot::heap::oops::Oops;
use crate::jvm::hotspot::heap::walk::layouts::{Form, Layout, Layouts};
use crate::jvm::hotspot::memory::Memory;

/// A large array is read in pieces of this size.
const PIECE: u64 = 256 << 10;
const MAX_STATIC_REFERENCES: u64 = 1 << 16;

pub(super) struct Object {
    pub address: u64,
    pub size: u64,
    pub layout: Rc<Layout>,
    /// Whether a collector has copied it to another place.
    pub has_moved: bool,
    /// The elements of an array, or the words of a virtual thread's frames.
    length: u64,
}

/// What an object refers to.
#[derive(Default)]
pub(super) struct References {
    pub strong: Vec<u64>,
    pub weak: Vec<u64>,
    /// Words of frames, which may or may not be references.
    pub possible: Vec<u64>,
    bytes: Vec<u8>,
}

pub(super) struct ObjectReader<'a> {
    pub oops: Oops,
    pub layouts: Layouts<'a>,
    /// The classes from whose static fields the lists of finalizers and cleaners hang.
    pub list_classes: Vec<u64>,
    /// Offsets in a `java.lang.Class`.
    mirrored_class: u64,
    mirror_size: u64,
    static_count: u64,
}

impl<'a> ObjectReader<'a> {
    pub fn new(metadata: Jvm<'a>, oops: Oops) -> Option<Self> {
        Some(Self {
            layouts: Layouts::new(metadata, oops.width()),
            oops,
            list_classes: Vec::new(),
            mirrored_class: metadata.count(0, "java_lang_Class::_klass_offset")?,
            mirror_size: metadata.count(0, "java_lang_Class::_oop_size_offset")?,
            static_count: metadata.count(0, "java_lang_Class::_static_oop_field_count_offset")?,
        })
    }

    /// The object at `address`, if that has the header of one.
    pub fn read(&mut self, memory: &dyn TargetMemory, address: u64, sink: &mut dyn HeapSink) -> Option<Object> {
        address.is_multiple_of(self.oops.alignment).then_some(())?;
        let (mark, class) = self.oops.header(memory, address)?;
        let layout = self.layouts.get(class, sink)?;
        let length = match layout.form {
            Form::Instance => 0,
            Form::Mirror => memory.count(address, self.mirror_size)?,
            Form::StackChunk(words) => memory.count(address, words)?,
            Form::PrimitiveArray { .. } | Form::ObjectArray { .. } => {
                memory.count(address, self.oops.length_offset())?
            }
        };
        let size = match layout.form {
            Form::Instance => layout.base_size,
            Form::Mirror => Some(8 * length).filter(|&size| size >= layout.base_size)?,
            // After the frames comes a bitmap, with a bit for each place where a reference could be.
            Form::StackChunk(_) => layout.base_size + 8 * (length + (8 * length / self.oops.width()).div_ceil(64)),
            Form::PrimitiveArray { element_bits } => layout.base_size + (length << element_bits),
            Form::ObjectArray { .. } => layout.base_size + length * self.oops.width(),
        };
        let size = size.next_multiple_of(self.oops.alignment);
        (address.checked_add(size)? <= self.oops.heap.end).then_some(())?;
        Some(Object { address, size, layout, has_moved: Oops::has_moved(mark), length })
    }

    /// Replaces what is in `found`. `memory` has the object, and `tables` the collector's tables.
    pub fn references(
        &self,
        memory: &dyn TargetMemory,
        tables: &dyn TargetMemory,
        object: &Object,
        found: &mut References,
    ) {
        let References { strong, weak, possible, bytes } = found;
        strong.clear();
        weak.clear();
        possible.clear();
        let layout = &*object.layout;
        let decode = |bytes: &[u8]| self.oops.decode(tables, bytes);
        if !layout.strong.is_empty() || !layout.weak.is_empty() {
            bytes.resize(layout.base_size as usize, 0);
            memory.read_sparse(object.address, bytes);
            strong.extend(layout.strong.iter().filter_map(|&offset| decode(&bytes[offset as usize..])));
            weak.extend(layout.weak.iter().filter_map(|&offset| decode(&bytes[offset as usize..])));
        }
        strong.extend(layout.mirror_handle.and_then(|handle| self.oops.handle(tables, handle)));
        let width = self.oops.width();
        let start = object.address + layout.base_size;
        let mut add_all = |count: u64, list: &mut Vec<u64>| {
            for_each_piece(memory, start, count * width, bytes, |piece| {
                list.extend(piece.chunks_exact(width as usize).filter_map(decode));
            });
        };
        match layout.form {
            Form::Instance | Form::PrimitiveArray { .. } => {}
            Form::ObjectArray { is_strong } => add_all(object.length, if is_strong { strong } else { weak }),
            Form::Mirror => {
                let count = memory.count(object.address, self.static_count).unwrap_or(0);
                let count = count.min(MAX_STATIC_REFERENCES).min((object.size - layout.base_size) / width);
                let class = memory.word(object.address, self.mirrored_class).unwrap_or(0);
                add_all(count, if self.list_classes.contains(&class) { weak } else { strong });
            }
            Form::StackChunk(_) => for_each_piece(memory, start, 8 * object.length, bytes, |piece| {
                self.oops.guess_in_frames(tables, piece, possible);
            }),
        }
    }
}

/// Stops at memory that is out of reach, so that a wrong length costs little.
pub(super) fn for_each_piece(
    memory: &dyn TargetMemory,
    start: u64,
    length: u64,
    bytes: &mut Vec<u8>,
    mut visit: impl FnMut(&[u8]),
) {
    for done in (0..length).step_by(PIECE as usize) {
        bytes.resize((length - done).min(PIECE) as usize, 0);
        if memory.read_sparse(start.wrapping_add(done), bytes) == bytes.len() {
            return;
        }
        visit(bytes);
    }
}
