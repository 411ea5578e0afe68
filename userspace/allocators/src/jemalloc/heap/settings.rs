//! The settings that decide how soon jemalloc gives memory back.

use memchr::memmem;
use memsampler_facts::heaps::Setting;
use memsampler_process::{FileId, Process, TargetView};

use super::words;
use crate::heaps::memory::Memory;
use crate::heaps::ranges;

/// A build puts its prefix, in capitals, before this.
const VARIABLE: &str = "MALLOC_CONF";
const MAX_VARIABLES: usize = 8;
const MAX_VALUE_LENGTH: usize = 1024;
const MAX_PREFIX_LENGTH: usize = 32;
/// At most this much of a file is searched for the variable's name.
const MAX_SEARCHED: u64 = 64 << 20;
const BYTES_PER_READ: u64 = 256 << 10;
/// The first arena lies this near the start of the first block.
const MAX_ARENA_OFFSET: u64 = 256 << 10;
const MAX_THREADS: usize = 4096;

/// The variables of `environment` that tune some build. The target controls them, so their number and length are bounded.
pub(super) fn from_environment(environment: &[(String, String)]) -> Vec<(String, String)> {
    let is_ours =
        |(key, value): &&(String, String)| key.ends_with(VARIABLE) && key.len() + value.len() < MAX_VALUE_LENGTH;
    environment.iter().filter(is_ours).take(MAX_VARIABLES).cloned().collect()
}

/// The decay times of the arena that starts the block at `first_block`.
pub(super) fn decay_times(memory: &Memory, first_block: u64) -> Vec<Setting> {
    let runs = ranges::within(memory.resident, first_block..first_block + MAX_ARENA_OFFSET);
    let times = runs.flat_map(|run| {
        let words = words::read(memory, run.clone());
        let found = words.windows(5).zip(run.step_by(8)).filter_map(|(words, at)| decay_time(words, at));
        found.collect::<Vec<_>>()
    });
    let Ok(times) = <[i64; 2]>::try_from(times.collect::<Vec<_>>()) else { return Vec::new() };
    ["dirty_decay_ms", "muzzy_decay_ms"].into_iter().zip(times).map(|(key, time)| setting(key, time)).collect()
}

/// The time, if the `words` at `address` are the fields of a `decay_t` from `time_ms` on.
fn decay_time(words: &[u64], address: u64) -> Option<i64> {
    /// The time is divided into 200 intervals.
    const NANOSECONDS_PER_INTERVAL_AND_MS: u64 = 1_000_000 / 200;
    const MAX_LOCK_SIZE: u64 = 256;
    let &[time, interval, epoch, random_state, deadline] = words else { return None };
    let fits = match time as i64 {
        // The random state starts as the structure's own address, and only a positive time advances it.
        -1 | 0 => {
            (1..MAX_LOCK_SIZE).contains(&address.wrapping_sub(random_state))
                && deadline.checked_sub(epoch) == Some(interval)
        }
        _ => {
            time.checked_mul(NANOSECONDS_PER_INTERVAL_AND_MS) == Some(interval)
                && deadline.checked_sub(epoch).is_some_and(|delay| delay / interval == 1)
        }
    };
    (fits && epoch != 0).then_some(time as i64)
}

/// Whether a copy of jemalloc has a thread that gives memory back while the program is idle.
pub(super) fn has_background_thread(process: &Process) -> Option<bool> {
    let mut threads = std::fs::read_dir(process.proc_path("task")).ok()?.flatten();
    let is_background = |thread: std::fs::DirEntry| {
        std::fs::read(thread.path().join("comm")).is_ok_and(|name| name == b"jemalloc_bg_thd\n")
    };
    let is_found = threads.by_ref().take(MAX_THREADS).any(is_background);
    (is_found || threads.next().is_none()).then_some(is_found)
}

/// The name of the environment variable that the copy in `file` reads.
pub(super) fn variable_name(target: &TargetView<'_>, file: FileId) -> Option<String> {
    let search = |executable: bool| {
        let mappings = target.mappings.iter().filter(|one| one.file == file && one.readable && !one.writable);
        let pieces = mappings.filter(|one| one.executable == executable).flat_map(|one| {
            let starts = (one.start..one.end).step_by(BYTES_PER_READ as usize);
            // Pieces overlap, so that each name lies wholly in one.
            starts.map(|start| start..one.end.min(start + BYTES_PER_READ + 2 * MAX_PREFIX_LENGTH as u64))
        });
        let names = pieces.take((MAX_SEARCHED / BYTES_PER_READ) as usize).filter_map(|piece| {
            let mut bytes = vec![0; (piece.end - piece.start) as usize];
            target.memory.read_sparse(piece.start, &mut bytes);
            longest_name(&bytes)
        });
        names.max_by_key(String::len)
    };
    // Older linkers put constants among the code.
    search(false).or_else(|| search(true))
}

/// Every build also has a message that ends in the name without a prefix.
fn longest_name(bytes: &[u8]) -> Option<String> {
    let ending = format!("{VARIABLE}\0");
    let names = memmem::find_iter(bytes, &ending).map(|at| {
        let before = bytes[..at].iter().rev().take(MAX_PREFIX_LENGTH);
        let length = before.take_while(|byte| byte.is_ascii_uppercase() || **byte == b'_').count();
        String::from_utf8_lossy(&bytes[at - length..at + VARIABLE.len()]).into_owned()
    });
    names.max_by_key(String::len)
}

pub(super) fn setting(key: &str, value: impl ToString) -> Setting {
    Setting { key: key.to_owned(), value: value.to_string() }
}
