//! A group of mallocng: up to 32 slots of one size after a header, which a record elsewhere describes.

use memsampler_facts::AddrRange;

use crate::heaps::copy::halves;
use crate::heaps::memory::ADDRESS_LIMIT;
use crate::heaps::window::Window;

/// Sizes and offsets are counted in these. A group's header takes one.
pub(super) const UNIT: u64 = 16;
/// The words of `struct meta`.
pub(super) const RECORD_WORDS: usize = 5;
/// The bytes before each block that describe it, and which lie at the end of the slot before.
const BLOCK_HEADER: u64 = 4;
/// The class of a block that has a mapping of its own.
const LONE: u64 = 63;
/// The top three bits of a header's second byte give the unused bytes at the slot's end, or else one of these.
const LONG_SLACK: u64 = 5;
const NESTED_GROUP: u64 = 6;
const MOVED: u64 = 7;

/// What `free` writes to that byte. No live block has it there.
pub(super) const FREED_MARK: u8 = 255;

/// The slot size of each class, in units.
const CLASS_UNITS: [u64; 48] = [
    1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 15, 18, 20, 25, 31, 36, 42, 50, 63, 72, 84, 102, 127, 146, 170, 204, 255, 292,
    340, 409, 511, 584, 682, 818, 1023, 1169, 1364, 1637, 2047, 2340, 2730, 3276, 4095, 4680, 5460, 6552, 8191,
];

/// Where a group's memory came from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Source {
    /// A mapping of so many units of 4 KiB.
    Mapped(u32),
    /// A slot of a larger group.
    Nested,
    /// The unused end of a library's data, which the dynamic linker gave to malloc.
    Donated,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Group {
    pub(super) start: u64,
    pub(super) slot_size: u64,
    pub(super) source: Source,
    /// A bit for each slot that is in use.
    held: u32,
    slots: u8,
    pub(super) is_lone: bool,
}

/// What a slot in use has.
pub(super) enum Slot {
    Block(AddrRange),
    Group,
    /// It has been freed since its record was read.
    Freed,
}

impl Group {
    /// Returns `None` if the record is torn or garbage. The caller has checked that it is in use.
    pub(super) fn parse(record: &[u64; RECORD_WORDS]) -> Option<Self> {
        let [_previous, _next, start, masks, bits] = *record;
        let slots = (bits & 31) + 1;
        let is_freeable = bits >> 5 & 1 == 1;
        let class = bits >> 6 & 63;
        let source = match u32::try_from(bits >> 12).ok()? {
            0 if is_freeable => Source::Nested,
            0 => Source::Donated,
            length => Source::Mapped(length),
        };
        let slot_size = match source {
            Source::Mapped(length) if slots == 1 => u64::from(length) * 4096 - UNIT,
            _ => CLASS_UNITS.get(class as usize)? * UNIT,
        };
        let (available, freed) = halves(masks);
        let held = (!(available | freed) & ((1 << slots) - 1)) as u32;
        let group = Self { start, slot_size, source, held, slots: slots as u8, is_lone: class == LONE };
        let is_placed = start < ADDRESS_LIMIT && start % UNIT == 0;
        let fits = || group.mapping().is_none_or(|mapping| start % 4096 == 0 && group.range().end <= mapping.end);
        (is_placed && (available | freed) >> slots == 0 && fits()).then_some(group)
    }

    /// Its header and its slots.
    pub(super) fn range(&self) -> AddrRange {
        self.start..self.slot(self.slots).start
    }

    pub(super) fn mapping(&self) -> Option<AddrRange> {
        let Source::Mapped(length) = self.source else { return None };
        Some(self.start..self.start + u64::from(length) * 4096)
    }

    fn slot(&self, index: u8) -> AddrRange {
        let start = self.start + UNIT + u64::from(index) * self.slot_size;
        start..start + self.slot_size
    }

    /// The slots that are in use, or else those that are free.
    pub(super) fn slots(&self, in_use: bool) -> impl Iterator<Item = AddrRange> {
        (0..self.slots).filter(move |index| (self.held >> index & 1 == 1) == in_use).map(|index| self.slot(index))
    }

    pub(super) fn held_bytes(&self) -> u64 {
        u64::from(self.held.count_ones()) * self.slot_size
    }

    pub(super) fn free_bytes(&self) -> u64 {
        u64::from(self.slots) * self.slot_size - self.held_bytes()
    }

    /// The size of the slot that a nested group lies in.
    pub(super) fn outer_slot_size(&self) -> u64 {
        let units = (self.range().end - self.start) / UNIT;
        CLASS_UNITS.get(CLASS_UNITS.partition_point(|&class| class < units)).map_or(0, |class| class * UNIT)
    }
}

impl Slot {
    /// Reads the headers of a slot in use. malloc moves a block within its slot, and notes how much of it is unused.
    pub(super) fn read(window: &mut Window<'_>, slot: AddrRange) -> Option<Self> {
        let end = slot.end - BLOCK_HEADER;
        let mut start = slot.start;
        let mut header = header_of(window, start)?;
        if kind_of(header) == MOVED && !is_freed(header) {
            start += (header >> 16) * UNIT;
            header = header_of(window, start).filter(|_| start <= end)?;
        }
        let slack = match kind_of(header) {
            NESTED_GROUP => return Some(Self::Group),
            MOVED => return is_freed(header).then_some(Self::Freed),
            LONG_SLACK => halves(window.pair(slot.end - UNIT)?[1]).0,
            slack => slack,
        };
        // A block of no bytes still has an address that a pointer can hold.
        let size = (end - start).checked_sub(slack)?.max(1);
        Some(Self::Block(start..start + size))
    }
}

fn header_of(window: &mut Window<'_>, block: u64) -> Option<u64> {
    Some(halves(window.pair(block - UNIT)?[1]).1)
}

fn is_freed(header: u64) -> bool {
    (header >> 8) as u8 == FREED_MARK
}

fn kind_of(header: u64) -> u64 {
    header >> 13 & 7
}
