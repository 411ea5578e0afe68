//! The segments of mimalloc 2. Each is aligned to 32 MiB, and starts with a table that has a descriptor for each slice.

use memsampler_facts::AddrRange;

use super::page::{ATTEMPTS, Layout, Offset, Page, Parts, SLICE};
use crate::heaps::copy::{halves, sparse_words};
use crate::heaps::memory::{ADDRESS_LIMIT, Memory};

pub(super) const SEGMENT_ALIGNMENT: u64 = 32 << 20;
/// The fields before the table vary by version, but never take more words than this.
const HEADER_WORDS: usize = 72;
/// The sizes that a descriptor can have, in words.
const STRIDES: [usize; 3] = [10, 12, 14];
/// A segment has 512 slices, or 1,024 before 2.0.9, unless it holds one huge block.
const USUAL_SLICES: [u64; 2] = [512, 1024];
const MAX_HEADER_SLICES: u64 = 4;

/// The header of a segment.
#[derive(Debug, Clone)]
pub(super) struct Segment {
    pub(super) range: AddrRange,
    /// The thread that owns it.
    pub(super) thread: u64,
    table: u64,
    entries: usize,
    header_slices: u64,
    /// The layouts that its descriptors may have, the likeliest first.
    layouts: &'static [Layout],
}

/// A run of slices in the table.
struct Span {
    index: usize,
    slices: u64,
}

impl Segment {
    /// Recognises a segment by the five fields before its table, and by the first descriptor, which covers the header.
    pub(super) fn at(memory: &Memory, address: u64) -> Option<Self> {
        let header: [u64; HEADER_WORDS] = memory.words(address)?;
        (16..HEADER_WORDS - 11).find_map(|position| Self::with_fields_at(address, &header, position))
    }

    fn with_fields_at(address: u64, header: &[u64], position: usize) -> Option<Self> {
        let (&[slices, header_slices, kind, fourth, fifth], first) = header[position..].split_first_chunk()?;
        let is_huge = halves(kind).0 == 1;
        let is_usual = halves(kind).0 == 0 && USUAL_SLICES.contains(&slices);
        let has_header = (1..=MAX_HEADER_SLICES).contains(&header_slices) && first[0] == header_slices;
        if !has_header || !(is_huge || is_usual) || slices <= header_slices || slices >= ADDRESS_LIMIT / SLICE {
            return None;
        }
        // A secure build leaves out the last slice, which is a guard.
        let is_entry_count = |count: u64| USUAL_SLICES.iter().any(|&usual| count.abs_diff(slices.min(usual)) <= 1);
        let (entries, thread) = [(fourth, fifth), (fifth, fourth)].into_iter().find(|pair| is_entry_count(pair.0))?;
        let layouts: &[Layout] = if first[5] == header_slices * SLICE {
            &[Layout::Late]
        } else if halves(first[3]).1 != header_slices * SLICE {
            return None;
        } else if header[4] == slices * SLICE {
            // The segment's size is stored from 2.1.2.
            &[Layout::Early(Offset::Blocks)]
        } else if header_slices > 1 {
            &[Layout::Early(Offset::Fixed(128)), Layout::Early(Offset::Fixed(384))]
        } else {
            &[Layout::Early(Offset::Fixed(384)), Layout::Early(Offset::Blocks)]
        };
        let range = address..address + slices * SLICE;
        let table = address + 8 * (position as u64 + 5);
        Some(Self { range, thread, table, entries: entries as usize, header_slices, layouts })
    }

    /// Adds its pages to `parts`.
    pub(super) fn read(&self, memory: &Memory, parts: &mut Parts) {
        let header_end = self.range.start + self.header_slices * SLICE;
        parts.ranges.push(self.range.clone());
        parts.metadata.push(self.range.start..header_end);
        let mut best = None;
        for _ in 0..ATTEMPTS {
            best = self.read_table(memory).or(best);
            if best.as_ref().is_some_and(|found| found.unread.is_empty()) {
                break;
            }
        }
        match best {
            Some(found) => {
                parts.pages.extend(found.pages);
                parts.unread.extend(found.unread);
            }
            None => parts.unread.push(header_end..self.range.end),
        }
    }

    fn read_table(&self, memory: &Memory) -> Option<Parts> {
        let room = (self.range.start + self.header_slices * SLICE - self.table) as usize / 8;
        let words = sparse_words(memory, self.table, room.min(self.entries * STRIDES[2]))?;
        let (stride, spans) = STRIDES.iter().find_map(|&stride| Some((stride, self.spans(&words, stride)?)))?;
        let readings = self.layouts.iter().map(|&layout| self.pages(&words, stride, &spans, layout));
        readings.min_by_key(|found| found.unread.len())
    }

    /// The spans after the header, if descriptors of `stride` words make them cover the segment exactly.
    fn spans(&self, words: &[u64], stride: usize) -> Option<Vec<Span>> {
        let mut spans = Vec::new();
        let mut index = self.header_slices as usize;
        while index < self.entries {
            let (slices, distance_to_first) = halves(words.get(index * stride..(index + 1) * stride)?[0]);
            if slices == 0 || distance_to_first != 0 {
                return None;
            }
            spans.push(Span { index, slices });
            index += slices as usize;
        }
        (self.range.start + index as u64 * SLICE <= self.range.end).then_some(spans)
    }

    fn pages(&self, words: &[u64], stride: usize, spans: &[Span], layout: Layout) -> Parts {
        let mut found = Parts::default();
        for span in spans {
            let descriptor = &words[span.index * stride..][..stride];
            let block_size = if layout == Layout::Late { descriptor[5] } else { halves(descriptor[3]).1 };
            if block_size == 0 {
                continue;
            }
            let start = self.range.start + span.index as u64 * SLICE;
            let extent = start..start + span.slices * SLICE;
            let page = Page::parse(layout, self.table + (8 * span.index * stride) as u64, descriptor, extent.clone());
            match page.filter(|page| page.lists_start_at_blocks() && page.fills_extent()) {
                Some(page) => found.pages.push(page),
                None => found.unread.push(extent),
            }
        }
        found
    }
}
