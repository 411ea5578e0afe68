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
pub struct AddressFilter(Bits);

impl Default for AddressFilter {
    fn default() -> Self {
        Self(Bits(vec![0; (Self::STRETCHES / 64) as usize]))
    }
}

impl AddressFilter {
    const STRETCH_BITS: u32 = 20;
    const STRETCHES: u64 = 1 << 20;

    /// Lets the `size` bytes at `start` pass, and the address just after them.
    pub fn add(&mut self, start: u64, size: u64) {
        let stretches = start >> Self::STRETCH_BITS..=start.saturating_add(size) >> Self::STRETCH_BITS;
        for stretch in stretches.take(Self::STRETCHES as usize) {
            self.0.insert((stretch % Self::STRETCHES) as u32);
        }
    }

    /// Whether `address` may lie in a range.
    #[inline]
    pub fn passes(&self, address: u64) -> bool {
        self.0.contains(((address >> Self::STRETCH_BITS) % Self::STRETCHES) as u32)
    }
}
