//! The ledger, the GC timeline and the findings.

use memsampler_analysis::context::GENERATIONS;
use memsampler_analysis::findings::{Finding, Unexplained, claimed};
use memsampler_analysis::{View, frames};
use memsampler_facts::units;
use memsampler_recording::schema::{Collection, Holding, Ledger, Owner, Root};
use serde_json::{Map, Value, json};

use super::cgroup::cgroup;
use super::heaps;

/// A long recording is thinned out to about this many.
const MAX_POINTS: usize = 1000;

pub(super) fn ledger(view: &View<'_>) -> Value {
    with_points(view, MAX_POINTS)
}

/// The ledger, with a timeline of about `max_points` at most.
pub(super) fn with_points(view: &View<'_>, max_points: usize) -> Value {
    let empty = Ledger::default();
    let last = view.ledgers().last().unwrap_or(&empty);
    let holding = |holding: &dyn Fn(&Ledger) -> Holding| {
        let now = holding(last);
        json!({
            "owner": now.owner().name(),
            "reserved": now.reserved,
            "committed": now.committed,
            "resident": now.resident,
            "resident_change": view.ledger_change(|ledger| holding(ledger).resident),
            "committed_change": view.ledger_change(|ledger| holding(ledger).committed),
            "reserved_change": view.ledger_change(|ledger| holding(ledger).reserved),
            "swap": now.swap,
            "huge_pages": now.huge,
            "lazy_free": now.lazy_free,
            "hugetlb": now.hugetlb,
        })
    };
    let owners = Owner::ALL.map(|owner| holding(&|ledger| ledger.holding(owner)));
    let parts = last.parts.iter().map(|part| {
        let mut value = holding(&|ledger| ledger.part(&part.name).unwrap_or_default());
        value["part"] = part.name.as_str().into();
        value
    });
    let malloc = last.malloc.map(|malloc| {
        let settings = malloc.settings.map(|settings| {
            json!({
                "arena_max": (settings.arena_max > 0).then_some(settings.arena_max),
                "trim_threshold": settings.trim_threshold,
                "mmap_threshold": settings.mmap_threshold,
                "fixed_thresholds": settings.has_fixed_thresholds,
            })
        });
        json!({
            "arenas": malloc.arenas,
            "mapped_blocks": malloc.mapped_blocks,
            "trimmable": malloc.trimmable,
            "unread": malloc.unread,
            "settings": settings,
        })
    });
    let points = view.ledgers().iter().step_by(view.ledgers().len() / max_points + 1).map(|ledger| {
        let resident: Map<String, Value> =
            Owner::ALL.iter().map(|&owner| (owner.name().into(), ledger.holding(owner).resident.into())).collect();
        json!({
            "seconds": units::seconds(ledger.time),
            "rss": ledger.rss,
            "working_set": ledger.cgroup.as_ref().map(|group| group.working_set()),
            "resident": resident,
            "gc_heaps": ledger.gc_heaps.iter().map(heaps::gc_heap_point).collect::<Vec<_>>(),
            "allocators": ledger.allocators.iter().map(heaps::allocator_point).collect::<Vec<_>>(),
        })
    });
    let knows_sharing = last.proportional() > 0;
    json!({
        "rss": last.rss,
        "rss_change": view.ledger_change(|ledger| ledger.rss),
        "private": knows_sharing.then(|| last.private()),
        "proportional": knows_sharing.then(|| last.proportional()),
        "copy_on_write": knows_sharing.then_some(last.copy_on_write),
        "lazy_free": last.lazy_free(),
        "peak_rss": (!view.is_from_core()).then_some(last.peak_rss),
        "other_allocators": last.other_allocators,
        "hugetlb": last.hugetlb,
        "threads": last.threads,
        "mappings": last.mappings,
        "owners": owners,
        "parts": parts.collect::<Vec<_>>(),
        "malloc": malloc,
        "gc_heaps": last.gc_heaps.iter().map(heaps::gc_heap).collect::<Vec<_>>(),
        "allocators": last.allocators.iter().map(heaps::allocator).collect::<Vec<_>>(),
        "unread_heaps": last.unread_heaps,
        "cgroup": cgroup(view),
        "timeline": points.collect::<Vec<_>>(),
    })
}

pub(super) fn collection(gc: &Collection) -> Value {
    let by_generation = |values: &[u64]| -> Map<String, Value> {
        GENERATIONS.iter().zip(values).map(|(name, &bytes)| (name.to_string(), bytes.into())).collect()
    };
    let if_known = |value: u64| (value > 0).then_some(value);
    json!({
        "index": gc.index,
        "seconds": units::seconds(gc.start),
        "generation": gc.generation,
        "reason": gc.reason,
        "background": gc.background,
        "compacting": gc.compacting,
        "pause_seconds": units::seconds(gc.pause),
        "size_before": gc.size_before,
        "sizes": by_generation(&gc.sizes),
        "fragmentation": by_generation(&gc.fragmentation),
        "promoted": gc.promoted,
        "committed": if_known(gc.committed.saturating_sub(gc.bookkeeping)),
        "pinned_objects": gc.pinned_objects,
        "finalizable_objects": gc.finalizable_objects,
        "finalizable_bytes": gc.finalizable_bytes,
        "memory_load_percent": if_known(gc.memory_load.into()),
        "heaps": gc.heaps,
        "handles": gc.handles,
    })
}

pub(super) fn finding(view: &View<'_>, finding: &Finding) -> Value {
    let evidence: Map<String, Value> =
        finding.evidence.iter().map(|&(name, value)| (name.into(), (value as i64).into())).collect();
    let subject = finding.subject.as_ref();
    let claims = Owner::ALL.into_iter().map(|owner| (owner, claimed(std::slice::from_ref(finding), owner)));
    let claims: Map<String, Value> =
        claims.filter(|&(_, bytes)| bytes > 0).map(|(owner, bytes)| (owner.name().into(), bytes.into())).collect();
    let pids = if finding.pids.is_empty() { std::slice::from_ref(&view.record.process.pid) } else { &finding.pids };
    json!({
        "kind": finding.kind.name(),
        "pid": pids.first(),
        "pids": pids,
        "bytes": finding.bytes,
        "claims": claims,
        "culprit": finding.blamed(view.tables),
        "type": subject.map(|subject| &subject.type_name),
        "holder": subject.map_or(&[][..], |subject| &subject.holder),
        "lost": subject.map(|subject| subject.root == Root::Lost),
        "confidence": finding.confidence.name(),
        "observed_seconds": units::seconds(finding.observed),
        "summary": finding.summary,
        "advice": finding.advice,
        "stack": finding.culprit.as_ref().map(|group| frames::names(view.tables, group.stack())).unwrap_or_default(),
        "source": finding.culprit.as_ref().and_then(|group| group.sources(view.tables).into_iter().next()).map(|(source, _)| source),
        "bytes_per_second": finding.rate.map(|rate| rate as i64),
        "seconds_to_limit": finding.rate.and_then(|rate| view.time_to_limit(rate)).map(units::seconds),
        "evidence": evidence,
    })
}

pub(super) fn unexplained(growth: &Unexplained) -> Value {
    json!({
        "owner": growth.owner.name(),
        "bytes": growth.bytes,
        "candidates": growth.candidates,
        "command": growth.command,
    })
}
