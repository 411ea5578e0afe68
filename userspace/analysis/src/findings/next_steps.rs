//! What to run, or how long to wait, when the evidence is too thin for a finding.

use memsampler_facts::units;
use memsampler_recording::schema::{Ledger, Owner};

use super::finding::{Finding, Kind, MIB, has_any};
use super::growth::{self, Growth, SHORTEST};
use crate::context::delta;
use crate::view::View;

/// Less growth than this calls for no further recording.
const SMALLEST_GROWTH: i64 = 8 * MIB;

/// The steps that would tell more than `findings` do, as sentences.
pub fn next_steps(view: &View<'_>, findings: &[Finding]) -> Vec<String> {
    if view.is_heap_snapshot() {
        return vec![
            "One snapshot cannot show what grows. Take another later, and run `memsampler diff` on the two.".into(),
        ];
    }
    if view.is_imported() && !view.is_pprof() && findings.is_empty() {
        let command = view.record_command("60s");
        return vec![format!("If RSS grows all the same, the cause may be outside the GC heap: {command}")];
    }
    let Some((first, last)) = view.ledgers().first().zip(view.ledgers().last()) else { return Vec::new() };
    if view.record.process.exited.is_some() && !view.recording.header.is_snapshot {
        return Vec::new();
    }
    let step = too_short(view).or_else(|| {
        if !findings.is_empty() {
            return no_gc_ran(view, last, findings);
        }
        heap_grew(view, first, last)
            .or_else(|| rss_grew(view, first, last))
            .or_else(|| no_gc_ran(view, last, findings))
            .or_else(|| malloc_is_old(last))
    });
    step.into_iter().chain(prove_candidates(view, findings)).collect()
}

fn too_short(view: &View<'_>) -> Option<String> {
    let command = view.record_command("60s");
    if view.recording.header.is_snapshot {
        return Some(format!("One look cannot show what grows, or who allocates it. For that: {command}"));
    }
    (view.length() < SHORTEST).then(|| format!("This is too short to show a trend. Wait at least 15 s: {command}"))
}

fn heap_grew(view: &View<'_>, first: &Ledger, last: &Ledger) -> Option<String> {
    let text = view.runtime().heap_growth?;
    let rss = delta(first.needed_rss(), last.needed_rss());
    let heap = delta(first.holding(Owner::GcHeap).needed_resident(), last.holding(Owner::GcHeap).needed_resident());
    let pid = view.record.process.pid.to_string();
    (heap >= SMALLEST_GROWTH.max(rss / 2)).then(|| text.replace("{size}", &units::size(heap)).replace("{pid}", &pid))
}

fn rss_grew(view: &View<'_>, first: &Ledger, last: &Ledger) -> Option<String> {
    let grew = delta(first.needed_rss(), last.needed_rss());
    if grew < SMALLEST_GROWTH.max(first.needed_rss() as i64 / 20) {
        return None;
    }
    let why = if let Some(warm_up) = view.runtime().warm_up.filter(|_| view.is_cold_start()) {
        &format!("but {}", warm_up.explanation)
    } else if Growth::steady(&growth::series(view, |ledger| Some(ledger.needed_rss()))).is_some() {
        "steadily, but nothing yet shows that to be a leak"
    } else {
        "but not steadily, as in a warm-up"
    };
    Some(format!("RSS grew by {}, {why}. To be sure: {}", units::size(grew), view.record_command("5m")))
}

fn is_large(ledger: &Ledger, owner: Owner) -> bool {
    ledger.holding(owner).needed_resident() >= (64 * MIB as u64).max(ledger.needed_rss() / 3)
}

fn no_gc_ran(view: &View<'_>, last: &Ledger, findings: &[Finding]) -> Option<String> {
    let none_ran = view.record.process.has_gc_events && view.collections().next().is_none();
    (none_ran && is_large(last, Owner::GcHeap) && !has_any(findings, &[Kind::GcNotRun])).then(|| {
        let command = view.record_command("10m");
        format!(
            "No GC ran, so how much of the GC heap is garbage is unknown. Record under load, or for longer: {command}"
        )
    })
}

fn malloc_is_old(last: &Ledger) -> Option<String> {
    const STEP: &str = "Most of malloc's memory is older than the recording, and did not grow. Record while RSS grows, \
                        or from the start with `-- COMMAND`.";
    is_large(last, Owner::MallocInUse).then(|| STEP.to_owned())
}

fn prove_candidates(view: &View<'_>, findings: &[Finding]) -> Option<String> {
    let proof = view.proof_command();
    let is_advised = findings.iter().any(|finding| finding.advice.contains(&proof));
    (view.has_partial_coverage() && !view.is_shim() && !is_advised)
        .then(|| format!("To prove or clear the candidates, {proof}"))
}
