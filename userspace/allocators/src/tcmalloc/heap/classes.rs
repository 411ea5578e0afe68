//! tcmalloc's table of size classes, which is the first thing to be found.

use crate::heaps::memory::Memory;

/// How the array of block sizes starts: class 0 is unused.
pub(super) const FIRST_SIZES: [u32; 3] = [0, 8, 16];
/// The lengths that the arrays of `SizeMap` have had.
const ARRAY_LENGTHS: [usize; 2] = [128, 96];
const MIN_CLASSES: usize = 20;
const MAX_PAGES: u64 = 1024;

#[derive(Debug, Clone, Copy)]
pub(super) struct Class {
    pub(super) block_size: u64,
    /// The number of blocks that move together between caches.
    pub(super) batch: u64,
    /// The pages of each of its spans.
    pub(super) pages: u64,
}

/// `SizeMap`.
#[derive(Debug, Clone)]
pub(super) struct Classes {
    /// The address of the array of sizes.
    pub(super) address: u64,
    /// The classes from 1 on.
    list: Vec<Class>,
    /// The length of every array that has an entry for each class.
    pub(super) array_length: usize,
    /// tcmalloc's pages are 8 KiB unless it was built otherwise.
    pub(super) page_shift: u32,
}

impl Classes {
    /// Recognises the array of sizes at `address`, with that of batches before it and that of pages after it.
    pub(super) fn at(memory: &Memory, address: u64) -> Option<Self> {
        ARRAY_LENGTHS.iter().find_map(|&length| Self::with_length(memory, address, length))
    }

    fn with_length(memory: &Memory, address: u64, array_length: usize) -> Option<Self> {
        let array_size = 4 * array_length as u64;
        let sizes = numbers::<4>(memory, address, array_length)?;
        let batches = numbers::<4>(memory, address.checked_sub(array_size)?, array_length)?;
        let pages = numbers::<8>(memory, (address + array_size).next_multiple_of(8), array_length)?;
        let class = |index: usize| Class { block_size: sizes[index], batch: batches[index], pages: pages[index] };
        let list: Vec<Class> = (1..array_length).map(class).take_while(|class| class.block_size != 0).collect();

        let is_sound =
            |class: &Class| (1..=u16::MAX.into()).contains(&class.batch) && (1..=MAX_PAGES).contains(&class.pages);
        let ascends = list.is_sorted_by(|left, right| left.block_size < right.block_size);
        if list.len() < MIN_CLASSES || batches[0] != 0 || !ascends || !list.iter().all(is_sound) {
            return None;
        }
        // A span of the largest class is one block.
        let largest = list.last()?;
        let page_size = largest.block_size / largest.pages;
        let is_page_size = page_size.is_power_of_two() && (4 << 10..=256 << 10).contains(&page_size);
        is_page_size.then(|| Self { address, list, array_length, page_shift: page_size.ilog2() })
    }

    pub(super) fn get(&self, number: usize) -> Option<Class> {
        self.list.get(number.checked_sub(1)?).copied()
    }

    /// Each class with its number.
    pub(super) fn numbered(&self) -> impl Iterator<Item = (usize, Class)> {
        (1..).zip(self.list.iter().copied())
    }
}

fn numbers<const WIDTH: usize>(memory: &Memory, address: u64, count: usize) -> Option<Vec<u64>> {
    let mut bytes = vec![[0; WIDTH]; count];
    memory.read(address, bytes.as_flattened_mut())?;
    let number = |bytes: &[u8; WIDTH]| bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte));
    Some(bytes.iter().map(number).collect())
}
