//! Spaces out a search that keeps failing.

/// Even a search that has always failed is repeated at every this many readings.
const MAX_INTERVAL: u32 = 32;

#[derive(Debug, Default)]
pub(super) struct Retry {
    readings: u32,
}

impl Retry {
    /// Counts one reading. The search is due at the first, the second, the fourth and so on.
    pub(super) fn is_due(&mut self) -> bool {
        self.readings = self.readings.wrapping_add(1);
        self.readings.is_power_of_two() || self.readings.is_multiple_of(MAX_INTERVAL)
    }
}
