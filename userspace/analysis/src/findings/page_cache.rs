//! `page-cache`: the cgroup is charged for files.

use memsampler_facts::units::size;
use memsampler_recording::schema::{CgroupState, Ledger};

use super::evidence::Evidence;
use super::finding::{Confidence, Finding, Kind, MIB};
use crate::view::View;

const SMALLEST: u64 = 64 * MIB as u64;
const TMPFS_ADVICE: &str = "Delete what the program leaves in /dev/shm, in /tmp if that is a tmpfs, and in \
                            memory-backed volumes, or write it to a disk.";
const CACHE_ADVICE: &str = "Alert on anonymous memory or RSS, and not on the cgroup's usage. To keep the cache small, \
                            rotate logs, or call posix_fadvise(DONTNEED) on files that are read or written once.";

pub(super) fn find(evidence: &Evidence<'_>, _: &[Finding]) -> Vec<Finding> {
    Vec::from_iter(charged_files(evidence.view))
}

fn charged_files(view: &View<'_>) -> Option<Finding> {
    let last = view.ledgers().last()?;
    let group = last.cgroup.as_ref()?;
    let bytes = own_cache(view.ledgers().first()?, last, group)?;
    let charged =
        format!("The cgroup is charged {}, and the process holds only {}.", size(group.usage), size(last.rss));
    let is_tmpfs = group.tmpfs > group.page_cache;
    let summary = if is_tmpfs {
        format!("{charged} {} is files in tmpfs or shared memory, which the kernel cannot drop.", size(group.tmpfs))
    } else {
        let cached = size(group.page_cache);
        format!("This is no leak. {charged} {cached} is cached files, which the kernel drops before it kills anything.")
    };
    let advice = if is_tmpfs { TMPFS_ADVICE } else { CACHE_ADVICE };
    let evidence = vec![
        ("cgroup_usage", group.usage as f64),
        ("page_cache", group.page_cache as f64),
        ("tmpfs", group.tmpfs as f64),
    ];
    Some(Finding {
        confidence: Confidence::of_level(view),
        evidence,
        ..Finding::new(Kind::PageCache, view, bytes as i64, summary, advice)
    })
}

/// All of the cgroup's cache, or else what the range added to it, if it is large and this process can have filled it.
/// A cgroup may hold a whole login session.
fn own_cache(first: &Ledger, last: &Ledger, group: &CgroupState) -> Option<u64> {
    let if_own = |cache: u64, transferred: u64| {
        let is_large = cache >= SMALLEST.max(last.needed_rss());
        (is_large && (transferred >= cache / 2 || group.processes <= 2)).then_some(cache)
    };
    let added = unmapped(group).saturating_sub(first.cgroup.as_ref().map_or(u64::MAX, unmapped));
    if_own(unmapped(group), last.transferred).or(if_own(added, last.transferred.saturating_sub(first.transferred)))
}

/// Files in memory that are in no process's RSS.
fn unmapped(group: &CgroupState) -> u64 {
    group.page_cache.saturating_add(group.tmpfs).saturating_sub(group.mapped)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::synthetic::*;

    fn cached_among(processes: u32) -> Synthetic {
        let group = CgroupState { usage: 600 << 20, page_cache: 500 << 20, processes, ..CgroupState::default() };
        Synthetic::new("").census(|ledger, _| ledger.cgroup = Some(group.clone()))
    }

    #[test]
    fn a_large_cache_in_the_cgroup_of_one_process_is_reported() {
        cached_among(1).expect(Kind::PageCache, 500 * MIB, None);
    }

    #[test]
    fn a_cache_that_others_filled_is_healthy() {
        assert_eq!(cached_among(40).kinds(), []);
    }
}
