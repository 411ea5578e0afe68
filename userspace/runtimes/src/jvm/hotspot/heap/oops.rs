//! How references and the headers of objects are encoded. HotSpot calls a reference an "oop".

use memsampler_facts::AddrRange;
use memsampler_process::TargetMemory;

use crate::jvm::hotspot::heap::collector::Collector;
use crate::jvm::hotspot::heap::jvm::Jvm;
use crate::jvm::hotspot::heap::zgc::{Barrier, ZHeap};
use crate::jvm::hotspot::memory::Memory;

/// The low bits of a header in which a collector has put the object's new address.
const FORWARDED: u64 = 0b11;

/// A pointer of 32 bits.
#[derive(Clone, Copy)]
struct Compression {
    base: u64,
    shift: u64,
}

impl Compression {
    /// `owner` is the structure that holds the encoding, and `name` its part in older JDKs.
    fn read(jvm: Jvm<'_>, owner: &str, name: &str) -> Option<Self> {
        let prefixes = [format!("{owner}::"), format!("{owner}::{name}."), format!("Universe::{name}.")];
        prefixes.iter().find_map(|prefix| {
            let shift = jvm.count(0, &format!("{prefix}_shift")).filter(|&shift| shift < 32)?;
            Some(Self { base: jvm.word(0, &format!("{prefix}_base"))?, shift })
        })
    }

    fn expand(self, narrow: u64) -> u64 {
        self.base.wrapping_add(narrow << self.shift)
    }
}

pub(super) struct Oops {
    /// Every object lies here.
    pub heap: AddrRange,
    pub alignment: u64,
    references: Option<Compression>,
    classes: Option<Compression>,
    /// With compact headers, the class is in the mark word from this bit up.
    class_bit: Option<u64>,
    pub barrier: Option<Barrier>,
    /// Whether an object that has moved leads to its copy while the program runs, as under Shenandoah.
    has_forwarding: bool,
}

impl Oops {
    pub fn new(jvm: Jvm<'_>, collector: Collector) -> Option<Self> {
        let compression =
            |is_on: bool, owner, name| if is_on { Compression::read(jvm, owner, name).map(Some) } else { Some(None) };
        let is_compact = jvm.is_on("UseCompactObjectHeaders");
        let has_narrow_classes = is_compact || jvm.is_on("UseCompressedClassPointers");
        let class_bit = jvm.tables.at("markWord::klass_shift").filter(|&bit| bit < 64);
        let barrier = match collector {
            Collector::Z { is_generational } => Some(ZHeap::find(jvm, is_generational)?.barrier(jvm)?),
            _ => None,
        };
        let alignment = jvm.number("ObjectAlignmentInBytes").unwrap_or(8);
        Some(Self {
            heap: if barrier.is_some() { 1..u64::MAX } else { jvm.reserved()? },
            alignment: Some(alignment).filter(|bytes| bytes.is_power_of_two() && (8..=256).contains(bytes))?,
            references: compression(jvm.is_on("UseCompressedOops"), "CompressedOops", "_narrow_oop")?,
            classes: compression(has_narrow_classes, "CompressedKlassPointers", "_narrow_klass")?,
            class_bit: if is_compact { Some(class_bit?) } else { None },
            barrier,
            has_forwarding: collector == Collector::Shenandoah,
        })
    }

    /// The size of a reference in an object.
    pub fn width(&self) -> u64 {
        if self.references.is_some() { 4 } else { 8 }
    }

    /// The object that the bytes of a field refer to. `memory` has the collector's tables.
    pub fn decode(&self, memory: &dyn TargetMemory, bytes: &[u8]) -> Option<u64> {
        match self.references {
            Some(compression) => {
                let narrow = Some(u32::from_ne_bytes(*bytes.first_chunk()?)).filter(|&narrow| narrow != 0)?;
                Some(compression.expand(narrow.into())).filter(|object| self.heap.contains(object))
            }
            None => self.decode_wide(memory, u64::from_ne_bytes(*bytes.first_chunk()?)),
        }
    }

    /// Like `decode` for a reference outside the heap, which is never compressed.
    pub fn decode_wide(&self, memory: &dyn TargetMemory, word: u64) -> Option<u64> {
        match &self.barrier {
            Some(barrier) => barrier.load(memory, word),
            None => Some(word).filter(|object| self.heap.contains(object)),
        }
    }

    /// The object that the field at `address` refers to.
    pub fn field(&self, memory: &dyn TargetMemory, address: u64) -> Option<u64> {
        Some(self.current(memory, self.decode(memory, &memory.bytes(address, self.width())?)?))
    }

    /// The object that the handle at `address` refers to.
    pub fn handle(&self, memory: &dyn TargetMemory, address: u64) -> Option<u64> {
        Some(self.current(memory, self.decode_wide(memory, memory.word(address, 0)?)?))
    }

    fn current(&self, memory: &dyn TargetMemory, object: u64) -> u64 {
        let mark = self.has_forwarding.then(|| memory.word(object, 0)).flatten();
        let copy = mark.filter(|&mark| Self::has_moved(mark)).map(|mark| mark & !FORWARDED);
        copy.filter(|copy| self.heap.contains(copy)).unwrap_or(object)
    }

    /// An object's mark word and its class.
    pub fn header(&self, memory: &dyn TargetMemory, object: u64) -> Option<(u64, u64)> {
        let mark = memory.word(object, 0)?;
        let class = match (self.classes, self.class_bit) {
            (Some(compression), Some(bit)) => compression.expand(mark >> bit),
            (Some(compression), None) => compression.expand(u32::from_ne_bytes(memory.array(object, 8)?).into()),
            (None, _) => memory.word(object, 8)?,
        };
        Some((mark, class))
    }

    pub fn has_moved(mark: u64) -> bool {
        mark & FORWARDED == FORWARDED
    }

    /// The offset of an array's length, which follows the class.
    pub fn length_offset(&self) -> u64 {
        match (self.classes, self.class_bit) {
            (_, Some(_)) => 8,
            (Some(_), None) => 12,
            (None, None) => 16,
        }
    }

    /// Adds the addresses of the objects that the words of some frames could refer to.
    pub fn guess_in_frames(&self, memory: &dyn TargetMemory, frames: &[u8], found: &mut Vec<u64>) {
        for word in frames.as_chunks().0.iter().copied().map(u64::from_ne_bytes).filter(|&word| word != 0) {
            if let Some(barrier) = &self.barrier {
                found.extend(barrier.guess(memory, word).into_iter().flatten());
                continue;
            }
            // Compiled code also keeps references in their compressed form.
            let halves = [word & 0xffff_ffff, word >> 32].map(|half| Some(self.references?.expand(half)));
            let guesses = halves.into_iter().flatten().filter(|&guess| guess != word).chain([word]);
            found.extend(guesses.filter(|guess| self.heap.contains(guess)));
        }
    }

    pub fn class_of(&self, memory: &dyn TargetMemory, object: u64) -> Option<u64> {
        self.header(memory, object).map(|(_, class)| class)
    }
}
