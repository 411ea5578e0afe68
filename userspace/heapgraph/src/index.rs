//! Finds the object at an address, in a few cache misses however large the heap is.

use rustc_hash::FxHashMap;

/// A page of this size has few enough objects to search quickly, and enough that the table of pages stays small.
const PAGE_BITS: u32 = 12;

pub(crate) struct Index {
    /// Each object's offset in its page, in the order of addresses.
    offsets: Vec<u16>,
    /// The objects in the same order.
    objects: Vec<u32>,
    /// For each page, the start and the end of its entries in `offsets` and `objects`.
    pages: FxHashMap<u64, (u32, u32)>,
}

fn split(address: u64) -> (u64, u16) {
    (address >> PAGE_BITS, (address % (1 << PAGE_BITS)) as u16)
}

impl Index {
    pub const BATCH: usize = 32;

    pub fn new(addresses: &[u64]) -> Self {
        let mut objects: Vec<u32> = (0..addresses.len() as u32).collect();
        // A heap is walked region by region, and the stable sort merges such runs.
        objects.sort_by_key(|&object| addresses[object as usize]);
        let mut offsets = Vec::with_capacity(objects.len());
        let mut pages = FxHashMap::default();
        let position = |object: &u32| split(addresses[*object as usize]);
        for neighbours in objects.chunk_by(|one, next| position(one).0 == position(next).0) {
            let start = offsets.len() as u32;
            offsets.extend(neighbours.iter().map(|object| position(object).1));
            pages.insert(position(&neighbours[0]).0, (start, offsets.len() as u32));
        }
        Self { offsets, objects, pages }
    }

    pub fn find(&self, address: u64) -> Option<u32> {
        let mut one = [address];
        self.find_each(&mut one);
        one[0].try_into().ok()
    }

    /// Replaces up to [`Self::BATCH`] addresses with their objects, or `u64::MAX`. Each step is taken for all of them
    /// before the next, so that none waits for another's memory.
    pub fn find_each(&self, addresses: &mut [u64]) {
        let mut ranges = [(0, 0); Self::BATCH];
        let ranges = &mut ranges[..addresses.len()];
        for (range, &address) in ranges.iter_mut().zip(&*addresses) {
            let (start, end) = self.pages.get(&split(address).0).copied().unwrap_or_default();
            *range = (start, end - start);
        }
        while ranges.iter().any(|&(_, length)| length > 1) {
            for ((start, length), &address) in ranges.iter_mut().zip(&*addresses) {
                let half = *length / 2;
                let is_later = self.offsets[(*start + half) as usize] <= split(address).1;
                *start += half * u32::from(is_later);
                *length -= half;
            }
        }
        for (&(position, length), address) in ranges.iter().zip(addresses) {
            let is_found = length == 1 && self.offsets[position as usize] == split(*address).1;
            *address = if is_found { self.objects[position as usize].into() } else { u64::MAX };
        }
    }
}
