//! A limit on what a file can make its reader allocate. A few compressed kilobytes can stand for gigabytes.

use crate::error::ReadError;

/// For each byte of the file, whatever the machine. Real recordings take a small part of it.
const USUAL_RATIO: u64 = 256;
/// What a file gets beyond that, and for each of its bytes, up to half of the machine's memory. A flood of equal
/// events compresses this well.
const EXTRA: u64 = 1 << 30;
const EXTRA_RATIO: u64 = 16384;

pub(crate) struct Budget {
    spent: u64,
    most_extra: u64,
}

fn machine_memory() -> Option<u64> {
    let text = std::fs::read_to_string("/proc/meminfo").ok()?;
    let kilobytes = text.lines().find_map(|line| line.strip_prefix("MemTotal:"))?.split_whitespace().next()?;
    kilobytes.parse::<u64>().ok()?.checked_mul(1024)
}

impl Budget {
    pub(crate) fn new() -> Self {
        Self { spent: 0, most_extra: machine_memory().map_or(u64::MAX, |bytes| bytes / 2) }
    }

    /// Once `read` bytes of the file have been read.
    fn limit(&self, read: u64) -> u64 {
        let extra = read.saturating_mul(EXTRA_RATIO).saturating_add(EXTRA).min(self.most_extra);
        read.saturating_mul(USUAL_RATIO).saturating_add(extra)
    }

    pub(crate) fn left(&self, read: u64) -> u64 {
        self.limit(read).saturating_sub(self.spent)
    }

    pub(crate) fn spend(&mut self, bytes: u64, read: u64) -> Result<(), ReadError> {
        if bytes > self.left(read) {
            let limit = self.limit(read) >> 20;
            return Err(ReadError::TooLarge(format!(
                "its first {read} bytes would take more than {limit} MiB of memory"
            )));
        }
        self.spent += bytes;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_adds_up_and_grows_with_the_file_also_on_a_small_machine() {
        let mut budget = Budget { spent: 0, most_extra: 4 << 30 };
        assert!(budget.spend(600 << 20, 100).is_ok() && budget.spend(600 << 20, 200).is_err());
        assert!(budget.spend(3 << 30, 1 << 20).is_ok() && budget.spend(3 << 30, 1 << 20).is_err());
        assert!(budget.spend(20 << 30, 100 << 20).is_ok());
    }
}
