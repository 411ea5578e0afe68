//! The index of the recordings in a folder, which decides the one to remove next.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, SystemTime};

use super::file_name;

/// A small file takes a whole block.
const BLOCK: u64 = 4096;
/// This bounds the memory that the index takes.
const MAX_FILES: usize = 50_000;

pub(super) fn on_disk(length: u64) -> u64 {
    length.max(1).next_multiple_of(BLOCK)
}

#[derive(Default)]
struct FileSet {
    bytes: u64,
    /// When each was written, its name and its bytes, oldest first.
    files: VecDeque<(SystemTime, Box<str>, u64)>,
}

impl FileSet {
    fn insert(&mut self, written: SystemTime, name: &str, bytes: u64) {
        // On a host with much churn, most sets only ever have one file.
        if self.files.is_empty() {
            self.files.reserve_exact(1);
        }
        let file = (written, name.into(), bytes);
        self.files.insert(self.files.partition_point(|other| *other < file), file);
        self.bytes += bytes;
    }
}

#[derive(Default)]
pub(super) struct FileIndex {
    by_process: HashMap<String, FileSet>,
    kills: FileSet,
    pub(super) bytes: u64,
    count: usize,
}

impl FileIndex {
    /// Other people's files are neither counted nor ever removed.
    pub(super) fn add(&mut self, name: &str, length: u64, written: SystemTime) {
        let Some((process, is_kill)) = file_name::parse(name) else { return };
        let set = if is_kill { &mut self.kills } else { self.by_process.entry(process.to_owned()).or_default() };
        let bytes = on_disk(length);
        set.insert(written, name, bytes);
        self.bytes += bytes;
        self.count += 1;
    }

    pub(super) fn fits(&self, bytes: u64, cap: u64) -> bool {
        self.bytes + bytes <= cap && self.count < MAX_FILES
    }

    /// Returns the bytes of OOM kill recordings that an ordinary recording cannot push out.
    pub(super) fn protected(&self, cap: u64) -> u64 {
        self.kills.bytes.min(cap / 2)
    }

    /// Takes the next file to remove out of the index. Recordings of OOM kills go last, unless a crash loop has filled
    /// half the cap with them.
    pub(super) fn evict(&mut self, cap: u64, now: SystemTime) -> Option<String> {
        let is_crowded = self.kills.bytes > cap / 2 && self.kills.files.len() > 1;
        if is_crowded || self.by_process.is_empty() { self.take(None) } else { self.evict_ordinary(now) }
    }

    /// Takes the oldest file of the process with the most bytes times age. So a noisy process pushes out its own
    /// files first, and those of a process that is long gone do not stay for ever.
    pub(super) fn evict_ordinary(&mut self, now: SystemTime) -> Option<String> {
        let weight = |set: &FileSet| {
            let age = set.files.front().and_then(|oldest| now.duration_since(oldest.0).ok()).unwrap_or_default();
            (age + Duration::from_secs(1)).as_millis() * u128::from(set.bytes)
        };
        let process = self.by_process.iter().max_by_key(|(_, set)| weight(set))?.0.clone();
        self.take(Some(&process))
    }

    fn take(&mut self, process: Option<&str>) -> Option<String> {
        let set = process.map_or(Some(&mut self.kills), |process| self.by_process.get_mut(process))?;
        let (_, name, bytes) = set.files.pop_front()?;
        set.bytes -= bytes;
        self.bytes -= bytes;
        self.count -= 1;
        if let Some(process) = process.filter(|_| set.files.is_empty()) {
            self.by_process.remove(process);
        }
        Some(name.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: u64 = 1_767_323_045_000_000_000;

    fn at(second: u64) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(second)
    }

    #[test]
    fn a_noisy_process_pushes_out_its_own_files_and_a_kill_outlives_all() {
        let mut index = FileIndex::default();
        let cap = 1000 * BLOCK;
        let mut gone = Vec::new();
        index.add(&file_name::format(START, "killed", 1, true), 100 * BLOCK, at(0));
        for second in 1..=200 {
            for (service, blocks) in
                [("quiet", u64::from(second % 20 == 0)), ("noisy", 50)].into_iter().filter(|file| file.1 > 0)
            {
                while !index.fits(blocks * BLOCK, cap) {
                    gone.push(index.evict(cap, at(second)).unwrap());
                }
                index.add(
                    &file_name::format(START + second * 1_000_000_000, service, 2, false),
                    blocks * BLOCK,
                    at(second),
                );
            }
        }
        assert!(gone.len() > 150 && gone.iter().all(|name| name.contains("noisy")) && gone.is_sorted());
        assert!(std::iter::from_fn(|| index.evict(cap, at(201))).last().unwrap().contains("killed"));
        assert_eq!((index.bytes, index.count), (0, 0));
    }
}
