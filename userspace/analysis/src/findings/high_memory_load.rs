//! `high-memory-load`: the cgroup or the machine is nearly full.

use memsampler_facts::SECOND;
use memsampler_recording::schema::Ledger;

use super::evidence::Evidence;
use super::finding::{Confidence, Finding, Kind};
use crate::cgroup;
use crate::descriptors::GcAdvice;
use crate::view::View;

/// The load from which a process is in danger.
const HIGH_PERCENT: u64 = 90;

/// The bytes in use and in all, with a name for the latter.
struct Load {
    used: u64,
    total: u64,
    of_what: &'static str,
}

pub(super) fn find(evidence: &Evidence<'_>, _: &[Finding]) -> Vec<Finding> {
    Vec::from_iter(nearly_full(evidence.view))
}

fn nearly_full(view: &View<'_>) -> Option<Finding> {
    // Without a ledger, the GC's own figure is all there is.
    let empty = Ledger::default();
    let last = view.ledgers().last().unwrap_or(&empty);
    let gc = view.runtime().gc;
    let load = load(view, last);
    let configured = gc.and_then(|gc| view.setting(gc.high_load_setting)?.parse().ok());
    let threshold = gc.map_or(HIGH_PERCENT, |gc| high_percent(gc, configured, load.total, last.processors));
    let (percent, of_what) = percent_in_use(view, &load);
    if percent < threshold {
        return None;
    }
    let mut advice = "Shrink the largest owner in the ledger, or raise the limit.".to_owned();
    let effect = if view.was_oom_killed() {
        "The OOM killer took the process.".to_owned()
    } else if let Some(gc) = gc {
        advice += &format!(" {}", gc.raise_high_load);
        format!("From {threshold}% on, the GC makes full blocking collections, which cost pauses and CPU.")
    } else {
        "The OOM killer is near.".to_owned()
    };
    let summary = format!("{percent}% of {of_what} is in use. {effect}");
    let evidence = vec![("load_percent", percent as f64), ("threshold_percent", threshold as f64)];
    Some(Finding {
        confidence: Confidence::of_level(view),
        evidence,
        ..Finding::new(Kind::HighMemoryLoad, view, last.needed_rss() as i64, summary, advice)
    })
}

/// Whether the process has a GC that reacts to the load.
fn has_gc(view: &View<'_>) -> bool {
    view.runtime().gc.is_some() || view.record.process.has_gc_events
}

/// The load from which the GC compacts at every chance.
fn high_percent(gc: &GcAdvice, configured: Option<u64>, total: u64, processors: u32) -> u64 {
    configured.unwrap_or_else(|| (gc.default_high_load)(total, processors))
}

/// The load of the cgroup if it has a limit, and else of the machine.
fn load(view: &View<'_>, ledger: &Ledger) -> Load {
    let Some((group, limit)) = ledger.cgroup.as_ref().and_then(|group| Some((group, group.limit?))) else {
        let used = ledger.machine_memory.saturating_sub(ledger.machine_available);
        return Load { used, total: ledger.machine_memory, of_what: "the machine's memory" };
    };
    // The GC counts cached files that are in use. The OOM killer comes only after all have been dropped.
    let used = if has_gc(view) { group.working_set() } else { cgroup::undroppable(ledger).unwrap_or(0) };
    Load { used, total: limit, of_what: "the cgroup's limit" }
}

/// The load in percent, and of what. A recent GC's own figure is preferred, since the GC acts on that.
fn percent_in_use(view: &View<'_>, load: &Load) -> (u64, &'static str) {
    let measured = (100.0 * load.used as f64 / load.total.max(1) as f64) as u64;
    let recent = view.collections().filter(|gc| gc.memory_load > 0 && gc.end.saturating_add(10 * SECOND) >= view.to);
    match recent.last().map(|gc| u64::from(gc.memory_load)) {
        Some(percent) if percent.abs_diff(measured) > 5 => (percent, "the memory that the GC may count on"),
        percent => (percent.unwrap_or(measured), load.of_what),
    }
}

#[cfg(test)]
mod tests {
    use memsampler_recording::schema::CgroupState;

    use super::*;
    use crate::findings::finding::MIB;
    use crate::synthetic::*;

    fn with_cache(page_cache: u64) -> Synthetic {
        let group = CgroupState { usage: 95 << 20, limit: Some(100 << 20), page_cache, ..CgroupState::default() };
        Synthetic::new("").census(|ledger, _| {
            hold(ledger, Owner::MallocInUse, 50 * MIB);
            ledger.cgroup = Some(group.clone());
        })
    }

    #[test]
    fn a_cgroup_near_its_limit_is_reported() {
        let found = with_cache(0).expect(Kind::HighMemoryLoad, 50 * MIB, None);
        assert_eq!(found.summary, "95% of the cgroup's limit is in use. The OOM killer is near.");
    }

    #[test]
    fn a_cgroup_that_is_full_of_cached_files_is_healthy() {
        assert_eq!(with_cache(40 << 20).kinds(), []);
    }

    #[test]
    fn the_threshold_rises_on_very_large_machines() {
        let gc = crate::descriptors::advice_of(".NET").unwrap().gc.unwrap();
        let machines = [(None, 64, 64), (None, 80, 4), (None, 256, 16), (None, 256, 64), (Some(70), 256, 64)];
        assert_eq!(
            machines.map(|(set, gib, processors)| high_percent(gc, set, gib << 30, processors)),
            [90, 90, 95, 97, 70]
        );
    }
}
