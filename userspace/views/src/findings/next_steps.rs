//! What to run, or how long to wait, when the evidence is too thin for a finding.

use memsampler_recording::schema::Owner;

use super::advice::Runtime;
use super::growth::{self, Growth, SHORTEST};
use super::{Finding, Kind, MIB};
use crate::units;
use crate::view::View;

pub(crate) fn next_steps(view: &View<'_>, findings: &[Finding]) -> Vec<String> {
    let process = &view.record.process;
    let record = |time| format!("sudo memsampler --pid {} --duration {time}", process.pid);
    if view.is_heap_snapshot() {
        return vec![
            "One snapshot cannot show what grows. Take another later, and run `memsampler diff` on the two.".into(),
        ];
    }
    if view.is_imported() && !view.is_pprof() && findings.is_empty() {
        return vec![format!("If RSS grows all the same, the cause may be outside the GC heap: {}", record("60s"))];
    }
    let (Some(first), Some(last)) = (view.ledgers().first(), view.ledgers().last()) else { return Vec::new() };
    let is_large = |owner| last.holding(owner).needed_resident() >= (64 * MIB as u64).max(last.needed_rss() / 3);
    let change = |before: u64, after: u64| (after as i64).saturating_sub(before as i64);
    let grew = change(first.needed_rss(), last.needed_rss());
    let heap_grew =
        change(first.holding(Owner::GcHeap).needed_resident(), last.holding(Owner::GcHeap).needed_resident());
    let has = |kind| findings.iter().any(|finding| finding.kind == kind);
    let mut steps = Vec::new();
    if view.recording.header.is_snapshot {
        steps.push(format!("One look cannot show what grows, or who allocates it. For that: {}", record("60s")));
    } else if process.exited.is_some() {
        return steps;
    } else if view.length() < SHORTEST {
        steps.push(format!("This is too short to show a trend. Wait at least 15 s: {}", record("60s")));
    } else if findings.is_empty() && Runtime::of(view) == Runtime::Java && heap_grew >= (8 * MIB).max(grew / 2) {
        steps.push(format!(
            "The Java heap took {} more, as it does up to -Xmx, with or without a leak. To see if its objects grow, run \
             `jcmd {} GC.class_histogram` now and later; each pauses the JVM for a full GC.",
            units::size(heap_grew),
            process.pid
        ));
    } else if findings.is_empty() && grew >= (8 * MIB).max(first.needed_rss() as i64 / 20) {
        let is_starting = Runtime::of(view) == Runtime::Java && view.is_cold_start();
        let why = if is_starting {
            "but a JVM is still warming up in its first minute"
        } else if Growth::steady(&growth::series(view, |ledger| Some(ledger.needed_rss()))).is_some() {
            "steadily, but nothing yet shows that to be a leak"
        } else {
            "but not steadily, as in a warm-up"
        };
        steps.push(format!("RSS grew by {}, {why}. To be sure: {}", units::size(grew), record("5m")));
    } else if is_large(Owner::GcHeap)
        && process.has_gc_events
        && view.collections().next().is_none()
        && !has(Kind::GcNotRun)
    {
        steps.push(format!(
            "No GC ran, so how much of the GC heap is garbage is unknown. Record under load, or for longer: {}",
            record("10m")
        ));
    } else if findings.is_empty() && is_large(Owner::MallocInUse) {
        steps.push("Most of malloc's memory is older than the recording, and did not grow. Record while RSS grows, or from the start with `-- COMMAND`.".to_owned());
    }
    if view.coverage.is_partial(view.length())
        && !view.is_shim()
        && !findings.iter().any(|finding| finding.advice.contains(&view.proof()))
    {
        steps.push(format!("To prove or clear the candidates, {}", view.proof()));
    }
    steps
}
