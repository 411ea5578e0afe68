//! A limit on what a file can make its reader allocate. A few compressed kilobytes can stand for gigabytes.

use crate::error::ReadError;

/// On any machine, the reader may allocate this many bytes for each byte of the file. Real recordings need far less.
const USUAL_RATIO: u64 = 256;
/// On top of that it may allocate `EXTRA`, plus `EXTRA_RATIO` for each byte, up to half of the machine's memory. A
/// flood of equal events really compresses that well.
const EXTRA: u64 = 1 << 30;
const EXTRA_RATIO: u64 = 16384;

pub(crate) struct SizeLimit {
    reserved: u64,
    max_extra: u64,
}

fn machine_memory() -> Option<u64> {
    let text = std::fs::read_to_string("/proc/meminfo").ok()?;
    let kilobytes = text.lines().find_map(|line| line.strip_prefix("MemTotal:"))?.split_whitespace().next()?;
    kilobytes.parse::<u64>().ok()?.checked_mul(1024)
}

impl SizeLimit {
    pub(crate) fn new() -> Self {
        Self { reserved: 0, max_extra: machine_memory().map_or(u64::MAX, |bytes| bytes / 2) }
    }

    /// Returns the limit that applies once `read` bytes of the file have been read.
    fn limit(&self, read: u64) -> u64 {
        let extra = read.saturating_mul(EXTRA_RATIO).saturating_add(EXTRA).min(self.max_extra);
        read.saturating_mul(USUAL_RATIO).saturating_add(extra)
    }

    pub(crate) fn left(&self, read: u64) -> u64 {
        self.limit(read).saturating_sub(self.reserved)
    }

    pub(crate) fn reserve(&mut self, bytes: u64, read: u64) -> Result<(), ReadError> {
        if bytes > self.left(read) {
            let limit = self.limit(read) >> 20;
            return Err(ReadError::TooLarge(format!(
                "its first {read} bytes would take more than {limit} MiB of memory"
            )));
        }
        self.reserved += bytes;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_adds_up_and_grows_with_the_file_also_on_a_small_machine() {
        let mut size_limit = SizeLimit { reserved: 0, max_extra: 4 << 30 };
        assert!(size_limit.reserve(600 << 20, 100).is_ok() && size_limit.reserve(600 << 20, 200).is_err());
        assert!(size_limit.reserve(3 << 30, 1 << 20).is_ok() && size_limit.reserve(3 << 30, 1 << 20).is_err());
        assert!(size_limit.reserve(20 << 30, 100 << 20).is_ok());
    }
}
