//! Remembers the result of a costly search of a target.

/// The most calls that pass between two attempts.
const LONGEST_WAIT: u32 = 64;

/// Something that a runtime may not have set up yet, or may never have. Failed searches become ever rarer.
pub(crate) struct Search<T> {
    found: Option<T>,
    calls: u32,
}

impl<T> Default for Search<T> {
    fn default() -> Self {
        Self { found: None, calls: 0 }
    }
}

impl<T> Search<T> {
    /// What was found before, or else by `search` if an attempt is due.
    pub fn get_or_try(&mut self, search: impl FnOnce() -> Option<T>) -> Option<&T> {
        if self.found.is_none() {
            self.calls = self.calls.wrapping_add(1);
            if self.calls.is_power_of_two() || self.calls.is_multiple_of(LONGEST_WAIT) {
                self.found = search();
            }
        }
        self.found.as_ref()
    }

    pub fn get(&self) -> Option<&T> {
        self.found.as_ref()
    }
}
