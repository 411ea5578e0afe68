//! The limits around the process: `page-cache`, `map-count` and `high-memory-load`.

use memsampler_facts::SECOND;
use memsampler_recording::schema::{CgroupState, Ledger, Metric};

use super::growth::{self, Growth};
use super::{Confidence, Finding, Kind, MIB};
use crate::culprit::{self, Blame};
use crate::units::{self, count, size};
use crate::view::View;

const SMALLEST_CACHE: u64 = 64 * MIB as u64;
const FEWEST_NEW_MAPPINGS: i64 = 2000;

/// Files in memory that are in no process's RSS.
fn unmapped(group: &CgroupState) -> u64 {
    group.page_cache.saturating_add(group.tmpfs).saturating_sub(group.mapped)
}

pub(super) fn page_cache(view: &View<'_>) -> Option<Finding> {
    let first = view.ledgers().first()?;
    let last = view.ledgers().last()?;
    let group = last.cgroup.as_ref()?;
    // A cgroup may hold a whole login session, so the cache must be one that this process can have filled.
    let is_its_own = |cache: u64, transferred: u64| {
        cache >= SMALLEST_CACHE.max(last.needed_rss()) && (transferred >= cache / 2 || group.processes <= 2)
    };
    let added = unmapped(group).saturating_sub(first.cgroup.as_ref().map_or(u64::MAX, unmapped));
    let bytes = [(unmapped(group), last.transferred), (added, last.transferred.saturating_sub(first.transferred))];
    let (bytes, _) = bytes.into_iter().find(|&(cache, transferred)| is_its_own(cache, transferred))?;
    let charged =
        format!("The cgroup is charged {}, and the process holds only {}.", size(group.usage), size(last.rss));
    let (summary, advice) = if group.tmpfs > group.page_cache {
        (
            format!(
                "{charged} {} is files in tmpfs or shared memory, which the kernel cannot drop.",
                size(group.tmpfs)
            ),
            "Delete what the program leaves in /dev/shm, in /tmp if that is a tmpfs, and in memory-backed volumes, or write it to a disk.",
        )
    } else {
        (
            format!(
                "This is no leak. {charged} {} is cached files, which the kernel drops before it kills anything.",
                size(group.page_cache)
            ),
            "Alert on anonymous memory or RSS, and not on the cgroup's usage. To keep the cache small, rotate logs, or call posix_fadvise(DONTNEED) on files that are read or written once.",
        )
    };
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

pub(super) fn map_count(view: &View<'_>) -> Option<Finding> {
    let last = view.ledgers().last().filter(|ledger| ledger.max_mappings > 0)?;
    let mappings = u64::from(last.mappings);
    let limit = last.max_mappings;
    let growth = Growth::steady(&growth::series(view, |ledger| Some(ledger.mappings.into())));
    let left = growth
        .filter(|growth| growth.amount >= FEWEST_NEW_MAPPINGS)
        .map(|growth| (limit.saturating_sub(mappings) as f64 / growth.rate() * SECOND as f64) as u64);
    let is_near = mappings >= limit / 10 * 7;
    if !is_near && left.is_none_or(|left| left > 6 * 3600 * SECOND) {
        return None;
    }
    let culprit =
        left.and_then(|_| culprit::growth(view.tables, view.all_rows(Metric::Committed).to_vec()).into_iter().next());
    let when = left.map(|left| format!(" At this rate that is {} away.", units::time(left))).unwrap_or_default();
    let who = culprit
        .as_ref()
        .map(|group| format!(" The most was mapped by {}.", Blame::of(view.tables, group.stack()).culprit()));
    let summary = format!(
        "The process has {} mappings, and at {} mmap fails, which looks like being out of memory.{when}{}",
        count(mappings),
        count(limit),
        who.unwrap_or_default()
    );
    let advice = format!(
        "For now: sysctl -w vm.max_map_count={}. Then find who makes them, with `memsampler trace`.",
        limit.saturating_mul(4)
    );
    let evidence = vec![("mappings", mappings as f64), ("max_map_count", limit as f64)];
    let confidence = if is_near { Confidence::of_level(view) } else { Confidence::Medium };
    Some(Finding { confidence, evidence, culprit, ..Finding::new(Kind::MapCount, view, 0, summary, advice) })
}

/// Where the GC starts to compact at every chance. On 80 GB and more it leaves less free, the more processors there are.
fn high_percent(configured: Option<u64>, total: u64, processors: u32) -> u64 {
    let by_default = if total >= 80 << 30 { 100 - (3 + 47 / u64::from(processors.max(1))).min(10) } else { 90 };
    configured.unwrap_or(by_default)
}

/// Bytes in use and in all, in the cgroup if it has a limit, and else on the machine.
fn load(ledger: &Ledger, is_dotnet: bool) -> (u64, u64, &'static str) {
    match ledger.cgroup.as_ref().and_then(|group| Some((group, group.limit?))) {
        // The GC counts cached files that are in use. The OOM killer comes only after all have been dropped.
        // Lazily freed pages are among the inactive files, but not in the page cache.
        Some((group, limit)) => {
            let droppable =
                if is_dotnet { group.inactive_file } else { group.page_cache.saturating_add(ledger.lazy_free()) };
            (group.usage.saturating_sub(droppable), limit, "the cgroup's limit")
        }
        None => (
            ledger.machine_memory.saturating_sub(ledger.machine_available),
            ledger.machine_memory,
            "the machine's memory",
        ),
    }
}

pub(super) fn memory_load(view: &View<'_>) -> Option<Finding> {
    // Without a ledger, the GC's own figure is all there is.
    let empty = Ledger::default();
    let last = view.ledgers().last().unwrap_or(&empty);
    let is_dotnet = view.record.process.runtime.starts_with(".NET") || view.record.process.has_gc_events;
    let (used, total, of_what) = load(last, is_dotnet);
    let configured = view.setting("high memory percent").and_then(|percent| percent.parse().ok());
    let threshold = high_percent(configured, total, last.processors);
    let measured = (100.0 * used as f64 / total.max(1) as f64) as u64;
    let seen_by_gc =
        view.collections().filter(|gc| gc.memory_load > 0 && gc.end.saturating_add(10 * SECOND) >= view.to).last();
    let (percent, of_what) = match seen_by_gc.map(|gc| u64::from(gc.memory_load)) {
        Some(percent) if percent.abs_diff(measured) > 5 => (percent, "the memory that the GC may count on"),
        percent => (percent.unwrap_or(measured), of_what),
    };
    if percent < threshold {
        return None;
    }
    let effect = if view.was_oom_killed() {
        "The OOM killer took the process.".to_owned()
    } else if is_dotnet {
        format!("From {threshold}% on, the GC makes full blocking collections, which cost pauses and CPU.")
    } else {
        "The OOM killer is near.".to_owned()
    };
    let summary = format!("{percent}% of {of_what} is in use. {effect}");
    let for_gc = if is_dotnet && !view.was_oom_killed() {
        " If this load is intended, raise System.GC.HighMemoryPercent in runtimeconfig.json, or DOTNET_GCHighMemPercent, which is hexadecimal: 0x61 is 97%."
    } else {
        ""
    };
    let advice = format!("Shrink the largest owner in the ledger, or raise the limit.{for_gc}");
    let evidence = vec![("load_percent", percent as f64), ("threshold_percent", threshold as f64)];
    Some(Finding {
        confidence: Confidence::of_level(view),
        evidence,
        ..Finding::new(Kind::HighMemoryLoad, view, last.needed_rss() as i64, summary, advice)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_threshold_rises_on_very_large_machines() {
        let machines = [(None, 64, 64), (None, 80, 4), (None, 256, 16), (None, 256, 64), (Some(70), 256, 64)];
        assert_eq!(
            machines.map(|(set, gib, processors)| high_percent(set, gib << 30, processors)),
            [90, 90, 95, 97, 70]
        );
    }
}
