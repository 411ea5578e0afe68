//! From an address to its object, in a few cache misses however large the heap is.

use rustc_hash::FxHashMap;

/// Few enough objects to search, and many enough that the table is small beside them.
const PAGE_BITS: u32 = 12;

pub(crate) struct Index {
    /// Each object's offset in its page, in the order of addresses.
    offsets: Vec<u16>,
    /// The objects in the same order.
    objects: Vec<u32>,
    /// Each page's share of both.
    pages: FxHashMap<u64, (u32, u32)>,
}

fn split(address: u64) -> (u64, u16) {
    (address >> PAGE_BITS, (address % (1 << PAGE_BITS)) as u16)
}

impl Index {
    pub fn new(addresses: &[u64]) -> Self {
        let mut objects: Vec<u32> = (0..addresses.len() as u32).collect();
        // A heap is walked region by region, and the stable sort merges such runs.
        objects.sort_by_key(|&object| addresses[object as usize]);
        let (mut offsets, mut pages) = (Vec::with_capacity(objects.len()), FxHashMap::default());
        let place = |object: &u32| split(addresses[*object as usize]);
        for neighbours in objects.chunk_by(|one, next| place(one).0 == place(next).0) {
            let start = offsets.len() as u32;
            offsets.extend(neighbours.iter().map(|object| place(object).1));
            pages.insert(place(&neighbours[0]).0, (start, offsets.len() as u32));
        }
        Self { offsets, objects, pages }
    }

    pub fn find(&self, address: u64) -> Option<u32> {
        let (page, offset) = split(address);
        let &(start, end) = self.pages.get(&page)?;
        let place = self.offsets[start as usize..end as usize].binary_search(&offset).ok()?;
        Some(self.objects[start as usize + place])
    }
}
