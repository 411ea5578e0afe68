//! The step that would tell more than the report does.

use memsampler_recording::schema::{Metric, Owner, Root};

use super::evidence::Evidence;
use super::finding::{CONVINCING, Finding, Kind, claimed};
use super::unexplained::Unexplained;
use super::verdict::Verdict;
use crate::view::View;

/// At most one step, as a sentence. A healthy process gets none.
pub(super) fn of(
    evidence: &Evidence<'_>,
    verdict: Verdict,
    findings: &[Finding],
    unexplained: Option<&Unexplained>,
) -> Vec<String> {
    let view = evidence.view;
    let record = view.record_command("60s");
    let step = if view.is_heap_snapshot() {
        Some("One snapshot cannot show what grows. Take another later, and run `memsampler diff` on the two.".into())
    } else if view.is_imported() {
        let is_open = findings.is_empty() && !view.is_pprof();
        let elsewhere = || format!("If RSS grows all the same, the cause may be outside the GC heap: {record}");
        findings.first().and_then(|finding| after(view, finding)).or_else(|| is_open.then(elsewhere))
    } else if view.is_from_core() {
        Some(format!("A core cannot show what grows, or who allocates it. While the program runs: {record}"))
    } else if view.recording.header.is_snapshot {
        Some(format!("One look cannot show what grows, or who allocates it. For that: {record}"))
    } else if view.record.process.exited.is_some() {
        None
    } else if verdict == Verdict::TooShort {
        Some(format!("Watch for longer: {record}"))
    } else {
        let to_settle = || unexplained.map(|rest| format!("To settle it: {}", rest.command));
        findings.first().and_then(|finding| after(view, finding)).or_else(to_settle)
    };
    Vec::from_iter(step)
}

/// What is still missing from the first finding.
fn after(view: &View<'_>, finding: &Finding) -> Option<String> {
    let is_lost = finding.subject.as_ref().is_some_and(|subject| subject.root == Root::Lost);
    let is_in_malloc = claimed(std::slice::from_ref(finding), Owner::MallocInUse) > 0;
    // Where malloc was watched, the shim adds nothing to a named holder.
    let has_holder = finding.subject.as_ref().is_some_and(|subject| subject.is_held()) && view.coverage.was_watched();
    let lacks_proof =
        (finding.culprit.is_none() && !has_holder) || (view.has_partial_coverage() && finding.subject.is_none());
    let may_be_cache = finding.rate.is_some() && finding.observed < CONVINCING && !is_lost;
    match finding.kind {
        Kind::NativeLeak | Kind::FinalizerBacklog if finding.rate.is_some() && is_in_malloc && lacks_proof => {
            Some(if view.is_shim() {
                format!("Probes see every call, at a higher cost: {}", view.malloc_command("probe", "15s"))
            } else {
                format!("To see who allocates it: {}", view.proof_command())
            })
        }
        Kind::NativeLeak if finding.rate.is_none() && finding.culprit.is_none() => Some(format!(
            "Nothing was lost while this watched. To get the line, record under load: {}",
            view.record_command("5m")
        )),
        Kind::ManagedLeak | Kind::GcNotRun if finding.subject.is_none() && view.record.contents.is_empty() => {
            Some(format!("To see which objects are alive and what holds them, with no pause: {}", view.heap_command()))
        }
        Kind::ManagedLeak
            if finding.culprit.is_none() && !view.has(Metric::GcAlloc) && view.runtime().find_allocator.is_some() =>
        {
            let command = view.runtime().find_allocator?.replace("{pid}", &view.record.process.pid.to_string());
            Some(format!("To see who allocates them: {command}"))
        }
        Kind::NativeLeak | Kind::ManagedLeak if may_be_cache => Some(format!(
            "If that may be a cache with a bound, see whether it levels off: {}",
            view.record_command("5m")
        )),
        _ => None,
    }
}
