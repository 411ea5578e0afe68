//! ZGC: its totals, and what its load barrier would do with a reference.
//!
//! A reference carries a colour. One of an earlier colour may still have the address from which its object has since
//! been moved, and a forwarding table for each evacuated page has the new address.

use memsampler_process::TargetMemory;

use crate::jvm::hotspot::heap::jvm::Jvm;
use crate::jvm::hotspot::memory::Memory;

/// The tables of pages have an entry for each 2 MiB.
const GRANULE_BITS: u64 = 21;
/// The distance between the copies of a value that ZGC keeps for each NUMA node.
const NODE_STRIDE: u64 = 4096;
const MAX_NODES: u64 = 1024;
const MAX_PROBES: u64 = 256;
/// In a generational reference, one of the four bits from here up says in which phase it was last brought up to date.
const PHASE_BIT: u64 = 12;
/// Both of these are set in a reference from an old object to an old one that has been promoted.
const REMEMBERED: u64 = 0b11 << 4;

pub(super) struct ZHeap {
    address: u64,
    /// The first letter of the names of its types. JDK 21 to 23 call the kind with one generation `X`.
    letter: char,
    is_generational: bool,
}

impl ZHeap {
    pub fn find(jvm: Jvm<'_>, is_generational: bool) -> Option<Self> {
        let letter = if !is_generational && jvm.tables.size("XHeap").is_some() { 'X' } else { 'Z' };
        let address = jvm.member(jvm.heap()?, &format!("{letter}CollectedHeap::_heap"))?;
        Some(Self { address, letter, is_generational })
    }

    /// The offset of a field, with `Z` for the letter.
    fn at(&self, jvm: Jvm<'_>, field: &str) -> Option<u64> {
        jvm.tables.at(&field.replace('Z', &self.letter.to_string()))
    }

    fn part(&self, jvm: Jvm<'_>, field: &str) -> Option<u64> {
        self.address.checked_add(self.at(jvm, field)?)
    }

    /// The used and the committed bytes.
    pub fn usage(&self, jvm: Jvm<'_>) -> Option<(u64, u64)> {
        let allocator = self.part(jvm, "ZHeap::_page_allocator")?;
        let Some(partitions) = jvm.pointer(allocator, "ZPageAllocator::_partitions") else {
            let field = |name| jvm.memory.word(allocator, self.at(jvm, name)?);
            let physical =
                || jvm.word(jvm.member(allocator, "ZPageAllocator::_physical")?, "ZPhysicalMemoryManager::_capacity");
            return field("ZPageAllocator::_used").zip(field("ZPageAllocator::_capacity").or_else(physical));
        };
        let nodes = jvm.count(0, "ZNUMA::_count").filter(|&nodes| nodes <= MAX_NODES)?;
        let sum = |field| {
            let of_node = |node: u64| jvm.word(partitions.wrapping_add(node * NODE_STRIDE), field);
            (0..nodes).try_fold(0u64, |sum, node| sum.checked_add(of_node(node)?))
        };
        sum("ZPartition::_used").zip(sum("ZPartition::_capacity"))
    }

    /// The barrier of the present phase. JDK 11 does not export what it needs.
    pub fn barrier(&self, jvm: Jvm<'_>) -> Option<Barrier> {
        let globals = jvm.memory.pointer(self.at(jvm, "ZGlobalsForVMStructs::_instance_p")?, 0)?;
        let global = |name: &str| {
            let place = self.at(jvm, &format!("ZGlobalsForVMStructs::_Z{name}"))?;
            jvm.memory.word(jvm.memory.pointer(globals, place)?, 0)
        };
        let offset_mask = global("AddressOffsetMask")?;
        let map = |table: u64| jvm.memory.pointer(table, self.at(jvm, "ZGranuleMapForPageTable::_map")?);
        let colours = if self.is_generational {
            let [young, old] = self.forwarding_tables(jvm)?.map(map);
            Colours::Low { good: phase_of(global("PointerLoadGoodMask")?)?, young: young?, old: old? }
        } else {
            let table = map(self.part(jvm, "ZHeap::_forwarding_table")?)?;
            Colours::High { good: global("AddressGoodMask")?, stale: global("AddressWeakBadMask")?, table }
        };
        Some(Barrier {
            colours,
            offset_mask,
            pages: map(self.part(jvm, "ZHeap::_page_table")?)?,
            page_top: self.at(jvm, "ZPage::_top")?,
            page_start: self.at(jvm, "ZForwarding::_virtual")?,
            alignment_bits: self.at(jvm, "ZForwarding::_object_alignment_shift")?,
            length: self.at(jvm, "ZForwarding::_entries")?,
            entries: jvm.tables.size(&format!("{}Forwarding", self.letter))?,
        })
    }

    /// The tables of the young and the old generation. They are not exported, but a generation begins with its number,
    /// the addresses of the page allocator and the page table, and its forwarding table.
    fn forwarding_tables(&self, jvm: Jvm<'_>) -> Option<[u64; 2]> {
        let shared = [self.part(jvm, "ZHeap::_page_allocator")?, self.part(jvm, "ZHeap::_page_table")?];
        let words = jvm.memory.words(self.address, jvm.tables.size("ZHeap")?);
        let table = |number: u8| {
            let index = words.windows(3).position(|at| at[0] as u8 == number && at[1..] == shared)?;
            self.address.checked_add(8 * (index as u64 + 3))
        };
        Some([table(0)?, table(1)?])
    }
}

#[derive(Clone, Copy)]
enum Colours {
    /// One generation: the colour is above the offset, and selects one of three views of the heap.
    High { good: u64, stale: u64, table: u64 },
    /// Two generations: the colour is below the address. The low bit of a phase flips with each relocation of the young
    /// generation, and the high bit with each of the old.
    Low { good: u32, young: u64, old: u64 },
}

pub(super) struct Barrier {
    colours: Colours,
    offset_mask: u64,
    pages: u64,
    page_top: u64,
    /// Places in a `ZForwarding`.
    page_start: u64,
    alignment_bits: u64,
    length: u64,
    entries: u64,
}

/// On arm64 the bits of the phase are inverted, so that the only clear one tells it.
fn phase_of(reference: u64) -> Option<u32> {
    let bits = if cfg!(target_arch = "aarch64") { !reference } else { reference } >> PHASE_BIT & 0xf;
    // On x86-64 the low bits of the address, which are zero, lie over those above the one that is set.
    (bits != 0).then(|| bits.trailing_zeros())
}

impl Barrier {
    /// The present address of the object that a coloured reference leads to.
    pub fn load(&self, memory: &dyn TargetMemory, reference: u64) -> Option<u64> {
        match self.colours {
            Colours::High { good, stale, table } => {
                let offset = Some(reference & self.offset_mask).filter(|_| reference != 0)?;
                let moved = (reference & stale != 0).then(|| self.forward(memory, table, offset)).flatten();
                Some(good | moved.unwrap_or(offset))
            }
            Colours::Low { good, young, old } => {
                let phase = phase_of(reference)?;
                let shift = if cfg!(target_arch = "aarch64") { 16 } else { PHASE_BIT + 1 + u64::from(phase) };
                let address = Some(reference >> shift).filter(|&address| address > self.offset_mask)?;
                let offset = address & self.offset_mask;
                let table = match phase ^ good {
                    0 => return Some(address),
                    0b01 => young,
                    0b10 => old,
                    _ if reference & REMEMBERED != REMEMBERED && entry(memory, young, offset).is_some() => young,
                    _ => old,
                };
                Some((address - offset) | self.forward(memory, table, offset).unwrap_or(offset))
            }
        }
    }

    /// The addresses that a word of a frame could stand for. A thread that has slept since before a relocation still
    /// has old addresses, and with two generations its references have no colour to tell so.
    pub fn guess(&self, memory: &dyn TargetMemory, word: u64) -> [Option<u64>; 3] {
        let offset = word & self.offset_mask;
        let base = word - offset;
        let has_view = base.is_power_of_two() && base >> 3 <= self.offset_mask;
        match self.colours {
            Colours::High { .. } => [self.load(memory, word).filter(|_| has_view), None, None],
            Colours::Low { young, old, .. } => {
                let moved = |table| Some(base | self.forward(memory, table, offset)?);
                if base.wrapping_sub(1) == self.offset_mask {
                    [Some(word), moved(young), moved(old)]
                } else {
                    // The frames of a virtual thread that is not running do have colours.
                    [self.load(memory, word).filter(|load| load >> 1 <= self.offset_mask), None, None]
                }
            }
        }
    }

    /// Whether the address is in the filled part of a page that is in use.
    pub fn is_allocated(&self, memory: &dyn TargetMemory, address: u64) -> bool {
        let offset = address & self.offset_mask;
        let top = entry(memory, self.pages, offset).and_then(|page| memory.word(page, self.page_top));
        top.is_some_and(|top| offset < top)
    }

    /// Looks up an offset in a hash table whose entries have a bit that marks them as used, 45 bits of the new offset,
    /// and the object's index in its old page.
    fn forward(&self, memory: &dyn TargetMemory, table: u64, offset: u64) -> Option<u64> {
        let forwarding = entry(memory, table, offset)?;
        let within = offset.checked_sub(memory.word(forwarding, self.page_start)?)?;
        let index = within.checked_shr(memory.count(forwarding, self.alignment_bits)? as u32)?;
        let length = memory.count(forwarding, self.length).filter(|length| length.is_power_of_two())?;
        let first = u64::from(hash(index as u32));
        let slots = (0..length.min(MAX_PROBES)).map(|probe| self.entries + 8 * ((first + probe) % length));
        let mut entries = slots.map_while(|slot| memory.word(forwarding, slot).filter(|entry| entry & 1 == 1));
        entries.find(|entry| entry >> 46 == index).map(|entry| entry >> 1 & ((1 << 45) - 1))
    }
}

fn entry(memory: &dyn TargetMemory, table: u64, offset: u64) -> Option<u64> {
    memory.pointer(table, 8 * (offset >> GRANULE_BITS))
}

/// Thomas Wang's hash of an integer, which the forwarding tables use.
fn hash(mut key: u32) -> u32 {
    key = (!key).wrapping_add(key << 15);
    key ^= key >> 12;
    key = key.wrapping_add(key << 2);
    key ^= key >> 4;
    key = key.wrapping_mul(2057);
    key ^ key >> 16
}
