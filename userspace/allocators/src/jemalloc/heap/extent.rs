//! The record of a run of pages (`edata_t`, which was `extent_t` before 5.3), and the size classes.

use std::cmp::Reverse;

use memsampler_facts::AddrRange;

/// Where a slab's bitmap starts in its record. A set bit is a free region.
pub(super) const BITMAP: u64 = 64;
const SLAB: u64 = 1 << 12;
const ACTIVE: u64 = 0;
const RETAINED: u64 = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Version {
    V5_3,
    /// 5.1 has the same records.
    V5_2,
}

/// What the version and the build's settings decide.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Format {
    pub(super) version: Version,
    /// The step between the smallest classes, which is 8 in Redis's build.
    pub(super) quantum: u64,
    pub(super) page_size: u64,
}

/// The first three words of a record.
#[derive(Debug, Clone, Copy)]
pub(super) struct Record {
    pub(super) at: u64,
    pub(super) bits: u64,
    pub(super) address: u64,
    /// Its low bits are a serial number.
    pub(super) size: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Contents {
    /// Regions of one size.
    Slab { region_size: u32, regions: u32, free_regions: u32 },
    /// One block, which starts this far in.
    Large { offset: u32, size: u64 },
    /// Dirty or muzzy pages, which a purge gives back.
    Unpurged,
    /// Address space whose pages have been given back, or were never used.
    Retained,
}

#[derive(Debug, Clone)]
pub(super) struct Extent {
    pub(super) record: u64,
    pub(super) range: AddrRange,
    pub(super) contents: Contents,
}

/// How well a format fits some active extents.
#[derive(Default)]
struct Fit {
    /// Those whose class is the one in the tree.
    with_class: usize,
    slabs: usize,
    /// The slabs that have that class, and the size that goes with it.
    usual_slabs: usize,
}

impl Record {
    fn is_slab(self) -> bool {
        self.bits & SLAB != 0
    }
}

impl Extent {
    pub(super) fn is_active(&self) -> bool {
        matches!(self.contents, Contents::Slab { .. } | Contents::Large { .. })
    }
}

impl Format {
    pub(super) fn all(page_size: u64) -> impl Iterator<Item = Self> {
        let versions = [Version::V5_3, Version::V5_2].into_iter();
        versions.flat_map(move |version| [16, 8].map(|quantum| Self { version, quantum, page_size }))
    }

    /// The format that fits these records, each with its class as the tree has it, and how many slabs prove it.
    pub(super) fn detect(records: &[(Record, u32)], page_size: u64) -> Option<(Self, usize)> {
        let fits = Self::all(page_size).map(|format| (format, format.fit(records)));
        let (format, fit) = fits.min_by_key(|(_, fit)| Reverse((fit.usual_slabs, fit.with_class)))?;
        // A few may have changed between the two reads, and an option gives some classes slabs of another size.
        (fit.with_class > 0 && 3 * fit.usual_slabs >= 2 * fit.slabs).then_some((format, fit.usual_slabs))
    }

    fn fit(self, records: &[(Record, u32)]) -> Fit {
        let mut fit = Fit::default();
        // A free extent keeps the class and the flag that it had, and the first two classes are alike in all formats.
        let tells = |record: Record| self.state(record) == ACTIVE && self.class(record) >= 2;
        for &(record, class_field) in records.iter().filter(|(record, _)| tells(*record)) {
            let has_class = [class_field, class_field >> 5].contains(&self.class(record));
            fit.with_class += usize::from(has_class);
            fit.slabs += usize::from(record.is_slab());
            fit.usual_slabs += usize::from(record.is_slab() && has_class && self.has_usual_size(record));
        }
        fit
    }

    fn state(self, record: Record) -> u64 {
        match self.version {
            Version::V5_3 => record.bits >> 17 & 7,
            Version::V5_2 => record.bits >> 16 & 3,
        }
    }

    /// A slab is the fewest pages that its regions fill exactly.
    fn has_usual_size(self, slab: Record) -> bool {
        let Some(region) = self.class_size(self.class(slab)) else { return false };
        let pages = region >> region.trailing_zeros().min(self.page_size.trailing_zeros());
        slab.size / self.page_size == pages
    }

    fn class_shift(self) -> u32 {
        match self.version {
            Version::V5_3 => 20,
            Version::V5_2 => 18,
        }
    }

    fn class(self, record: Record) -> u32 {
        u32::from((record.bits >> self.class_shift()) as u8)
    }

    /// The classes go up by the quantum at first, and then in four steps for each doubling.
    pub(super) fn class_size(self, class: u32) -> Option<u64> {
        let Some(class) = class.checked_sub(u32::from(self.quantum > 8)) else { return Some(8) };
        let step = u64::from(class % 4 + 1);
        match class / 4 {
            0 => Some(step * self.quantum),
            group @ 1..48 => Some(((4 + step) * self.quantum) << (group - 1)),
            _ => None,
        }
    }

    /// The number of classes that have slabs.
    pub(super) fn small_classes(self) -> usize {
        (0..).map_while(|class| self.class_size(class)).take_while(|&size| size < 4 * self.page_size).count()
    }

    /// Returns `None` if the record contradicts itself.
    pub(super) fn decode(self, record: Record) -> Option<Extent> {
        let start = record.address & !(self.page_size - 1);
        let size = record.size & !(self.page_size - 1);
        let contents = match self.state(record) {
            ACTIVE if record.is_slab() => self.slab(record, size)?,
            ACTIVE => self.large(record, size)?,
            RETAINED => Contents::Retained,
            // Dirty, muzzy, and two states on the way from one free state to another.
            1 | 2 | 4 | 5 => Contents::Unpurged,
            _ => return None,
        };
        let range = start..start.checked_add(size).filter(|_| size > 0)?;
        Some(Extent { record: record.at, range, contents })
    }

    fn slab(self, record: Record, size: u64) -> Option<Contents> {
        let region_size = self.class_size(self.class(record)).filter(|&size| size < 4 * self.page_size)?;
        let max_regions = self.page_size / 8;
        let regions = size / region_size;
        let free_regions = record.bits >> (self.class_shift() + 8) & (2 * max_regions - 1);
        (free_regions <= regions && (1..=max_regions).contains(&regions)).then_some(Contents::Slab {
            region_size: region_size as u32,
            regions: regions as u32,
            free_regions: free_regions as u32,
        })
    }

    /// Most builds add a page, and start the block at a random place in it. From 5.3.1 a block may be smaller than its
    /// class.
    fn large(self, record: Record, size: u64) -> Option<Contents> {
        let offset = record.address & (self.page_size - 1);
        let room = size.checked_sub(if offset > 0 { self.page_size } else { 0 })?;
        Some(Contents::Large { offset: offset as u32, size: self.class_size(self.class(record))?.min(room) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_classes_follow_the_quantum() {
        let format = |quantum| Format { version: Version::V5_3, quantum, page_size: 4096 };
        let sizes = |quantum| (0..11).filter_map(|class| format(quantum).class_size(class)).collect::<Vec<_>>();
        assert_eq!(sizes(16), [8, 16, 32, 48, 64, 80, 96, 112, 128, 160, 192]);
        assert_eq!(sizes(8), [8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112]);
        assert_eq!([16, 8].map(|quantum| format(quantum).small_classes()), [36, 39]);
    }
}
