//! A set of small numbers, at one bit each.

/// A set that grows to fit its largest member.
#[derive(Debug, Clone, Default)]
pub struct Bits(Vec<u64>);

impl Bits {
    /// Adds `number`, and says whether it is new.
    #[inline]
    pub fn insert(&mut self, number: u32) -> bool {
        let word = number as usize / 64;
        if word >= self.0.len() {
            self.0.resize(word + 1, 0);
        }
        let is_new = !self.contains(number);
        self.0[word] |= 1 << (number % 64);
        is_new
    }

    /// Whether `number` was added.
    #[inline]
    pub fn contains(&self, number: u32) -> bool {
        self.0.get(number as usize / 64).is_some_and(|word| word >> (number % 64) & 1 == 1)
    }
}

/// Tells in one cached load that an address lies in none of some ranges. It may pass an address that does not.
pub struct AddressFilter {
    /// A bit for each stretch of addresses. Stretches that are far apart share one.
    bits: Bits,
    stretch_log: u32,
    mask: u64,
}

impl Default for AddressFilter {
    /// For whole heaps and files.
    fn default() -> Self {
        Self::new(20, 20)
    }
}

impl AddressFilter {
    /// For scattered blocks, of `bytes` in all, among many others.
    pub fn fine(bytes: u64) -> Self {
        const BITS_LOG: u32 = 24;
        // The blocks fill about a sixteenth of the bits.
        Self::new((bytes >> (BITS_LOG - 4)).max(64).ilog2(), BITS_LOG)
    }

    fn new(stretch_log: u32, bits_log: u32) -> Self {
        Self { bits: Bits(vec![0; (1 << bits_log) / 64]), stretch_log, mask: (1 << bits_log) - 1 }
    }

    /// Lets the `size` bytes at `start` pass, and the address just after them.
    #[inline]
    pub fn add(&mut self, start: u64, size: u64) {
        let first = start >> self.stretch_log;
        let last = (start.saturating_add(size) >> self.stretch_log).min(first + self.mask);
        for stretch in first..last + 1 {
            self.bits.insert((stretch & self.mask) as u32);
        }
    }

    /// Whether `address` may lie in a range.
    #[inline]
    pub fn passes(&self, address: u64) -> bool {
        self.bits.contains((address >> self.stretch_log & self.mask) as u32)
    }
}
